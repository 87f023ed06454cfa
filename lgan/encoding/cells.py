"""A table as one cell of each column, and a place inside it.

An encoded value is its share of the way through the column's cells, stretched to unit variance.
"""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from lgan.encoding.base import row_blocks
from lgan.encoding.column import Column
from lgan.encoding.tabular import Tabular
from lgan.errors import InputError
from lgan.randomness import random_stream
from lgan.rules.base import Columns
from lgan.rules.keeping import GIVEN_SLACK, Rules

SPAN = math.sqrt(12)
# Encoded values are float32, which must find a cell again, and a place in it.
NARROWEST, MARGIN = 1e-4, 0.01


@dataclass
class Cells:
    """The cells of one column, in this order: the ordered ones, the other values, missing, copies.

    Attributes:
        column: Its number among the table's own and hidden columns.
        ordered: How many cells lie along the column's range. The other values are levels, or
            numbers that are far commoner than their neighbours.
        low, high: The ends of both those kinds, which are equal for a single value.
        copies: A cell for each of these earlier columns, in which this one has the same value.
            They are positions among the encoded columns.
        counts: The training rows in every cell.
    """

    column: int
    ordered: int
    low: list[float]
    high: list[float]
    missing: bool
    copies: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.low) + self.missing + len(self.copies)


def padded(rows: list[Any], filler: float) -> Tensor:
    size = max(1, *map(len, rows))
    tensors = (torch.as_tensor(row, dtype=torch.float64) for row in rows)
    return torch.stack([pad(row, (0, size - len(row)), value=filler) for row in tensors])


