"""Fits a table's cells and rules, with nothing in them that fewer than three holders have."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from lgan.encoding.atoms import find_grid
from lgan.encoding.binning import Bins, fit_bins, nearest_bin, spikes_among
from lgan.encoding.cell_columns import read_contents
from lgan.encoding.cells import CellEncoding, Cells
from lgan.encoding.names import Lookup
from lgan.encoding.series import as_frame
from lgan.encoding.spec import Edge, NumberSpec
from lgan.encoding.table import TableEncoding
from lgan.rules.finding import find_rules
from lgan.rules.keeping import Range, Rules
from lgan.rules.search import Search, Variable

# Columns with fewer cells are drawn first. The others keep the table's order.
FEW_CELLS = 30
COPY_SHARE, MOST_COPIES, MOST_COMPARED, PROBED_ROWS = 0.01, 2, 200, 5_000


def fit_cells(
    values: Any,
    dense: TableEncoding,
    kinds: Mapping[str, str] | None,
    bounds: Mapping[str, Any] | None,
    groups: np.ndarray | None,
    stated_rules: Sequence[str] | bool,
) -> CellEncoding:
    """From the training rows, whose columns `dense` has read. `groups` numbers each row's."""
    frame = as_frame(values)
    columns, variables, identifiers, left_out = read_contents(frame, dense, groups)
    lookup = Lookup(name for name, kind in (kinds or {}).items() if kind == "real")
    binner = _Binner(groups, {str(name) for name in frame.columns if lookup.position(name) >= 0})
    holders = np.arange(len(frame)) if groups is None else groups
    search = find_rules(variables, holders, stated_rules, binner.levels)
    ranges = [binner.range(variable) for variable in search.variables]
    bounded, dense_units = Lookup(bounds or {}), {c.name: c.seconds_per_unit for c in dense.columns}
    for column, limits in zip(columns, ranges, strict=False):
        if column.number and bounded.position(column.name) >= 0:
            scale = dense_units[column.name] / column.seconds_per_unit
            limits.bounds = [scale * column.number.low.bound, scale * column.number.high.bound]
        if column.number:
            column.number = _summary(limits)
    order = _drawing_order(search, binner)
    drawn = [c for c in order if search[c].is_drawn]
    cells: list[Cells] = []
    for at in order:
        cells.append(_cells(at, search, binner, cells if at in drawn else []))
    layout = [name for name in frame.columns if name not in left_out]
    parts = Rules(search.rules, ranges, drawn), identifiers, layout
    uncounted = CellEncoding(columns, left_out, cells, *parts)
    _count(uncounted, search)
    return CellEncoding(columns, left_out, cells, *parts)


class _Binner:
    """Each column's bins, which are fitted once, for the search and for the cells."""

    def __init__(self, groups: np.ndarray | None, continuous: set[str]) -> None:
        self._groups, self._continuous = groups, continuous
        self._found: dict[int, tuple[Bins, np.ndarray]] = {}

    def bins(self, variable: Variable) -> Bins:
        return self._fitted(variable)[0]

    def spikes(self, variable: Variable) -> np.ndarray:
        return self._fitted(variable)[1]

    def _fitted(self, variable: Variable) -> tuple[Bins, np.ndarray]:
        if id(variable) not in self._found:
            known = (
                variable.values >= 0 if variable.kind == "category" else ~np.isnan(variable.values)
            )
            values = variable.values[known]
            if variable.kind == "category":
                bins = Bins(*[np.unique(values)] * 2)
                spikes = np.ones(len(bins.low), dtype=bool)
            else:
                groups = None if self._groups is None else self._groups[known]
                bins = fit_bins(
                    values, groups, variable.name not in self._continuous, bool(known.all())
                )
                spikes = spikes_among(bins, values)
            self._found[id(variable)] = bins, spikes
        return self._found[id(variable)]

    def levels(self, variable: Variable) -> tuple[list[float], bool]:
        bins = self.bins(variable)
        are_all = bool((bins.low == bins.high).all())
        levels = bins.low if are_all else bins.low[self.spikes(variable)]
        return levels.tolist() + [np.inf] * bool(np.isnan(variable.values).any()), are_all

    def range(self, variable: Variable) -> Range:
        if variable.is_flag:
            return Range(0.0, 1.0, 1.0)
        if variable.kind == "category" or (variable.kind == "hidden" and not variable.is_input):
            return Range(-np.inf, np.inf)
        bins = self.bins(variable)
        if not len(bins.low):
            return Range(0.0, 0.0)
        distinct = np.unique(variable.present)
        precision = np.finfo("f4" if (distinct == distinct.astype("f4")).all() else "f8").eps
        is_rounded = variable.name not in self._continuous and distinct.any()
        grid = find_grid(distinct, float(precision)) if is_rounded else (0.0, 0)
        return Range(
            float(bins.low[0]), float(bins.high[-1]), *grid, bool(np.isnan(variable.values).any())
        )


