"""Kernel operators: all that the solver knows about the cost.

An operator stands for the matrix K_ij = exp(offset_j - |x_i - y_j|^2 / eps - shift_i), where
shift_i makes the largest entry of each row 1. Clouds are (batch, points, dim). Vectors are
(batch, count, points), so that several pass through the kernel in one product.
"""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

import torch
from torch import Tensor

LOG2_E = math.log2(math.e)
# The most entries that a stored kernel may have: 1 GiB in float32, with its inner products.
DENSE_ENTRIES = 2**27
TILE_ENTRIES = 2**20
# About what a CPU's last cache holds.
CACHED_ENTRIES = 2**22
# Up to this dimension, inner products cost less to compute again than to store.
CHEAP_DIM = 16


class Kernel(Protocol):
    def absorb(self, offset: Tensor, eps: float) -> Tensor:
        """Set the column offsets and eps. Returns the row shifts."""

    def apply(self, columns: Tensor) -> Tensor:
        """K v, for each vector v on the columns."""

    def transpose(self, rows: Tensor) -> Tensor:
        """K^T u, for each vector u on the rows."""

    def round_trip(self, columns: Tensor, row_weights: Tensor) -> Tensor:
        """K^T diag(row_weights) K v. It needs no rows but its own, so ranks send one message."""

    def gram(self, row_scale: Tensor, basis: Tensor | None) -> Tensor:
        """M M^T for M = basis K^T diag(row_scale). No basis stands for the identity."""


KernelFactory = Callable[[Tensor, Tensor], Kernel]


def squared_norms(points: Tensor) -> Tensor:
    return points.square().sum(-1).unsqueeze(1)


def _exponentiate(exponents: Tensor) -> Tensor:
    # Base 2 is several times faster than base e on CPUs. The floor keeps products of two
    # entries out of the denormal range, where arithmetic is slow.
    floor = -55.0 if exponents.dtype == torch.float32 else -400.0
    return exponents.clamp_(min=floor).exp2_()


def _gram(matrix: Tensor, row_scale: Tensor, basis: Tensor | None) -> Tensor:
    factor = (matrix.mT if basis is None else torch.bmm(basis, matrix.mT)) * row_scale
    return torch.bmm(factor, factor.mT)


def _round_trip(columns: Tensor, tiles: Iterator[tuple[Tensor, Tensor]]) -> Tensor:
    result = torch.zeros_like(columns)
    for tile, weights in tiles:
        result.baddbmm_(torch.bmm(columns, tile.mT) * weights, tile)
    return result


def _with_ones(x: Tensor) -> Tensor:
    return torch.nn.functional.pad(x, (0, 1), value=1.0)


def _column_terms(y: Tensor, offset: Tensor, eps: float) -> Tensor:
    """The matrix whose product with (x, 1) gives the exponents, in base 2 and less |x|^2."""
    return torch.cat([y.mT * (2 / eps), offset - squared_norms(y) / eps], 1).mul_(LOG2_E)


