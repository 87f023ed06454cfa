"""Coarse copies of a large problem, for the annealing stages that can't see its detail."""

import math

import torch
from torch import Tensor

from lgan.transport.clouds import Cloud
from lgan.transport.iterate import DualIterate
from lgan.transport.kernels import SMALLEST_TRUNCATED, SPARSE_DIM, SPARSE_ENTRIES, is_large_and_low
from lgan.transport.protocol import Kernel, KernelFactory, squared_norms

# The side of a cell whose points are merged, over the square root of eps. The last eps is
# solved on fine cells too.
CELL, FINE_CELL = 1.0, 0.3
# A coarser problem is worth its set-up if it has at most this share of the pairs.
WORTHWHILE = 0.3
# Large odd numbers, which hash a cell's coordinates.
_MIXERS = [pow(0x5851F42D4C957F2D, power + 1, 2**63) for power in range(SPARSE_DIM)]


def merged(cloud: Cloud, cell: float) -> Cloud:
    """The mass and the centre of mass in each cell of a grid."""
    mixers = torch.tensor(_MIXERS[: cloud.points.shape[2]], device=cloud.points.device)
    parts = []
    for points, weights in zip(cloud.points, cloud.weights, strict=True):
        cells, owners = ((points / cell).floor().long() * mixers).sum(1).unique(return_inverse=True)
        moments = torch.cat([weights, weights * points.T]).T
        exact = moments if points.device.type == "mps" else moments.double()
        sums = exact.new_zeros(len(cells), moments.shape[1])
        parts.append(sums.index_put_((owners,), exact, accumulate=True).to(points.dtype))
    count = max(map(len, parts))
    batch = torch.stack([_filled(part, count) for part in parts])
    return Cloud(batch[..., 1:] / batch[..., :1], batch[..., :1].mT.contiguous())


def _filled(moments: Tensor, count: int) -> Tensor:
    """Split cells into equal parts until there are `count`, so that a batch has one size."""
    source = torch.arange(count, device=moments.device) % len(moments)
    return moments[source] / source.bincount()[source, None]


class Levels:
    """The iterate to use at each eps: the finest, or one between merged points."""

    def __init__(self, finest: DualIterate, factory: KernelFactory) -> None:
        self.finest, self._factory = finest, factory
        self.many = is_large_and_low(finest.x.points, finest.y.points)

    def kernel(self, x: Tensor, y: Tensor) -> Kernel:
        if self.finest.truncated and SMALLEST_TRUNCATED < x.shape[1] * y.shape[1] <= SPARSE_ENTRIES:
            from lgan.transport.sparse import SparseKernel

            return SparseKernel(x, y)
        return self._factory(x, y)

    def stages(self, rising_eps: list[float]) -> list[tuple[float, Cloud, Cloud]]:
        """Each eps and its clouds, in the order of solving. Stages may share their clouds.

        The finest clouds at the lowest eps, which come last, are not listed.
        """
        x, y = pair = self.finest.x, self.finest.y
        if not self.many:
            return [(eps, x, y) for eps in rising_eps[:0:-1]]
        # A balanced plan is the same if one cloud is enlarged and the other shrunk.
        spreads = [float((squared_norms(c.points) * c.weights).sum()) for c in (x, y)]
        balanced = self.finest.rho is None and min(spreads) > 0
        stretch = (spreads[0] / spreads[1]) ** 0.25 if balanced else 1.0
        lowest, stages = rising_eps[0], []
        for eps, cell in [(lowest, FINE_CELL), *((eps, CELL) for eps in rising_eps)]:
            side = cell * math.sqrt(eps)
            coarser = merged(pair[0], side * stretch), merged(pair[1], side / stretch)
            if _pairs(*coarser) <= WORTHWHILE * _pairs(*pair):
                pair = coarser
            elif eps == lowest:
                continue
            stages.append((eps, *pair))
        return stages[::-1]


def _pairs(x: Cloud, y: Cloud) -> int:
    return x.points.shape[1] * y.points.shape[1]