def _summary(limits: Range) -> NumberSpec:
    """What messages and figures need to know of a number, in place of its real extremes."""
    low, high = limits.rounded(
        torch.tensor([limits.low, limits.high], dtype=torch.float64)
    ).tolist()
    edges = Edge(low, -np.inf, -np.inf), Edge(high, np.inf, np.inf)
    return NumberSpec(*edges, 0.0, 1.0, grid=limits.grid, decimals=limits.decimals)


def _drawing_order(search: Search, binner: _Binner) -> list[int]:
    def key(at: int) -> tuple[int, int]:
        variable = search[at]
        if variable.needs is not None:
            return 2 + (not variable.also_drawn), 0
        size = len(binner.bins(variable).low)
        # A gap is drawn before the columns around it, so that either of those can be given.
        is_early = size < FEW_CELLS or variable.kind in ("category", "gap")
        return (0, size * (variable.kind != "gap")) if is_early else (1, 0)

    return sorted((at for at, each in enumerate(search.variables) if each.is_input), key=key)


def _cells(at: int, search: Search, binner: _Binner, earlier: list[Cells]) -> Cells:
    variable = search[at]
    bins, spikes = binner.bins(variable), binner.spikes(variable)
    order = spikes.argsort(stable=True)
    missing = bool(np.isnan(variable.values).any()) or not len(order)
    cells = Cells(
        at, int((~spikes).sum()), bins.low[order].tolist(), bins.high[order].tolist(), missing
    )
    if not cells.ordered or len(earlier) > MOST_COMPARED or variable.needs is not None:
        return cells
    # Equal values that an interval would blur, in far more rows than chance gives.
    rows = search.distinct[:: len(search.distinct) // PROBED_ROWS + 1]
    own = variable.values[rows]
    is_open = (bins.low < bins.high)[nearest := nearest_bin(bins, np.nan_to_num(own))]
    is_left = ~spikes[nearest]
    others = {i: search[each.column].values[rows] for i, each in enumerate(earlier) if each.ordered}
    while others and len(cells.copies) < MOST_COPIES:
        source = max(others, key=lambda i: ((others[i] == own) & is_left).sum())
        other = others.pop(source)
        equal, by_chance = ((each == own) & is_left for each in (other, np.roll(other, 1)))
        if equal.sum() < max(COPY_SHARE * len(rows), 8 * by_chance.sum(), 10):
            break
        if is_open[equal].mean() > 1 / 3:
            cells.copies.append(source)
            is_left &= ~equal
    return cells


def _count(encoding: CellEncoding, search: Search) -> None:
    """Fill in the counts of the encoding's cells. A rare level is in none."""
    counts, values = torch.zeros_like(encoding.ends), search.tensors()
    is_category = torch.tensor(
        [[search[each.column].kind == "category"] for each in encoding.cells]
    )
    for block in torch.arange(len(values[0])).split(2**19 // len(encoding.cells) + 1):
        table = torch.stack([values[each.column][block] for each in encoding.cells])
        counts.scatter_add_(1, encoding.cells_of(table), (~(is_category & (table < 0))).double())
    for each, own in zip(encoding.cells, counts.long().tolist(), strict=True):
        each.counts = own[: each.size]
