"""Turns each rank's share of a loss into one update, the same on all ranks."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import Optimizer

from lgan.errors import InputError, TrainingError
from lgan.transport.sharded import summed

MOST_SKIPPED = 20


class Ranks:
    """This process's place among those that train together."""

    def __init__(self, rank: int = 0, count: int = 1) -> None:
        self.rank, self.count = rank, count

    def rows(self, total: int) -> slice:
        """This rank's rows of a global batch, which needn't divide evenly."""
        if total < self.count:
            raise InputError(
                f"A batch of {total} is too small for {self.count} processes: raise batch_size."
            )
        return slice(self.rank * total // self.count, (self.rank + 1) * total // self.count)

    def share(self, batch: Tensor) -> Tensor:
        return batch if self.count == 1 else batch[self.rows(len(batch))]

    def total(self, part: Tensor) -> Tensor:
        """The sum of `part` over all ranks, with no gradient."""
        if self.count == 1:
            return part.detach()
        return summed(part.detach().clone())

    def first(self, own: Tensor) -> Tensor:
        """Rank 0's tensor, on every rank."""
        return self.total(own if self.rank == 0 else torch.zeros_like(own))

    def most(self, own: Tensor) -> Tensor:
        """The largest of each entry over all ranks."""
        largest = own.clone()
        if self.count > 1:
            dist.all_reduce(largest, dist.ReduceOp.MAX)
        return largest

    def shared_out(self, loss: Callable[[Tensor, slice], Tensor], x: Tensor, size: int) -> Tensor:
        """The sum of `loss` over runs of `size` rows of x, which the ranks divide between them.

        The runs don't depend on the number of ranks, so neither does the result.
        """
        runs = [slice(start, start + size) for start in range(0, len(x), size)]
        if len(runs) == 1:
            return loss(x, runs[0])
        if self.count == 1:
            return torch.stack([loss(x[run], run) for run in runs]).sum()
        free = x.detach().requires_grad_()
        own = sum((loss(free[run], run) for run in runs[self.rank :: self.count]), 0 * free.sum())
        both = self.total(torch.cat([torch.autograd.grad(own, free)[0].flatten(), own[None]]))
        return both[-1] + (x - x.detach()).flatten() @ both[:-1]

    def spliced(self, own: Tensor, total: int) -> Tensor:
        """The global batch, through which gradients reach this rank's rows alone."""
        if self.count == 1:
            return own
        whole = own.new_zeros(total, *own.shape[1:])
        whole[self.rows(total)] = own.detach()
        whole = summed(whole)
        whole[self.rows(total)] = own
        return whole


class LeanAdamW(torch.optim.AdamW):
    """Fused AdamW, without the sorting of its tensors that takes most of a small step's time."""

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        parameters = [p for p in group["params"] if p.grad is not None]
        states = [self.state[p] for p in parameters]
        if not all(states):  # torch's own step makes the state.
            super().step()
            return
        steps, means, squares = ([s[k] for s in states] for k in ("step", "exp_avg", "exp_avg_sq"))
        with torch.no_grad():
            torch._foreach_add_(steps, 1)
            torch._fused_adamw_(
                parameters,
                [p.grad for p in parameters],
                means,
                squares,
                [],
                steps,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
            )


class Descent:
    """Computes, sums, checks and clips gradients.

    It uses autograd.grad and one flat all-reduce in place of DDP's hooks, which go wrong silently
    when a step trains only some of the parameters or differentiates twice.
    """

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self._skipped = 0.0
        self._buffers: dict[tuple[int, ...], tuple[Tensor, list[Tensor]]] = {}

    def _buffer_for(self, parameters: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """One flat tensor, and its views: a gradient for each parameter, then the loss."""
        key = tuple(map(id, parameters))
        if key not in self._buffers:
            sizes = [p.numel() for p in parameters]
            flat = parameters[0].new_empty(sum(sizes) + 1)
            *parts, last = flat.split([*sizes, 1])
            # A fused optimiser takes a gradient to be laid out in memory as its parameter is.
            views = [
                part.as_strided(p.shape, torch.empty_like(p).stride())
                for part, p in zip(parts, parameters, strict=True)
            ]
            self._buffers[key] = flat, [*views, last[0]]
        return self._buffers[key]

    def set_gradients(
        self, loss: Tensor, optimizers: Sequence[Optimizer], clip: float | None
    ) -> bool:
        """Give the optimisers' parameters the global gradient. False if it is not finite."""
        parameters = [p for o in optimizers for p in o.param_groups[0]["params"] if p.requires_grad]
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        flat, views = self._buffer_for(parameters)
        # The last entry is 0, or NaN if the loss is not finite on some rank.
        torch._foreach_copy_(views, [*gradients, loss.detach().reshape(()) * 0])
        if self.ranks.count > 1:
            flat.copy_(summed(flat))
        norm = float(torch.linalg.vector_norm(flat))
        if not math.isfinite(norm):
            self._skipped += 1
            if self._skipped >= MOST_SKIPPED:
                raise TrainingError(
                    f"The loss or its gradient was not finite in {MOST_SKIPPED} recent updates, "
                    "which were all skipped. Lower the learning rate, or check your own networks."
                )
            return False
        # Good updates forgive slowly, or those of a critic would hide a broken generator.
        self._skipped = max(0.0, self._skipped - 0.1)
        if clip is not None and norm > clip:
            flat *= clip / norm
        for parameter, view in zip(parameters, views, strict=False):
            parameter.grad = view
        return True
