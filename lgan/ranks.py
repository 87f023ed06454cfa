"""Shares the rows of one global batch among the processes that train together.

Every rank computes the same loss, on the whole batch. Only the costly maps inside it are sharded,
and the mean of the ranks' gradients is then the gradient that one process would get.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lgan.transport.sharded import summed


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that train together."""

    rank: int = 0
    count: int = 1

    def rows(self, total: int) -> slice:
        """This rank's rows of a global batch, which needn't divide evenly."""
        return slice(self.rank * total // self.count, (self.rank + 1) * total // self.count)

    def all_reduce(self, own: Tensor) -> Tensor:
        """The sum over all ranks, with no gradient."""
        return own.detach() if self.count == 1 else summed(own.detach().clone())

    def all_reduce_max(self, own: Tensor) -> Tensor:
        largest = own.clone()
        if self.count > 1:
            dist.all_reduce(largest, dist.ReduceOp.MAX)
        return largest

    def all_gather(self, own: Tensor, rows: slice, total: int) -> Tensor:
        """All `total` rows, of which this rank has `rows`. A padded sum allows uneven shares."""
        whole = own.new_zeros(total, *own.shape[1:])
        whole[rows] = own.detach()
        return summed(whole)

    def concatenate(self, own: Tensor) -> Tensor:
        """The ranks' batches, of any lengths, as one."""
        if self.count == 1:
            return own
        length = torch.tensor([len(own)], device=own.device)
        ends = self.all_gather(length, slice(self.rank, self.rank + 1), self.count).cumsum(0)
        end = int(ends[self.rank])
        return self.all_gather(own, slice(end - len(own), end), int(ends[-1]))

    def sharded(self, function: Callable[..., Tensor], first: Tensor, *more: Any) -> Tensor:
        """`function(first, *more)` of a function that works row by row. Each rank does its rows."""
        if self.count == 1 or len(first) < self.count:
            return function(first, *more)
        own = (part if part is None else _Scatter.apply(part, self) for part in (first, *more))
        return _Gather.apply(function(*own), self, len(first))

    def sum_of_parts(self, loss: Callable[[Tensor, slice], Tensor], x: Tensor, size: int) -> Tensor:
        """The sum of `loss` over runs of `size` rows of x, which the ranks divide between them.

        It is for a loss that depends on which rows it gets together, as a batched solve does. The
        runs don't depend on the number of ranks, so neither does the result.
        """
        runs = [slice(start, start + size) for start in range(0, len(x), size)]
        if self.count == 1 or len(runs) == 1:
            return torch.stack([loss(x[run], run) for run in runs]).sum()
        free = x.detach().requires_grad_()
        own = sum((loss(free[run], run) for run in runs[self.rank :: self.count]), 0 * free.sum())
        both = self.all_reduce(torch.cat([torch.autograd.grad(own, free)[0].flatten(), own[None]]))
        return both[-1] + (x - x.detach()).flatten() @ both[:-1]


class _Scatter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, whole: Tensor, ranks: Ranks) -> Tensor:
        ctx.ranks, ctx.total = ranks, len(whole)
        return whole[ranks.rows(len(whole))].clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None]:
        ranks, total = ctx.ranks, ctx.total
        return ranks.all_gather(upstream[0], ranks.rows(total), total) / ranks.count, None


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, ranks: Ranks, total: int) -> Tensor:
        ctx.rows, ctx.count = ranks.rows(total), ranks.count
        return ranks.all_gather(own, ctx.rows, total)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        # The factor turns the mean over ranks into a sum over their rows.
        return upstream[0][ctx.rows] * ctx.count, None, None