class CellEncoding(Tabular):
    """The columns that are drawn come first. The others follow from them by the table's rules.

    Attributes:
        identifiers: Each column that gets made-up values, with their form.
        layout: The names of the modelled columns and the identifiers, in the table's order.
        ends: Where each cell ends, (encoded columns, cells), from 0 to 1.
    """

    low: Tensor
    high: Tensor
    ends: Tensor
    widths: Tensor
    borders: Tensor
    by_value: Tensor

    def __init__(
        self,
        columns: list[Column],
        left_out: dict[Any, str],
        cells: list[Cells],
        rules: Rules,
        identifiers: list[list[Any]],
        layout: list[Any],
    ) -> None:
        super().__init__(columns, left_out)
        self.cells, self.rules, self.shape = cells, rules, (len(cells),)
        self.identifiers, self.layout = dict(identifiers), layout
        counts = padded([each.counts or [1] * each.size for each in cells], 0)
        widths = (counts / counts.sum(1, keepdim=True)).clamp(min=NARROWEST)
        widths *= torch.arange(counts.shape[1]) < torch.tensor([[each.size] for each in cells])
        self.keep("widths", widths / widths.sum(1, keepdim=True))
        self.keep("ends", self.widths.cumsum(1))
        for side in "low", "high":
            ends = padded([getattr(each, side) for each in cells], math.nan)
            self.keep(side, pad(ends, (0, counts.shape[1] - ends.shape[1]), value=math.nan))
        low, order = self.low.nan_to_num(math.inf, math.inf).sort(1)
        self.keep("by_value", order, torch.int64)
        self.keep("borders", ((self.high.gather(1, order)[:, :-1] + low[:, 1:]) / 2))
        self.borders.nan_to_num_(math.inf, math.inf)

    @classmethod
    def restore(cls, description: dict[str, Any]) -> Self:
        return cls(
            [Column.restore(column) for column in description["columns"]],
            description["left_out"],
            [Cells(**each) for each in description["cells"]],
            Rules.restore(description["rules"]),
            description["identifiers"],
            description["layout"],
        )

    def describe(self) -> dict[str, Any]:
        return {
            "type": "cells",
            "columns": [asdict(column) for column in self.columns],
            "left_out": dict(self.left_out),
            "cells": [dict(vars(each)) for each in self.cells],
            "rules": self.rules.describe(),
            "identifiers": list(map(list, self.identifiers.items())),
            "layout": self.layout,
        }

    def summary(self) -> list[str]:
        made_up = [f"{name}: an identifier, which gets made-up values" for name in self.identifiers]
        return super().summary() + made_up

    @property
    def rule_texts(self) -> list[str]:
        return [rule.text for rule in self.rules.rules if rule.text]

    def read(self, values: Any) -> Tensor:
        """A level that was too rare to keep is -1."""
        return self._stacked(self._read(values, rare_as_unknown=True), slice(None))

    def encode(self, values: Any, seed: int = 0) -> Tensor:
        read, noise = (
            self._read(values, rare_as_unknown=True),
            random_stream(seed, 0, "rare levels"),
        )
        count, local = len(read[self.columns[0].name]), self.on_cpu()
        encoded = torch.empty(count, *self.shape, dtype=torch.float32)
        for block in row_blocks(count, len(self.rules.ranges)):
            encoded[block] = local.encode_read(self._stacked(read, block), noise)
        return encoded

    def encode_read(self, rows: Tensor, noise: torch.Generator | None = None) -> Tensor:
        values = list(rows.unbind(1))
        for at, column in enumerate(self.columns):
            if column.levels and (is_rare := values[at] < 0).any():  # It counts as any level.
                shares = torch.tensor(column.level_shares)
                drawn = torch.multinomial(shares, len(rows), replacement=True, generator=noise)
                values[at] = torch.where(is_rare, drawn.to(rows), values[at])
        return self.encode_columns(self.rules.following(values, range(len(values)))[0])

    def encode_columns(self, values: Columns) -> Tensor:
        """From all columns, the hidden ones too. One that is None gives any cell."""
        like = next(each for each in values if each is not None)
        own = (values[each.column] for each in self.cells)
        table = torch.stack([like * math.nan if each is None else each for each in own])
        cells = self.cells_of(table)
        low, high, ends, widths = (
            each.gather(1, cells) for each in (self.low, self.high, self.ends, self.widths)
        )
        places = torch.where(high > low, (table - low) / (high - low), 0.5).nan_to_num(0.5)
        shares = ends - (1 - places.clamp(MARGIN, 1 - MARGIN)) * widths
        return ((shares - 0.5) * SPAN).T.float()

    def cells_of(self, table: Tensor) -> Tensor:
        """The cell of each value (encoded columns, rows), or the nearest one."""
        nearest = torch.searchsorted(self.borders, table.nan_to_num().contiguous())
        cells = self.by_value.gather(1, nearest)
        for at, each in enumerate(self.cells):
            if each.missing:
                cells[at] = torch.where(table[at].isnan(), len(each.low), cells[at])
            for cell, source in enumerate(each.copies, len(each.low) + each.missing):
                is_copy = (table[at] == table[source]) & (cells[at] < each.ordered)
                cells[at] = torch.where(is_copy, cell, cells[at])
        return cells

    def constrain(self, encoded: Tensor) -> Tensor:
        return encoded

    def decode(self, encoded: Tensor) -> Tensor:
        """float64 (..., columns). Categories are positions in their `levels`; missing is NaN."""
        values, _ = self.completed(encoded.reshape(-1, *self.shape), [], set())
        return torch.stack(values[: len(self.columns)], -1).view(*encoded.shape[:-1], -1)

    def completed(self, encoded: Tensor, given: Columns, known: set[int]) -> tuple[Columns, Tensor]:
        """All columns of encoded rows, whose `known` ones are `given`, and which rows are valid."""
        drawn = slice(len(self.rules.drawn))
        shares = (encoded[:, drawn].double().T / SPAN + 0.5).clamp(1e-9, 1 - 1e-9).contiguous()
        cells = torch.searchsorted(self.ends[drawn], shares)
        low, high, ends, widths = (
            each[drawn].gather(1, cells) for each in (self.low, self.high, self.ends, self.widths)
        )
        table = high - (high - low) * (ends - shares) / widths
        values = [given[at] if at in known else None for at in range(len(self.rules.ranges))]
        for at, each in enumerate(self.cells[drawn]):
            if each.column not in known:
                own = table[at]
                if any(a < b for a, b in zip(each.low, each.high, strict=True)):
                    rounded = self.rules.ranges[each.column].rounded(own)
                    own = torch.where(low[at] < high[at], rounded, own)
                for cell, source in enumerate(each.copies, len(each.low) + each.missing):
                    own = torch.where(cells[at] == cell, values[self.cells[source].column], own)  # type: ignore[arg-type]
                if given and (holed := given[each.column]) is not None:
                    own = torch.where(holed.isnan(), own, holed)
                values[each.column] = own
        return self.rules.complete(values, known)


def refuse_other_rows(values: Any, encoding: CellEncoding) -> None:
    """A trained model keeps its cells and rules, and could never sample rows that lie past them."""
    rows = encoding.read(values.iloc[:: len(values) // 10_000 + 1])
    columns, _ = encoding.rules.following(list(rows.T), range(rows.shape[1]))
    # The model's range leaves out a few of its own rows too.
    allowed = (0.03 + 8 / sum(encoding.cells[0].counts)) * len(rows) + 4
    for column, own, limits in zip(encoding.columns, columns, encoding.rules.ranges, strict=False):
        lost = limits.excludes(own, GIVEN_SLACK) if column.number else own < 0
        if lost.sum() > allowed:
            raise InputError(
                f"{lost.double().mean():.0%} of the new rows have a value of {column.name} "
                "that the model can't give. Fit a new model on both sets of rows."
            )
    for rule in encoding.rules.rules:
        if (holds := rule.holds(columns)) is not None and (~holds).sum() > allowed:
            raise InputError(f"The new rows break the trained model's rule: {rule.text}. Fit anew.")
