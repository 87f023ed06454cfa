"""Reads the columns that a table's cells are made of, without identifiers or rare levels."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lgan.encoding.column import POOLED, Column
from lgan.encoding.identifiers import IDENTIFIER, MADE_UP, form_of
from lgan.encoding.inference import many_levels
from lgan.encoding.series import read_column
from lgan.encoding.table import TableEncoding
from lgan.errors import InputError
from lgan.rules.search import FEWEST_HOLDERS, Variable

# Rare levels are one made-up level if they hold this share of the rows, and else are dropped.
POOLED_SHARE = 0.02


class Contents(NamedTuple):
    """The modelled columns with their values, each identifier with its form, and the rest."""

    columns: list[Column]
    variables: list[Variable]
    identifiers: list[list[Any]]
    left_out: dict[Any, str]


def read_contents(frame: pd.DataFrame, dense: TableEncoding, groups: np.ndarray | None) -> Contents:
    if len(frame) < FEWEST_HOLDERS:
        raise InputError(f"A table's model needs {FEWEST_HOLDERS} rows, but got {len(frame)}.")
    found, contents = {column.name: column for column in dense.columns}, Contents([], [], [], {})
    for name, reason in dense.left_out.items():
        if reason == IDENTIFIER:
            contents.identifiers.append([name, form_of(frame[name])])
            if missing := float(frame[name].isna().mean()):  # Where it is missing is modelled.
                found[name] = column = Column(name, "category", "object", missing, pooled=True)
                column.levels, column.level_shares = [MADE_UP], [1 - missing]
        elif category := many_levels(frame[name], reason):
            found[name] = category
        else:
            contents.left_out[name] = reason
    _share_clocks(found)
    for name in filter(found.__contains__, frame.columns):
        column, variable = _read(frame[name], found[name], groups)
        if column.number or column.levels or column.missing_share:
            contents.columns.append(column)
            contents.variables.append(variable)
        else:
            contents.left_out[name] = f"none of its values is in {FEWEST_HOLDERS} rows or groups"
    if not contents.columns:
        raise InputError(f"No value is in {FEWEST_HOLDERS} rows or groups. Give more of them.")
    return contents


def _share_clocks(columns: dict[Any, Column]) -> None:
    """Count all times in one unit, so that they compare, and by their own zones' wall clocks."""
    times = {name: each for name, each in columns.items() if each.kind in ("date", "duration")}
    zoned = {name for name, each in times.items() if "," in each.dtype}
    unit = 1 if zoned else min((each.seconds_per_unit for each in times.values()), default=1)
    for name, each in times.items():
        columns[name] = replace(each, seconds_per_unit=unit, wall_clock=name in zoned)


def _read(series: pd.Series, column: Column, groups: np.ndarray | None) -> tuple[Column, Variable]:
    """The column without its rare levels, and its values, where such a level is -1."""
    values = read_column(series, column).astype(float)
    if column.number:
        unit = column.seconds_per_unit
        return replace(column), Variable(str(column.name), column.kind, values, unit)
    size, codes = len(column.levels), values.astype(int)
    held = codes if groups is None else np.unique(groups * (size + 1) + codes) % (size + 1)
    is_kept = np.bincount(held, minlength=size + 1)[:size] >= FEWEST_HOLDERS
    levels = [level for level, kept in zip(column.levels, is_kept, strict=True) if kept]
    shares = np.array(column.level_shares)
    rare = float(shares[~is_kept].sum())
    is_text = all(isinstance(level, str) for level in column.levels)
    pools = rare >= POOLED_SHARE and is_text and (~is_kept).sum() > 1 and not column.ordered
    pools = bool(pools) and POOLED not in levels
    renumbered = np.where(is_kept, is_kept.cumsum() - 1, len(levels) if pools else -1)
    renumbered = renumbered if levels or pools else np.full(size, np.nan)
    dropped = set(column.levels) - set(levels)
    declared = [
        level
        for level in column.declared_levels
        if level in levels or (column.ordered and level not in dropped)
    ]
    column = replace(
        column,
        levels=levels + [POOLED] * pools,
        level_shares=shares[is_kept].tolist() + [rare] * pools,
        declared_levels=declared + [POOLED] * (pools and column.dtype == "category"),
        pooled=pools or (column.pooled and bool(levels)),
        note=f"; {len(dropped):,} rare left out" * bool(dropped),
    )
    values, is_flag = np.r_[renumbered, np.nan][codes], list(map(repr, levels)) == ["False", "True"]
    return column, Variable(str(column.name), "category", values, is_flag=is_flag)
