"""The arithmetic on a tile of the kernel, which the dense and streamed operators share."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lgan.transport.protocol import LOG2_E, squared_norms

TILE_ENTRIES = 2**20
# Below this many multiplications, oneDNN's set-up costs more than its speed saves.
SMALLEST_ONEDNN = 2**22


def inner_products(left: Tensor, right: Tensor) -> Tensor:
    """left right^T, for batches of matrices."""
    sizes = *left.shape[1:], right.shape[1]
    large = len(left) == 1 and min(sizes) >= 16 and left.numel() * sizes[2] >= SMALLEST_ONEDNN
    if (
        large
        and left.is_cpu
        and left.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
    ):
        # torch.compile's product. On AMD's CPUs it is twice as fast as the BLAS behind torch.bmm.
        return torch.ops.mkldnn._linear_pointwise(left, right[0], None, "none", [], "")
    return torch.bmm(left, right.mT)


def row_terms(x: Tensor) -> Tensor:
    return torch.nn.functional.pad(x, (0, 1), value=1.0)


def column_terms(y: Tensor, offset: Tensor, eps: float) -> Tensor:
    """Their inner products with `row_terms` are the exponents, in base 2 and less |x|^2."""
    return torch.cat([y.mT * (2 / eps), offset - squared_norms(y) / eps], 1).mul_(LOG2_E).mT


def exponentiate(exponents: Tensor) -> Tensor:
    # Base 2 is several times faster than base e on CPUs. The floor keeps products of two
    # entries out of the denormal range, where arithmetic is slow.
    floor = -55.0 if exponents.dtype == torch.float32 else -400.0
    return exponents.clamp_(min=floor).exp2_()


def tile_gram(tile: Tensor, row_scale: Tensor, basis: Tensor | None) -> Tensor:
    factor = (tile.mT if basis is None else inner_products(basis, tile)) * row_scale
    return inner_products(factor, factor)


def tiled_round_trip(columns: Tensor, tiles: Iterator[tuple[Tensor, Tensor]]) -> Tensor:
    result = torch.zeros_like(columns)
    for tile, weights in tiles:
        result.baddbmm_(torch.bmm(columns, tile.mT) * weights, tile)
    return result
