"""Samples and predictions as DataFrames, beside the conditions that the user passed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lgan.encoding import Encoding, Tabular
from lgan.encoding.arrays import as_array
from lgan.encoding.arrow import with_usable_types
from lgan.encoding.column import Column
from lgan.encoding.series import present_column
from lgan.model.blocks import Blocks, gather
from lgan.model.columns import level_count

# Repeating a wider condition, such as an image, on every sample would dwarf the samples.
MOST_CARRIED_VALUES = 100


def gather_table(blocks: Blocks, rows: int, columns: list[Column]) -> pd.DataFrame:
    """Decoded blocks as one table. Only one column at a time exists twice."""
    buffers, start = [np.empty(rows) for _ in columns], 0
    for _, block in blocks:
        for at, values in enumerate(block.flatten(0, 1).numpy().T):
            buffers[at][start : start + len(values)] = values
        start += len(values)
    return pd.DataFrame({c.name: present_column(buffers.pop(0), c) for c in columns}, copy=False)


def given_table(given: Any, encoding: Encoding) -> pd.DataFrame:
    """The conditions as the columns that begin each row of output."""
    if isinstance(given, pd.DataFrame):
        return with_usable_types(given)
    if isinstance(encoding, Tabular):
        return encoding.as_table(given)
    rows = as_array(given).reshape(-1, len(encoding.names))
    if isinstance(given, pd.Series) and given.name is not None and rows.shape[1] == 1:
        return given.to_frame()
    if rows.shape[1] > MOST_CARRIED_VALUES:
        return pd.DataFrame({"given_row": np.arange(len(rows))})
    return pd.DataFrame(rows, columns=encoding.names)


def with_given(given: pd.DataFrame, table: pd.DataFrame, keep_index: bool = False) -> pd.DataFrame:
    """`table`, which has an equal run of rows for each given row, behind the given columns.

    A given column with the name of a generated one, such as the truth, gets the suffix "_given".
    """
    index = given.index if keep_index else table.index
    if not keep_index:
        # A named index identifies the rows, and would be lost with it.
        named = [name for name in given.index.names if name is not None and name not in given]
        given = given.reset_index(named) if named else given
    repeats, columns = len(table) // len(given), {}
    for name, values in given.items():
        while name in table or name in columns:
            name = f"{name}_given"
        # Naming the type stops pandas from turning objects into strings or dates.
        repeated = values.array.repeat(repeats)
        columns[name] = pd.Series(repeated, table.index, values.dtype, copy=False)
    joined = pd.DataFrame(columns | dict(table.items()), copy=False)
    joined.index = index
    return joined


def numbered(
    blocks: Blocks, encoding: Tabular, given: pd.DataFrame | None
) -> Iterator[pd.DataFrame]:
    """Each block behind its rows of the conditions, and indexed by its place in the whole."""
    start = 0
    for rows, block in blocks:
        table = encoding.present(block)
        table.index = pd.RangeIndex(start, start + len(table))
        start += len(table)
        yield table if given is None else with_given(given.iloc[rows], table)


def predicted_table(
    summaries: Iterable[list[Tensor]],
    given: pd.DataFrame,
    columns: list[Column],
    levels: np.ndarray,
) -> pd.DataFrame:
    """Each column's summaries, which come a few conditions at a time, behind those conditions."""
    whole = gather((torch.cat(parts, 1) for parts in summaries), len(given))
    widths = [level_count(c) if c.kind == "category" else len(levels) + 2 for c in columns]
    named: dict[str, Any] = {}
    for column, summary in zip(columns, whole.split(widths, 1), strict=True):
        for suffix, values in _summary_columns(summary.numpy(), column, levels):
            name = f"{column.name}_{suffix}"
            while name in named:  # A level can be called "missing" too.
                name += "_"
            named[name] = values
    return with_given(given, pd.DataFrame(named, copy=False), keep_index=True)


def _summary_columns(
    summary: np.ndarray, column: Column, levels: np.ndarray
) -> Iterator[tuple[str, Any]]:
    if column.kind == "category":
        codes = summary.argmax(1)
        yield "mode", present_column(np.where(codes < len(column.levels), codes, np.nan), column)
        yield from zip((f"p_{level}" for level in column.levels), summary.T, strict=False)
    else:
        # The mean of whole numbers is not one.
        exact = replace(column, dtype="float64") if column.kind == "number" else column
        names = ["mean", *(f"q{level:g}" for level in levels)]
        yield from zip(names, (present_column(part, exact) for part in summary.T), strict=False)
    if column.missing_share:
        yield "p_missing", summary[:, -1]
