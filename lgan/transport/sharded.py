"""A kernel operator whose rows are shared out among the ranks of torch.distributed."""

import os

import torch.distributed as dist
from torch import Tensor

from lgan.transport.kernels import Kernel, kernel_for

# Below this many entries, messages cost more time than the split saves.
SMALLEST_SHARDED = 2**21


class ShardedKernel:
    """Each rank holds its own rows of the matrix, and all hold every vector.

    All ranks must be given the same clouds. They then get the same bits from every product, so
    they take the same steps and stop together.
    """

    def __init__(self, x: Tensor, y: Tensor) -> None:
        rank, ranks, self._count = dist.get_rank(), dist.get_world_size(), x.shape[1]
        self._rows = slice(rank * self._count // ranks, (rank + 1) * self._count // ranks)
        self._local = kernel_for(x[:, self._rows], y)

    def absorb(self, offset: Tensor, eps: float) -> Tensor:
        return self._gathered(self._local.absorb(offset, eps))

    def apply(self, columns: Tensor) -> Tensor:
        return self._gathered(self._local.apply(columns))

    def transpose(self, rows: Tensor) -> Tensor:
        return _summed(self._local.transpose(rows[..., self._rows]))

    def round_trip(self, columns: Tensor, row_weights: Tensor) -> Tensor:
        return _summed(self._local.round_trip(columns, row_weights[..., self._rows]))

    def gram(self, row_scale: Tensor, basis: Tensor | None) -> Tensor:
        return _summed(self._local.gram(row_scale[..., self._rows], basis))

    def _gathered(self, own: Tensor) -> Tensor:
        # A sum of zero-padded parts is exact, and unlike all_gather it allows uneven parts.
        whole = own.new_zeros(*own.shape[:2], self._count)
        whole[..., self._rows] = own
        return _summed(whole)


def _summed(part: Tensor) -> Tensor:
    work = dist.all_reduce(part, async_op=True)
    # Waking a core that has gone to sleep takes longer than one of these messages does.
    while part.is_cpu and hasattr(os, "sched_yield") and not work.is_completed():
        os.sched_yield()
    work.wait()
    return part


def sharded_kernel(x: Tensor, y: Tensor) -> Kernel:
    """Shards a problem that is large enough, when there are several ranks."""
    ranks = dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1
    large = x.shape[0] * x.shape[1] * y.shape[1] >= SMALLEST_SHARDED and x.shape[1] >= ranks
    return ShardedKernel(x, y) if ranks > 1 and large else kernel_for(x, y)
