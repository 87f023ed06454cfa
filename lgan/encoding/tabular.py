"""What the encodings of tables share: reading named columns, and giving DataFrames back.

Restoring and decoding need torch alone. The rest imports pandas.
"""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lgan.encoding.arrays import as_array, refuse_masked
from lgan.encoding.base import Encoding
from lgan.encoding.column import POOLED, Column
from lgan.encoding.names import Lookup, listing, suggestion
from lgan.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def is_table(values: Any) -> bool:
    # Nobody holds a DataFrame without having imported pandas.
    pandas = sys.modules.get("pandas")
    kinds = (Mapping, pandas.DataFrame, pandas.Series) if pandas else Mapping
    return isinstance(values, kinds)


def _unseen(values: np.ndarray, column: Column) -> str | None:
    is_missing = np.isnan(values) if column.number else values == len(column.levels)
    is_new = (is_missing & (not column.missing_share)) | ((values < 0) & (not column.number))
    if not is_new.any():
        return None
    return (
        f"{column.name}: {is_new.sum():,} row(s), such as row {is_new.argmax() + 1}, have a level "
        "or a missing value that training never saw, and get a typical value"
    )


class Tabular(Encoding):
    """
    Attributes:
        left_out: The reason for each column of the table that is not modelled.
    """

    def __init__(self, columns: list[Column], left_out: dict[Any, str]) -> None:
        super().__init__()
        self.columns, self.left_out = columns, left_out
        self.names = [str(column.name) for column in columns]

    def read(self, values: Any) -> Tensor:
        return self._stacked(self._read(values), slice(None))

    def _stacked(self, read: dict[Any, np.ndarray], block: slice) -> Tensor:
        rows = np.stack([read[column.name][block] for column in self.columns], 1, dtype=np.float64)
        missing_codes = [np.nan if c.number else len(c.levels) for c in self.columns]
        return torch.from_numpy(np.where(rows == missing_codes, np.nan, rows))

    def present(self, decoded: Tensor) -> "pd.DataFrame":
        """A DataFrame, with the leading dimensions flattened into rows."""
        import pandas as pd

        from lgan.encoding.series import present_column

        rows = decoded.detach().cpu().double().reshape(-1, len(self.columns)).numpy()
        columns = {c.name: present_column(rows[:, at], c) for at, c in enumerate(self.columns)}
        return pd.DataFrame(columns, copy=False)

    def outside(self, values: Any) -> list[str]:
        read = self._read(values, rare_as_unknown=True)
        found = (
            c.number.outside(read[c.name], str(c.name), c.show) for c in self.columns if c.number
        )
        pooled = (c for c in self.columns if c.pooled and (read[c.name] == len(c.levels) - 1).any())
        rare = [f"{c.name}: some levels are rare or new, and count as {POOLED}" for c in pooled]
        unseen = (_unseen(read[column.name], column) for column in self.columns)
        return [message for message in (*found, *unseen) if message] + rare

    def summary(self) -> list[str]:
        left_out = [f"{name}: left out, {reason}" for name, reason in self.left_out.items()]
        return [column.in_words() for column in self.columns] + left_out

    def refuse_lost_targets(self, kinds: Mapping[Any, str]) -> None:
        """For columns that the user named as those to generate. `kinds` are the stated ones."""
        stated = Lookup(kinds)
        for name, reason in self.left_out.items():
            if stated.position(name) < 0:
                raise InputError(
                    f"target names {name!r}, which would be left out because {reason}: take it "
                    "out of target, or set its kind, such as 'category' for up to 1,000 values"
                )

    def as_table(self, values: Any) -> "pd.DataFrame":
        """`values` as a DataFrame. Those without names take the fitted columns' names."""
        from lgan.encoding.series import as_frame

        is_unnamed = not is_table(values) or getattr(values, "ndim", 2) == 1
        return as_frame(self._by_position(values) if is_unnamed else values)

    def _read(self, values: Any, rare_as_unknown: bool = False) -> dict[Any, np.ndarray]:
        """Each fitted column of `values`, checked, as numbers."""
        from lgan.encoding.series import read_column

        frame = self.as_table(values)
        if len(frame) == 0:
            raise InputError("there are no rows")
        offered = frame.columns.tolist()
        lookup = Lookup(offered)
        read = {}
        for column in self.columns:
            position = lookup.position(column.name)
            if position < 0:
                spare = [name for name in offered if str(name) not in self.names] or offered
                raise InputError(
                    f"column {column.name!r} is needed: {suggestion(column.name, spare)}"
                )
            read[column.name] = read_column(frame[offered[position]], column, rare_as_unknown)
        return read

    def _by_position(self, values: Any) -> Any:
        """Name the columns of an array. A Series is the only column, or one row."""
        names = [column.name for column in self.columns]
        if is_table(values):
            is_row = len(names) > 1 or (values.index.dtype.kind == "O" and names[0] in values.index)
            return values.to_dict() if is_row else values.to_frame(names[0])
        if isinstance(values, list | tuple) and values and isinstance(values[0], Mapping):
            return {key: [row.get(key) for row in values] for key in values[0]}
        if isinstance(values, list | tuple):
            refuse_masked(values)
            array = np.array(values, dtype=object)
        else:  # Masked cells become None below.
            array = values if np.ma.isMaskedArray(values) else as_array(values)
        if array.ndim < 2:
            array = array.reshape(-1, 1) if len(names) == 1 else array.reshape(1, -1)
        if array.shape[1:] != (len(names),):
            raise InputError(
                f"got shape {array.shape}, but {len(names)} column(s) are needed: {listing(names)}"
            )
        return {name: array[:, at].tolist() for at, name in enumerate(names)}
