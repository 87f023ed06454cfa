"""A copy, in the run folder, of data that came from memory, so that the commands can open it."""

import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lgan.data import DataModule
from lgan.data.base import Batches
from lgan.data.raw import RawRows, is_labelled
from lgan.data.splitting import Encodings
from lgan.encoding import restore_encoding
from lgan.errors import InputError

NOTES = "notes.pt"


class KeptDataModule(DataModule):
    """The rows, split and encodings that `lgan.fit` kept in a run folder.

    Args:
        folder: The kept_data folder.
        seed: Seeds every draw. The split is the one that was kept.
    """

    def __init__(self, folder: str, seed: int = 0) -> None:
        super().__init__(seed=seed)
        self.folder = Path(folder)
        if not (self.folder / NOTES).is_file():
            raise InputError(
                f"This run's data came from memory, and {self.folder} holds no copy of it. "
                "Use the model from Python, or name a DataModule with --data."
            )
        self._notes = torch.load(self.folder / NOTES, weights_only=True)

    def load_rows(self) -> RawRows:
        return _read_rows(self.folder, "train")

    def load_test_rows(self) -> RawRows:
        return _read_rows(self.folder, "test")

    def fit_encodings(self, rows: RawRows) -> Encodings:
        x, y = self._notes["x_encoding"], self._notes["y_encoding"]
        return restore_encoding(x), y and restore_encoding(y)

    def train_dataloader(self) -> Batches:
        if self._notes["makes_batches"]:
            raise InputError(
                "This run's DataModule made new rows for every step, which a folder can't keep. "
                "Train it from Python."
            )
        return super().train_dataloader()


def keep_data(data: DataModule, folder: Path) -> None:
    """Write the rows, without pickling. Rows that would come back changed are not kept."""
    folder.mkdir()
    try:
        for split, rows in (("train", data.raw_train), ("test", data.raw_test)):
            for side, values in zip("xy", rows, strict=True):
                _write(values, folder / f"{split}_{side}")
        if _read_rows(folder, "train").digest() != data.fingerprint():
            raise ValueError("its values would change")
    except (ValueError, TypeError, NotImplementedError) as error:
        shutil.rmtree(folder)
        warnings.warn(
            f"The data can't be kept in the run folder ({error}), so `lgan test`, `lgan report` "
            "and --resume won't open it. Give each column one type.",
            stacklevel=2,
        )
        return
    notes = {
        "x_encoding": data.x_encoding.describe(),
        "y_encoding": data.y_encoding and data.y_encoding.describe(),
        "makes_batches": data.fresh or not type(data).batch.__module__.startswith("lgan."),
    }
    torch.save(notes, folder / NOTES)


def _write(values: Any, stem: Path) -> None:
    if isinstance(values, torch.Tensor):
        torch.save(values.clone(), stem.with_suffix(".pt"))
    elif is_labelled(values):
        table = values.reset_index(drop=True)
        if values.ndim == 1:
            table = table.to_frame()
            table.attrs = {"series": values.name}
        table.to_parquet(stem.with_suffix(".parquet"))
    elif values is not None:
        np.save(stem.with_suffix(".npy"), values, allow_pickle=False)


def _read(stem: Path) -> Any:
    if (path := stem.with_suffix(".pt")).exists():
        return torch.load(path, weights_only=True)
    if (path := stem.with_suffix(".npy")).exists():
        return np.load(path, allow_pickle=False)
    if (path := stem.with_suffix(".parquet")).exists():
        import pandas as pd

        table = pd.read_parquet(path)
        return table.iloc[:, 0].rename(table.attrs["series"]) if "series" in table.attrs else table
    return None


def _read_rows(folder: Path, split: str) -> RawRows:
    return RawRows(_read(folder / f"{split}_x"), _read(folder / f"{split}_y"))
