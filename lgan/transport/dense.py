"""The stored kernel, for small problems."""

import math

import torch
from torch import Tensor

from lgan.transport import tiles
from lgan.transport.protocol import LOG2_E, squared_norms

# About what a CPU's last cache holds.
CACHED_ENTRIES = 2**22
# Up to this dimension, inner products cost less to compute again than to store.
CHEAP_DIM = 16
# Products with more vectors than this are bound by arithmetic, and not by memory.
FEW_VECTORS = 15


class DenseKernel:
    """The whole matrix in memory."""

    def __init__(self, x: Tensor, y: Tensor) -> None:
        self._x, self._y, self._x_norms = tiles.row_terms(x), y, squared_norms(x)
        self._matrix = x.new_empty(0)
        self._products: Tensor | None = None
        # BLAS gives a thin product one thread on some CPUs, but shares out a batch of them.
        worthwhile = x.is_cpu and len(x) == 1 and x.shape[1] * y.shape[1] >= 2**19
        self._bands = math.gcd(x.shape[1], torch.get_num_threads()) if worthwhile else 1
        # A small, tall matrix is stored by columns, where its operations vectorise better.
        self._thin = not worthwhile and x.shape[1] > 2 * y.shape[1] and y.shape[2] <= CHEAP_DIM

    def absorb(self, offset: Tensor, eps: float) -> Tensor:
        terms = tiles.column_terms(self._y, offset, eps)
        if self._thin:
            self._matrix = torch.bmm(terms, self._x.mT).mT
        elif not len(self._matrix):
            self._matrix = tiles.inner_products(self._x, terms)
        elif self._y.shape[-1] <= CHEAP_DIM:
            torch.bmm(self._x, terms.mT, out=self._matrix)
        else:
            if self._products is None:
                self._products = tiles.inner_products(self._x[..., :-1], self._y)
            torch.add(terms.mT[:, -1:], self._products, alpha=2 * LOG2_E / eps, out=self._matrix)
        largest = self._matrix.amax(-1, keepdim=True)
        tiles.exponentiate(self._matrix.sub_(largest))
        return largest.mT / LOG2_E - self._x_norms / eps

    def apply(self, columns: Tensor) -> Tensor:
        if columns.shape[1] > FEW_VECTORS:
            return tiles.inner_products(self._matrix, columns).mT
        if self._bands == 1:
            return torch.bmm(columns, self._matrix.mT)
        parts = torch.bmm(columns.expand(self._bands, -1, -1), self._banded().mT)
        return parts.transpose(0, 1).reshape(1, columns.shape[1], -1)

    def transpose(self, rows: Tensor) -> Tensor:
        if rows.shape[1] > FEW_VECTORS:
            return tiles.inner_products(rows, self._matrix.mT)
        if self._bands == 1:
            return torch.bmm(rows, self._matrix)
        parts = rows[0].unflatten(1, (self._bands, -1)).transpose(0, 1)
        return torch.bmm(parts, self._banded()).sum(0, keepdim=True)

    def round_trip(self, columns: Tensor, row_weights: Tensor) -> Tensor:
        if self._bands > 1 or not columns.is_cpu or self._matrix.numel() < CACHED_ENTRIES:
            return self.transpose(self.apply(columns) * row_weights)
        # The second product finds each tile still in the cache, which halves the memory traffic.
        step = max(1, tiles.TILE_ENTRIES // 8 // columns.numel())
        parts = zip(self._matrix.split(step, 1), row_weights.split(step, 2), strict=True)
        return tiles.tiled_round_trip(columns, parts)

    def gram(self, row_scale: Tensor, basis: Tensor | None) -> Tensor:
        return tiles.tile_gram(self._matrix, row_scale, basis)

    def _banded(self) -> Tensor:
        return self._matrix.view(self._bands, -1, self._matrix.shape[2])
