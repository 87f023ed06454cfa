"""The logger behind metrics.csv."""

import csv
import io
import os
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor

from lgan.runs.folder import write_whole


class MetricsCSV(Logger):
    """One row for each step that logged, on disk at once.

    Lightning's CSVLogger buffers rows, and deletes the file when a run resumes.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._columns = ["step"]
        self._rows: list[dict[str, str]] = []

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
        if new_columns := [name for name in cells if name not in self._columns]:
            self._columns += new_columns
            self._rewrite()
            return
        with self.path.open("r+b") as file:
            file.seek(-len(old_tail), os.SEEK_END)
            file.write(self._text(self._rows[at:]).encode())
            file.truncate()

    def _rewrite(self) -> None:
        write_whole(self.path, self._text([{name: name for name in self._columns}, *self._rows]))

    def _text(self, rows: Iterable[dict[str, str]]) -> str:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n").writerows(rows)
        return text.getvalue()


def _step(row: dict[str, str]) -> int:
    return int(row["step"])
