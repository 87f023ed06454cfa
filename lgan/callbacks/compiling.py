"""Runs the networks of a training step through torch.compile, as CUDA graphs on a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import nn

from lgan.errors import InputError
from lgan.latents import ConditionalParticles
from lgan.model import Model
from lgan.modules import ConditionalGAN
from lgan.objectives import ConditionalWasserstein
from lgan.operators import InverseProblem
from lgan.operators.callables import LinearCallable

COMPILED: dict[type, tuple[str, ...]] = {
    Model: ("generate",),
    ConditionalGAN: ("row_scores",),
    ConditionalWasserstein: ("gap", "gradients"),
    ConditionalParticles: ("components",),
}


class Compile(Callback):
    """Compiles the generator, the critic and its gradients, the kernel score and the particles.

    Only updates use the compiled code, as only their shapes are fixed. Held-out scores, sampling
    and everything that is saved are as they would be without this callback.

    Args:
        backend: That of torch.compile. "inductor" runs in its "reduce-overhead" mode.
    """

    def __init__(self, backend: str = "inductor") -> None:
        if backend not in torch.compiler.list_backends(exclude_tags=()):
            raise InputError(f'torch.compile has no backend {backend!r}. Try "inductor".')
        self.backend = backend
        self._replaced: list[tuple[nn.Module, str]] = []

    def on_train_start(self, trainer: Trainer, pl_module: nn.Module) -> None:
        for part in pl_module.modules():
            if isinstance(part, InverseProblem) and isinstance(part.linear, LinearCallable):
                raise InputError(
                    "A linear operator of your own is inverted by autograd, which can't be "
                    "compiled. Leave Compile out, or use an operator from lgan.operators."
                )
            for kind, names in COMPILED.items():
                for name in names if isinstance(part, kind) else ():
                    vars(part)[name] = self._compiled_in_training(part, getattr(part, name))
                    self._replaced.append((part, name))

    def on_train_batch_start(self, *_: Any) -> None:
        # Left to guess where a step begins, a CUDA graph would overwrite the samples that a critic
        # is about to judge, since they have no backward pass pending.
        torch.compiler.cudagraph_mark_step_begin()

    def on_train_end(self, *_: Any) -> None:
        while self._replaced:
            part, name = self._replaced.pop()
            del vars(part)[name]

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    def _compiled_in_training(self, owner: nn.Module, method: Any) -> Callable[..., Any]:
        mode = "reduce-overhead" if self.backend == "inductor" else None
        compiled = torch.compile(method, backend=self.backend, mode=mode, dynamic=False)
        return lambda *arguments: (compiled if owner.training else method)(*arguments)