class DenseKernel:
    """The whole matrix in memory."""

    def __init__(self, x: Tensor, y: Tensor) -> None:
        self._x, self._y, self._x_norms = _with_ones(x), y, squared_norms(x)
        self._matrix = x.new_empty(*x.shape[:2], y.shape[1])
        self._products: Tensor | None = None
        self._used = False
        # BLAS gives a thin product one thread on some CPUs, but shares out a batch of them.
        bands = math.gcd(x.shape[1], torch.get_num_threads())
        worthwhile = x.is_cpu and len(x) == 1 and bands > 1 and self._matrix.numel() >= 2**19
        self._bands = self._matrix.view(bands, -1, y.shape[1]) if worthwhile else None

    def absorb(self, offset: Tensor, eps: float) -> Tensor:
        terms = _column_terms(self._y, offset, eps)
        if self._used and self._y.shape[-1] > CHEAP_DIM:
            if self._products is None:
                self._products = torch.bmm(self._x[..., :-1], self._y.mT)
            torch.add(terms[:, -1:], self._products, alpha=2 * LOG2_E / eps, out=self._matrix)
        else:
            torch.bmm(self._x, terms, out=self._matrix)
        self._used = True
        largest = self._matrix.amax(-1, keepdim=True)
        _exponentiate(self._matrix.sub_(largest))
        return largest.mT / LOG2_E - self._x_norms / eps

    def apply(self, columns: Tensor) -> Tensor:
        if self._bands is None:
            return torch.bmm(columns, self._matrix.mT)
        parts = torch.bmm(columns.expand(len(self._bands), -1, -1), self._bands.mT)
        return parts.transpose(0, 1).reshape(1, columns.shape[1], -1)

    def transpose(self, rows: Tensor) -> Tensor:
        if self._bands is None:
            return torch.bmm(rows, self._matrix)
        parts = rows[0].unflatten(1, self._bands.shape[:2]).transpose(0, 1)
        return torch.bmm(parts, self._bands).sum(0, keepdim=True)

    def round_trip(self, columns: Tensor, row_weights: Tensor) -> Tensor:
        if self._bands is not None or not columns.is_cpu or self._matrix.numel() < CACHED_ENTRIES:
            return self.transpose(self.apply(columns) * row_weights)
        # The second product finds each tile still in the cache, which halves the memory traffic.
        step = max(1, TILE_ENTRIES // 8 // columns.numel())
        tiles = zip(self._matrix.split(step, 1), row_weights.split(step, 2), strict=True)
        return _round_trip(columns, tiles)

    def gram(self, row_scale: Tensor, basis: Tensor | None) -> Tensor:
        return _gram(self._matrix, row_scale, basis)


class StreamedKernel:
    """Tiles of rows, rebuilt at every product: memory is linear in the number of points."""

    def __init__(self, x: Tensor, y: Tensor, tile_entries: int = TILE_ENTRIES) -> None:
        self._x, self._y, self._x_norms = _with_ones(x), y, squared_norms(x)
        self._tile_rows = max(16, tile_entries // (y.shape[0] * y.shape[1]))

    def _exponents(self) -> Iterator[tuple[slice, Tensor]]:
        for start in range(0, self._x.shape[1], self._tile_rows):
            rows = slice(start, start + self._tile_rows)
            yield rows, torch.bmm(self._x[:, rows], self._terms)

    def _tiles(self) -> Iterator[tuple[slice, Tensor]]:
        for rows, tile in self._exponents():
            yield rows, _exponentiate(tile.sub_(self._largest[:, rows]))

    def absorb(self, offset: Tensor, eps: float) -> Tensor:
        self._terms = _column_terms(self._y, offset, eps)
        self._largest = torch.empty_like(self._x[..., :1])
        for rows, tile in self._exponents():
            self._largest[:, rows] = tile.amax(-1, keepdim=True)
        return self._largest.mT / LOG2_E - self._x_norms / eps

    def apply(self, columns: Tensor) -> Tensor:
        result = columns.new_empty(*columns.shape[:2], self._x.shape[1])
        for rows, tile in self._tiles():
            result[..., rows] = torch.bmm(columns, tile.mT)
        return result

    def transpose(self, rows: Tensor) -> Tensor:
        result = rows.new_zeros(*rows.shape[:2], self._y.shape[1])
        for part, tile in self._tiles():
            result.baddbmm_(rows[..., part], tile)
        return result

    def round_trip(self, columns: Tensor, row_weights: Tensor) -> Tensor:
        return _round_trip(columns, ((t, row_weights[..., rows]) for rows, t in self._tiles()))

    def gram(self, row_scale: Tensor, basis: Tensor | None) -> Tensor:
        parts = (_gram(tile, row_scale[..., rows], basis) for rows, tile in self._tiles())
        return sum(parts, next(parts))


def kernel_for(x: Tensor, y: Tensor) -> Kernel:
    """The fastest operator that fits in memory."""
    if x.shape[0] * x.shape[1] * y.shape[1] <= DENSE_ENTRIES:
        return DenseKernel(x, y)
    return StreamedKernel(x, y)
