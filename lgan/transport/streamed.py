"""Kernels that are rebuilt tile by tile at every product, so memory is linear in the points."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from lgan.transport import tiles
from lgan.transport.protocol import LOG2_E, gram_by_round_trip, row_masses, squared_norms

# A product of matrices runs at full speed from about this many rows.
FEWEST_ROWS = 128
GPU_TILE_ENTRIES = 2**25


def _tile_entries(x: Tensor) -> int:
    return 2 * tiles.TILE_ENTRIES if x.is_cpu else GPU_TILE_ENTRIES


class StreamedKernel:
    """Tiles of whole rows."""

    def __init__(self, x: Tensor, y: Tensor, tile_entries: int | None = None) -> None:
        self._y, self._x_norms = y, squared_norms(x)
        # The last coordinate is minus the row's largest exponent, so one product gives a tile.
        self._x = torch.nn.functional.pad(tiles.row_terms(x), (0, 1))
        fitting = (tile_entries or _tile_entries(x)) / (y.shape[0] * y.shape[1])
        step = math.ceil(max(fitting, min(8 * fitting, FEWEST_ROWS)))
        self._parts = [slice(start, start + step) for start in range(0, x.shape[1], step)]

    def absorb(self, offset: Tensor, eps: float) -> Tensor:
        for _ in self._absorbing(offset, eps):
            pass
        return self._shift

    def absorb_and_sweep(
        self, offset: Tensor, eps: float, weights: Tensor, power: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        absorbed = ((rows, tiles.exponentiate(t)) for rows, t in self._absorbing(offset, eps))
        sums = self._sweep(absorbed, torch.ones_like(offset), weights, power)
        return self._shift, *sums

    def sweep(self, scaling: Tensor, weights: Tensor, power: float) -> tuple[Tensor, Tensor]:
        return self._sweep(self._tiles(), scaling, weights, power)

    def apply(self, columns: Tensor) -> Tensor:
        result, columns = (
            columns.new_empty(*columns.shape[:2], self._x.shape[1]),
            columns.contiguous(),
        )
        for rows, tile in self._tiles():
            result[..., rows] = tiles.inner_products(columns, tile)
        return result

    def transpose(self, rows: Tensor) -> Tensor:
        result = rows.new_zeros(*rows.shape[:2], self._y.shape[1])
        for part, tile in self._tiles():
            result += tiles.inner_products(rows[..., part], tile.mT)
        return result

    def round_trip(self, columns: Tensor, row_weights: Tensor) -> Tensor:
        weighted = ((tile, row_weights[..., rows]) for rows, tile in self._tiles())
        return tiles.tiled_round_trip(columns, weighted)

    def gram(self, row_scale: Tensor, basis: Tensor | None) -> Tensor:
        parts = (tiles.tile_gram(tile, row_scale[..., rows], basis) for rows, tile in self._tiles())
        return sum(parts, next(parts))

    def _absorbing(self, offset: Tensor, eps: float) -> Iterator[tuple[slice, Tensor]]:
        terms = tiles.column_terms(self._y, offset, eps)
        self._terms = torch.nn.functional.pad(terms.mT, (0, 0, 0, 1), value=1.0).mT
        self._shift = self._x_norms / -eps
        self._x[..., -1] = 0
        for rows in self._parts:
            exponents = tiles.inner_products(self._x[:, rows], self._terms)
            largest = exponents.amax(-1, keepdim=True)
            self._x[:, rows, -1:] = -largest
            self._shift[..., rows] += largest.mT / LOG2_E
            yield rows, exponents.sub_(largest)

    def _tiles(self) -> Iterator[tuple[slice, Tensor]]:
        for rows in self._parts:
            yield rows, tiles.exponentiate(tiles.inner_products(self._x[:, rows], self._terms))

    def _sweep(
        self, parts: Iterator[tuple[slice, Tensor]], scaling: Tensor, weights: Tensor, power: float
    ) -> tuple[Tensor, Tensor]:
        row_sums, column_sums = torch.empty_like(self._x_norms), torch.zeros_like(scaling)
        for rows, tile in parts:
            sums = row_sums[..., rows] = torch.bmm(scaling, tile.mT)
            masses = row_masses(weights[..., rows], self._shift[..., rows], sums, power)
            column_sums.baddbmm_(masses / sums, tile)
        return row_sums, column_sums


class SymmetricKernel:
    """A cloud against itself. A product builds only the tiles on and above the diagonal.

    The offsets must be log weights, as a self term's are: all rows then do with one shift.
    """

    def __init__(self, x: Tensor, tile_entries: int | None = None) -> None:
        self._x = x
        side = max(16, math.isqrt((tile_entries or _tile_entries(x)) // len(x)))
        self._parts = [slice(start, start + side) for start in range(0, x.shape[1], side)]

    def absorb(self, offset: Tensor, eps: float) -> Tensor:
        norms = squared_norms(self._x).mT * (-LOG2_E / eps)
        self._rows = torch.cat([tiles.row_terms(self._x), norms], 2)
        self._terms = tiles.row_terms(tiles.column_terms(self._x, torch.zeros_like(offset), eps))
        shift = offset.amax(-1, keepdim=True)
        self._weights = (offset - shift).exp()
        return shift.expand_as(offset)

    def apply(self, columns: Tensor) -> Tensor:
        return self._gaussian_sums(columns * self._weights)

    def transpose(self, rows: Tensor) -> Tensor:
        return self._gaussian_sums(rows) * self._weights

    def round_trip(self, columns: Tensor, row_weights: Tensor) -> Tensor:
        return self.transpose(self.apply(columns) * row_weights)

    def gram(self, row_scale: Tensor, basis: Tensor | None) -> Tensor:
        return gram_by_round_trip(self, self._x, row_scale, basis)

    def _gaussian_sums(self, vectors: Tensor) -> Tensor:
        result = vectors.new_zeros(vectors.shape)
        for index, rows in enumerate(self._parts):
            for columns in self._parts[index:]:
                exponents = tiles.inner_products(self._rows[:, rows], self._terms[:, columns])
                tile = tiles.exponentiate(exponents)
                result[..., rows] += tiles.inner_products(vectors[..., columns], tile)
                if columns != rows:
                    result[..., columns] += tiles.inner_products(vectors[..., rows], tile.mT)
        return result
