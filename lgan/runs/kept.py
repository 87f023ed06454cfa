"""A copy, in the run folder, of data that came from memory, so that the commands can open it."""

import math
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lgan.data import DataModule
from lgan.data.batches import Batches
from lgan.data.image_arrays import ArrayImages
from lgan.data.lazy import LazyArray
from lgan.data.raw import RawRows
from lgan.data.splitting import Encodings
from lgan.encoding import restore_encoding
from lgan.encoding.arrays import as_array
from lgan.encoding.base import row_blocks
from lgan.encoding.tabular import is_table
from lgan.errors import InputError
from lgan.imagefiles.archives import ArrayFile
from lgan.tables import write_samples

NOTES = "notes.pt"
IMAGES_SUFFIX = ".images.npy"
MOST_KEPT_BYTES = 2**31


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
        self.found_labels = self._notes.get("found_labels", False)
        self.groups, self.test_groups = self._notes.get("groups"), self._notes.get("test_groups")
        self.validation_rows = self._notes.get("validation")
        self.time_column = self._notes.get("time_column")
        self.kinds, self.rules = self._notes.get("kinds"), self._notes.get("rules", True)

    def load_rows(self) -> RawRows:
        return _read_rows(self.folder, "train")

    def load_test_rows(self) -> RawRows:
        return _read_rows(self.folder, "test")

    def fit_encodings(self, rows: RawRows) -> Encodings:
        x, y = self._notes["x_encoding"], self._notes["y_encoding"]
        return restore_encoding(x), y and restore_encoding(y)

    def fingerprint(self) -> str:
        """That of the original rows, while the copy is intact: lazy rows hash their source."""
        own = super().fingerprint()
        return self._notes["fingerprint"] if own == self._notes.get("digest") else own

    def train_dataloader(self) -> Batches:
        if self._notes["makes_batches"] or (self._notes.get("measured") and not self.measured):
            raise InputError(
                "This run's DataModule made new rows for every step, which a folder can't keep. "
                "Train it from Python."
            )
        return super().train_dataloader()


def keep_data(data: DataModule, folder: Path) -> None:
    """Write the rows, without pickling. Rows that would come back changed are not kept."""
    folder.mkdir()
    try:
        _check_size(data)
        for split, rows in (("train", data.raw_train), ("test", data.raw_test)):
            for side, values in zip("xy", rows, strict=True):
                _write(values, folder / f"{split}_{side}")
        kept = _read_rows(folder, "train")
        for before, after in zip(data.raw_train, kept, strict=True):
            is_copied = not isinstance(before, LazyArray)
            if is_copied and RawRows(before, None).digest() != RawRows(after, None).digest():
                raise ValueError("its values would change: give each column one type")
    except (ValueError, TypeError, NotImplementedError) as error:
        shutil.rmtree(folder)
        if isinstance(error, InputError):  # Training would meet the same unreadable image.
            raise
        warnings.warn(
            f"The data can't be kept in the run folder ({error}), so `lgan test`, `lgan report` "
            "and --resume won't open it.",
            stacklevel=2,
        )
        return
    is_own_batch = not type(data).batch.__module__.startswith("lgan.")
    notes = {
        "x_encoding": data.x_encoding.describe(),
        "y_encoding": data.y_encoding and data.y_encoding.describe(),
        "makes_batches": data.fresh or data.augments or is_own_batch,
        "measured": data.measured,
        # Groups that were found are found again, and must yield to the validation rows again.
        "groups": None if data.groups is None else data.train_groups,
        "test_groups": data.test_groups,
        "validation": data.train_validation,
        "time_column": data.time_column,
        "kinds": getattr(data, "kinds", None),
        "rules": data.rules,
        "found_labels": data.found_labels or data.measured,
        "fingerprint": data.fingerprint(),
        "digest": kept.digest() + data.validation_digest(),
    }
    torch.save(notes, folder / NOTES)


def _check_size(data: DataModule) -> None:
    """Lazy rows may be far larger than the disk that a run folder is on."""
    lazy = [values for values in (*data.raw_train, *data.raw_test) if isinstance(values, LazyArray)]
    size = sum(len(values) * as_array(values[:1]).nbytes for values in lazy)
    if size > MOST_KEPT_BYTES:
        raise ValueError(
            f"it takes {size / 2**30:.1f} GiB and the limit is {MOST_KEPT_BYTES / 2**30:g}: "
            "give the path of a folder or an .npy file"
        )


def _write(values: Any, stem: Path) -> None:
    if isinstance(values, LazyArray):
        # Blocks of no rows still give the shape and the type of an empty split.
        blocks = row_blocks(max(len(values), 1), math.prod(values.shape[1:]))
        suffix = IMAGES_SUFFIX if values.ndim == 4 else ".npy"
        write_samples(stem.with_suffix(suffix), (as_array(values[block]) for block in blocks))
    elif isinstance(values, torch.Tensor):
        torch.save(values.clone(), stem.with_suffix(".pt"))
    elif is_table(values):
        table = values.reset_index(drop=True)
        if values.ndim == 1:
            table = table.to_frame()
            table.attrs = {"series": values.name}
        table.to_parquet(stem.with_suffix(".parquet"))
    elif values is not None:
        np.save(stem.with_suffix(".npy"), values, allow_pickle=False)


def _read(stem: Path) -> Any:
    if (path := stem.with_suffix(IMAGES_SUFFIX)).exists():
        return ArrayImages(ArrayFile(path).read(path.stem), None, str(path))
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
