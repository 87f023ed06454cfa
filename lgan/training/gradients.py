"""The callback that makes each step repeatable, and its gradient the same on all ranks."""

import math
from contextlib import ExitStack
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grads_with_norm_
from torch.optim import Optimizer

from lgan.errors import TrainingError
from lgan.model.context import BatchContext
from lgan.ranks import Ranks

MOST_SKIPPED = 20


class Gradients(Callback):
    """Seeds a step, all-reduces its gradients, and skips an update that is not finite.

    DDP's own reduction is off. It goes wrong when a step trains only some of the parameters, as
    phases and two players do.
    """

    def __init__(self) -> None:
        self._step = ExitStack()
        self._skipped = 0.0

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._skipped = 0.0

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, *_: Any) -> None:
        self._step.close()
        self._step.enter_context(pl_module.seeded(f"rank {trainer.global_rank}"))
        if isinstance(trainer.model, DistributedDataParallel):
            self._step.enter_context(trainer.model.no_sync())
        pl_module.model.context = pl_module.batch_context(batch)
        self._step.callback(setattr, pl_module.model, "context", BatchContext())

    def on_after_backward(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.progress.went_backward = True
        if pl_module.ranks.count > 1:
            all_reduce_gradients(list(pl_module.parameters()), pl_module.ranks)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: Any, optimizer: Any) -> None:
        is_generators = optimizer is trainer.optimizers[0]
        if is_generators:
            _alternate(pl_module)
        parameters = _with_gradients(optimizer)
        if not math.isfinite(size := _gradient_norm(parameters)):
            self._skip(optimizer)
            return
        # Good updates forgive slowly, or those of a critic would hide a broken generator.
        self._skipped = max(0.0, self._skipped - 0.1)
        clip = pl_module.schedule.phase.clip if trainer.gradient_clip_val is None else None
        if clip and size > clip and is_generators:
            clip_grads_with_norm_(parameters, clip, torch.tensor(size), foreach=True)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        self._step.close()
        pl_module.model.latent.confine()

    def on_train_end(self, *_: Any) -> None:
        self._step.close()

    def on_exception(self, *_: Any) -> None:
        self._step.close()

    def _skip(self, optimizer: Optimizer) -> None:
        optimizer.zero_grad()
        self._skipped += 1
        if self._skipped >= MOST_SKIPPED:
            raise TrainingError(
                f"The gradient was not finite in {MOST_SKIPPED} recent updates, which were all "
                "skipped. Lower the learning rate, or check your own networks and loss."
            )


def _with_gradients(optimizer: Optimizer) -> list[Tensor]:
    return [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]


def _gradient_norm(parameters: list[Tensor]) -> float:
    """As one product. For many small tensors, torch's `get_total_norm` is a twentieth of a step."""
    gradients = [p.grad.flatten() for p in parameters if p.grad is not None]
    flat = torch.cat(gradients or [torch.zeros(1)])
    return math.sqrt(flat.dot(flat))


def _alternate(module: Any) -> None:
    """Block coordinate descent: a step moves the generator or the particles, and not both."""
    plan, step = module.recipe.particles, module.global_step
    if plan is None or plan.alternate is None or module.pretraining:
        return
    moves_generator = plan.generator_steps(step + 1) > plan.generator_steps(step)
    for name, parameter in module.model.named_parameters():
        if name.startswith("latent.") == moves_generator:
            parameter.grad = None


def all_reduce_gradients(parameters: list[Tensor], ranks: Ranks) -> None:
    """Replace each gradient by its mean over the ranks, in one flat message.

    Doing so again after more backward passes is right too, since the earlier part is then equal.
    """
    has_one = parameters[0].new_tensor([p.grad is not None for p in parameters])
    used = [p for p, n in zip(parameters, ranks.all_reduce(has_one).tolist(), strict=True) if n]
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in used]
    flat = ranks.all_reduce(torch.cat([g.flatten() for g in gradients])) / ranks.count
    parts = flat.split([p.numel() for p in used])
    for parameter, gradient, part in zip(used, gradients, parts, strict=True):
        parameter.grad = gradient.copy_(part.view_as(gradient))
