"""Samples and real rows as columns in the user's units, which a check can name."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lgan.encoding import CellEncoding, TableEncoding
from lgan.encoding.column import Column
from lgan.encoding.identifiers import group_codes, is_identifier, repeated_identifier
from lgan.encoding.tabular import is_table
from lgan.metrics.chance import independent_rows
from lgan.metrics.inputs import some_rows

MOST_COLUMNS, MOST_COMPARED = 500, 10_000
# Of the training rows, among which copies are looked for.
MOST_ROWS, MOST_VALUES = 200_000, 10_000_000
KNOTS = 33


class Values(NamedTuple):
    """(rows, columns) in random order. Missing is NaN, a level its position, and a rare one -1."""

    rows: np.ndarray
    groups: np.ndarray | None = None

    @property
    def independent(self) -> float:
        return independent_rows(len(self.rows), self.groups)

    def first(self, count: int) -> "Values":
        return Values(self.rows[:count], None if self.groups is None else self.groups[:count])


class Tables(NamedTuple):
    """
    Attributes:
        are_alike: Whether the test rows are a random part of all the real ones.
    """

    columns: list[Column]
    samples: np.ndarray
    train: Values
    test: Values
    are_alike: bool = True

    def real(self, enough: int) -> Values:
        """The test rows, and then training rows, as a few hundred would show only gross faults."""
        test = self.test.first(enough)
        train = self.train.first((enough - len(test.rows)) * self.are_alike)
        groups = None
        if test.groups is not None and train.groups is not None:
            groups = np.r_[-1 - test.groups, train.groups]  # Each split may number its own.
        return Values(np.r_[test.rows, train.rows], groups)

    def without(self, name: Any) -> "Tables":
        kept = [at for at, column in enumerate(self.columns) if column.name != name] or [0]
        train, test = (Values(each.rows[:, kept], each.groups) for each in (self.train, self.test))
        columns = [self.columns[at] for at in kept]
        return Tables(columns, self.samples[:, kept], train, test, self.are_alike)


def tables_of(
    columns: list[Column],
    read: Callable[[Any], Tensor],
    sets: Sequence[Any],
    seed: int,
    groups: Sequence[Tensor | None] = (None, None),
) -> Tables:
    """A bounded part of the samples, training rows and test rows, which are arrays or tables."""
    chosen = some_rows(columns, MOST_COLUMNS, seed, "checked columns").sort().values.numpy()
    limit, parts = min(MOST_ROWS, MOST_VALUES // len(columns)), []
    for at, (rows, own) in enumerate(zip(sets, (None, *groups), strict=True)):
        most = limit if at == 1 else min(limit, MOST_COMPARED)
        index = some_rows(rows, most, seed, f"checked rows {at}").numpy()
        values = read(rows.iloc[index] if is_table(rows) else rows[index]).double().flatten(1)
        parts.append(Values(values.numpy()[:, chosen], None if own is None else own.numpy()[index]))
    return Tables([columns[at] for at in chosen], parts[0].rows, *parts[1:])  # type: ignore[arg-type]


def numbered_columns(count: int) -> list[Column]:
    return [Column(f"x{at}", "number", "float64") for at in range(count)]


def identifier_groups(*frames: Any) -> list[Tensor | None]:
    """Each frame's groups, by the first one's repeated identifier if it has one."""
    found = repeated_identifier(
        [column for _, column in frames[0].items() if is_identifier(column)]
    )
    if found is None or any(found.name not in frame for frame in frames):
        return [None] * len(frames)
    return [torch.from_numpy(group_codes(frame[found.name])) for frame in frames]


def cells_of(frame: Any, groups: Tensor | None = None) -> CellEncoding:
    """The columns and rules that a TableGAN would find in these rows."""
    from lgan.encoding.cell_fitting import fit_cells

    dense = TableEncoding.fit(frame, False, None, None)
    return fit_cells(frame, dense, None, None, None if groups is None else groups.numpy(), True)


def ranks(values: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Each value's place among the real ones, from 0 to 1.

    It is linear between a few quantiles. Exact ranks would space the real rows more evenly than
    any others.
    """
    present = real[~np.isnan(real)]
    if not len(present):
        return values * 0
    knots, counts = np.unique(np.quantile(present, np.linspace(0, 1, KNOTS)), return_counts=True)
    beyond = (values - values.clip(knots[0], knots[-1])) / (np.ptp(knots) or 1)
    return np.interp(values, knots, (counts.cumsum() - counts / 2) / KNOTS) + beyond.clip(-1, 1)
