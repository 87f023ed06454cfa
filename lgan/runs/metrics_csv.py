"""The logger behind metrics.csv."""

import csv
import io
import os
import secrets
import warnings
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor

from lgan.atomic import FileInUse, replacing


class MetricsCSV(Logger):
    """One row for each step that logged, on disk at once.

    Lightning's CSVLogger buffers rows, and deletes the file when a run resumes. While another
    program holds the file, as Excel does on Windows, new rows wait in memory.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._columns = ["step"]
        self._rows: list[dict[str, str]] = []
        self._is_behind = False

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def start_at(self, step: int) -> None:
        """Keep the rows up to a checkpoint's step. Training is about to repeat the later ones."""
        if self.path.exists():
            whole_lines = self.path.read_text("utf-8").split("\n")[:-1]
            reader = csv.DictReader(whole_lines)
            self._rows = [row for row in reader if _step(row) <= step]
            self._columns = list(reader.fieldnames or self._columns)
        self._rewrite()

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """config.yaml has them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        cells = {
            name: repr(float(value))
            for name, value in metrics.items()
            if isinstance(value, Real | Tensor)
            and name not in ("step", "epoch")
            and not name.startswith("test/")  # test.json has those.
        }
        if not cells:
            return
        if step is None:
            step = _step(self._rows[-1]) if self._rows else 0
        # A callback may log to a step that has a row already, so the file's tail is written anew.
        at = bisect_left(self._rows, step, key=_step)
        old_tail = self._text(self._rows[at:]).encode()
        if at == len(self._rows) or _step(self._rows[at]) != step:
            self._rows.insert(at, {"step": str(step)})
        self._rows[at] |= cells
        new_columns = [name for name in cells if name not in self._columns]
        self._columns += new_columns
        try:
            with self.path.open("r+b") as file:
                if not (new_columns or self._is_behind):
                    file.seek(-len(old_tail), os.SEEK_END)
                    file.write(self._text(self._rows[at:]).encode())
                    file.truncate()
                    return
        except PermissionError:
            self._is_behind = True
            return
        except FileNotFoundError:
            pass
        self._rewrite()

    @rank_zero_only
    def finalize(self, status: str) -> None:
        if self._is_behind:
            self._rewrite()
        if self._is_behind:
            self._write(spare := self.path.with_stem(f"{self.path.stem}-{secrets.token_hex(2)}"))
            warnings.warn(
                f"{self.path} is open in another program, so the whole log is in {spare}.",
                stacklevel=2,
            )

    def _rewrite(self) -> None:
        try:
            self._write(self.path)
            self._is_behind = False
        except FileInUse:
            self._is_behind = True

    def _write(self, path: Path) -> None:
        with replacing(path, waits=False) as file:
            file.write(self._text([{name: name for name in self._columns}, *self._rows]).encode())

    def _text(self, rows: Iterable[dict[str, str]]) -> str:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n").writerows(rows)
        return text.getvalue()


def _step(row: dict[str, str]) -> int:
    return int(row["step"])
