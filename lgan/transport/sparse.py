"""The truncated kernel, for large clouds in few dimensions on a CPU. Importing it loads Numba."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgan.transport import blocks
from lgan.transport.protocol import LOG2_E, gram_by_round_trip
from lgan.transport.tree import (
    Array,
    Tree,
    build_tree,
    cluster_labels,
    find_blocks,
    in_threads,
    transport_bound,
)

# An entry is left out if, with every other in its row or column as large, the sum would lose less
# than this share. The true loss is far smaller, as most entries are far below the cut.
LOSS = {torch.float32: 1e-2, torch.float64: 1e-7}
# Blocks hold this much more, in the exponent, and so last until the scalings have moved as far.
MARGIN = 2.0
# A column this much lighter than the mean, in the logarithm, can't be seen in the marginals' error.
FAINTEST = {torch.float32: 30.0, torch.float64: 50.0}
# The clusters' Gram matrix may take this many terms for each entry.
CLUSTER_GRAM_COST = 4
# Below this much work, starting a thread costs more than it saves.
ENTRIES_PER_THREAD, ROWS_PER_THREAD = 2**21, 2**11


class SparseKernel:
    """Blocks of nearby rows, each with a list of the columns that matter to it.

    Only the lists are stored, in linear memory. They are found again whenever the scalings have
    moved so far that an entry which was left out could matter.
    """

    def __init__(self, x: Tensor, y: Tensor) -> None:
        self._batch, self._dtype, self._y = len(x), x.dtype, y
        self._rows = build_tree(x.numpy())
        self._columns = self._rows if x is y else build_tree(y.numpy())
        self._depth = math.log(y.shape[1] / LOSS[x.dtype]) + MARGIN
        self._faintness = np.zeros(len(self._columns.order))

    def absorb(self, offset: Tensor, eps: float) -> Tensor:
        self._eps = eps
        self._offsets = self._sorted(offset.double(), self._columns)[0] * LOG2_E
        self._shifts = np.zeros(len(self._rows.order))
        maxima = self._search(np.zeros_like(self._offsets), self._faintness)
        self._shift = self._unsorted(maxima[None] / LOG2_E, self._rows)
        # The entries follow the shifts as the solver has them, rounding included.
        self._shifts[:] = self._sorted(self._shift.double(), self._rows)[0] * LOG2_E
        return self._shift

    def focus(self, scaling: Tensor, target: Tensor) -> None:
        moved = self._sorted(scaling.log().double(), self._columns)[0]
        faintness = (target.mean(-1, keepdim=True) / target).log_().clamp_(0, FAINTEST[self._dtype])
        needed = self._sorted(faintness.double(), self._columns)[0]
        drift = (moved - self._moved).reshape(self._batch, -1)
        risen = drift + (needed - self._faintness).reshape(self._batch, -1)
        if (risen.max(1) - drift.min(1)).max() > MARGIN:
            self._search(moved, needed)

    def apply(self, columns: Tensor) -> Tensor:
        return self._unsorted(self._products(blocks.APPLY, columns, None)[0], self._rows)

    def transpose(self, rows: Tensor) -> Tensor:
        unused = rows.new_zeros(*rows.shape[:2], self._y.shape[1])
        return self._unsorted(self._products(blocks.TRANSPOSE, unused, rows)[1], self._columns)

    def round_trip(self, columns: Tensor, row_weights: Tensor) -> Tensor:
        weights = row_weights.expand(*columns.shape[:2], -1)
        return self._unsorted(self._products(blocks.ROUND_TRIP, columns, weights)[1], self._columns)

    def sweep(self, scaling: Tensor, weights: Tensor, power: float) -> tuple[Tensor, Tensor]:
        weights = weights * (power * self._shift.double()).exp() if power else weights
        rows, columns = self._products(blocks.SWEEP, scaling, weights, power)
        return self._unsorted(rows, self._rows), self._unsorted(columns, self._columns)

    def gram(self, row_scale: Tensor, basis: Tensor | None) -> Tensor:
        return gram_by_round_trip(self, self._y, row_scale, basis)

    def clusters(self, count: int) -> Tensor:
        # A row that meets k clusters adds k^2 terms to their Gram matrix.
        met = math.sqrt(CLUSTER_GRAM_COST * len(self._shifts) / self._entries[-1])
        count = min(count, math.ceil(met * self._y.shape[1]))
        labels = cluster_labels(self._columns, self._batch, count)
        return self._unsorted(labels[None], self._columns, torch.int64)

    def cluster_gram(self, row_scale: Tensor, scaling: Tensor, labels: Tensor) -> Tensor:
        count = int(labels.max()) + 1
        arguments = (
            self._sorted(scaling, self._columns),
            self._sorted(row_scale, self._rows)[0],
            self._sorted(labels, self._columns)[0],
        )

        def part_gram(*part: Any) -> Tensor:
            gram = scaling.new_zeros(self._batch, count, count)
            blocks.add_cluster_gram(*part, *arguments, gram.numpy())
            return gram

        first, *others = self._over_blocks(part_gram)
        return sum(others, first)

    def transport_bound(self, imbalance: Tensor) -> Tensor:
        in_order = self._sorted(imbalance, self._columns)[0]
        bound = transport_bound(self._columns, self._batch, in_order)
        return torch.from_numpy(bound).to(self._dtype).view(-1, 1, 1)

    def _search(self, moved: Array, faintness: Array) -> Array:
        """Find the blocks for the log-scalings `moved`. Returns each row's largest exponent."""
        self._moved, self._faintness, rows, y = moved, faintness, self._rows, self._columns.points
        offsets, sharpness = self._offsets + moved * LOG2_E, LOG2_E / self._eps
        depths = (self._depth + faintness) * LOG2_E
        threads = max(1, min(torch.get_num_threads(), len(rows.order) // ROWS_PER_THREAD))
        found = find_blocks(rows, y, offsets / sharpness, depths / sharpness, self._batch, threads)
        self._use(blocks.Matrix(rows, y, found, offsets, self._shifts, sharpness))
        maxima, depths = np.empty_like(self._shifts), depths[None].astype(self._y.numpy().dtype)
        self._over_blocks(lambda *part: blocks.prune(*part, depths, maxima))
        self._use(self._matrix._replace(offsets=self._offsets))
        return maxima

    def _use(self, matrix: blocks.Matrix) -> None:
        self._matrix, found = matrix, matrix.blocks
        heights = self._rows.stops[found.boxes] - self._rows.starts[found.boxes]
        self._entries = np.cumsum(heights * (found.stops - found.starts))

    def _over_blocks(self, work: Callable[[blocks.Matrix, int, int], Any]) -> list[Any]:
        """Give each thread an equal share of the entries."""
        total = int(self._entries[-1])
        threads = max(1, min(torch.get_num_threads(), total // ENTRIES_PER_THREAD))
        edges = np.searchsorted(self._entries, np.linspace(0, total, threads + 1), "right")
        return in_threads(threads, lambda part: work(self._matrix, edges[part], edges[part + 1]))

    def _products(
        self, kind: int, columns: Tensor, weights: Tensor | None, power: float = 0.0
    ) -> tuple[Array, Array]:
        vectors = self._sorted(columns, self._columns)
        row_sums = np.empty((len(vectors), len(self._shifts)), vectors.dtype)
        factors = (
            np.empty((0, 0)) if weights is None else self._sorted(weights.double(), self._rows)
        )

        def part_sums(*part: Any) -> Array:
            column_sums = np.zeros((len(factors), len(self._offsets)))
            blocks.products(*part, kind, vectors, factors, power, row_sums, column_sums)
            return column_sums

        first, *others = self._over_blocks(part_sums)
        return row_sums, sum(others, first)

    def _sorted(self, vectors: Tensor, tree: Tree) -> Array:
        """(batch, count, points) as (count, the tree's points)."""
        return vectors.numpy().swapaxes(0, 1).reshape(vectors.shape[1], -1).take(tree.order, 1)

    def _unsorted(self, values: Array, tree: Tree, dtype: torch.dtype | None = None) -> Tensor:
        result = torch.empty(values.shape, dtype=dtype or self._dtype).numpy()
        for row, source in zip(result, values, strict=True):
            row[tree.order] = source
        return torch.from_numpy(result.reshape(len(values), self._batch, -1).swapaxes(0, 1))
