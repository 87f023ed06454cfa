"""A kernel operator whose rows are shared out among the ranks of torch.distributed."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lgan.transport.kernels import is_sparse, kernel_for
from lgan.transport.protocol import Kernel, KernelFactory, row_masses

# Below this many entries, messages cost more time than the split saves.
SMALLEST_SHARDED = 2**21
# A truncated kernel keeps about one entry in this many.
TRUNCATION = 64
MOST_DIRECT_RANKS, LARGEST_DIRECT = 4, 2**16


class ShardedKernel:
    """Each rank holds its own rows of the matrix, and all hold every vector.

    All ranks must be given the same clouds. They then get the same bits from every product, so
    they take the same steps and stop together.
    """

    def __init__(self, x: Tensor, y: Tensor, local: KernelFactory = kernel_for) -> None:
        rank, ranks, self._count = dist.get_rank(), dist.get_world_size(), x.shape[1]
        self._rows = slice(rank * self._count // ranks, (rank + 1) * self._count // ranks)
        self._local: Any = local(x[:, self._rows], y)

    def absorb(self, offset: Tensor, eps: float) -> Tensor:
        self._shift = self._local.absorb(offset, eps)
        return self._gathered(self._shift)

    def sweep(self, scaling: Tensor, weights: Tensor, power: float) -> tuple[Tensor, Tensor]:
        weights = weights[..., self._rows]
        if hasattr(self._local, "sweep"):
            rows, columns = self._local.sweep(scaling, weights, power)
        else:
            rows = self._local.apply(scaling)
            columns = self._local.transpose(row_masses(weights, self._shift, rows, power) / rows)
        both = summed(torch.cat([self._padded(rows), columns], 2))
        return both[..., : self._count], both[..., self._count :]

    def apply(self, columns: Tensor) -> Tensor:
        return self._gathered(self._local.apply(columns))

    def transpose(self, rows: Tensor) -> Tensor:
        return summed(self._local.transpose(rows[..., self._rows]))

    def round_trip(self, columns: Tensor, row_weights: Tensor) -> Tensor:
        return summed(self._local.round_trip(columns, row_weights[..., self._rows]))

    def gram(self, row_scale: Tensor, basis: Tensor | None) -> Tensor:
        return summed(self._local.gram(row_scale[..., self._rows], basis))

    def _gathered(self, own: Tensor) -> Tensor:
        return summed(self._padded(own))

    def _padded(self, own: Tensor) -> Tensor:
        # A sum of zero-padded parts is exact, and unlike all_gather it allows uneven parts.
        whole = own.new_zeros(*own.shape[:2], self._count)
        whole[..., self._rows] = own
        return whole


class ShardedSparseKernel(ShardedKernel):
    """Each rank truncates its own rows."""

    def __init__(self, x: Tensor, y: Tensor) -> None:
        from lgan.transport.sparse import SparseKernel

        super().__init__(x, y, SparseKernel)

    def focus(self, scaling: Tensor, target: Tensor) -> None:
        self._local.focus(scaling, target)

    def clusters(self, count: int) -> Tensor:
        # How many clusters a rank can afford depends on its rows, so all take the first rank's.
        labels = self._local.clusters(count)
        dist.broadcast(labels, 0)
        return labels

    def cluster_gram(self, row_scale: Tensor, scaling: Tensor, labels: Tensor) -> Tensor:
        return summed(self._local.cluster_gram(row_scale[..., self._rows], scaling, labels))

    def transport_bound(self, imbalance: Tensor) -> Tensor:
        return self._local.transport_bound(imbalance)


def summed(part: Tensor) -> Tensor:
    """The sum of `part` over all ranks, with the same bits on each. It may overwrite `part`."""
    rank, ranks, part = dist.get_rank(), dist.get_world_size(), part.contiguous()
    if not part.is_cpu or ranks > MOST_DIRECT_RANKS or part.numel() > LARGEST_DIRECT:
        dist.all_reduce(part)
        return part
    # gloo's all_reduce takes two rounds and a worker thread, which a short vector can't repay.
    parts = [part if other == rank else torch.empty_like(part) for other in range(ranks)]
    others = [other for other in range(ranks) if other != rank]
    receiving = [dist.irecv(parts[other], other) for other in others]
    for work in receiving + [dist.isend(part, other) for other in others]:
        assert work is not None
        work.wait()
    return sum(parts[1:], parts[0])


def sharded_kernel(x: Tensor, y: Tensor) -> Kernel:
    """Shards a problem that is large enough, when there are several ranks."""
    ranks = dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1
    entries = x.shape[0] * x.shape[1] * y.shape[1] / (TRUNCATION if is_sparse(x, y) else 1)
    if ranks == 1 or entries < SMALLEST_SHARDED or x.shape[1] < ranks:
        return kernel_for(x, y)
    return ShardedSparseKernel(x, y) if is_sparse(x, y) else ShardedKernel(x, y)
