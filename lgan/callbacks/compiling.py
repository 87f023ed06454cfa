"""Runs the networks of a training step through torch.compile, as CUDA graphs on a GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lgan.callbacks.guard import required
from lgan.data import Rows
from lgan.errors import InputError
from lgan.latents import ConditionalParticles
from lgan.modules import BaseGAN
from lgan.objectives.penalties import CompiledCritic
from lgan.operators import InverseProblem
from lgan.operators.callables import LinearCallable


class Compile(Callback):
    """Compiles the generator, the critic with its slopes, the kernel score and the particles' nets.

    Only updates use the compiled code, as only their shapes are fixed. Held-out scores, sampling
    and everything that is saved are as they would be without this callback.

    Args:
        backend: That of torch.compile. "inductor" runs in its "reduce-overhead" mode.
    """

    def __init__(self, backend: str = "inductor") -> None:
        if backend not in torch.compiler.list_backends(exclude_tags=()):
            raise InputError(f'torch.compile has no backend {backend!r}. Try "inductor".')
        self.backend = backend

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        required(BaseGAN, pl_module, self)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        problems = (part for part in pl_module.modules() if isinstance(part, InverseProblem))
        if any(isinstance(problem.linear, LinearCallable) for problem in problems):
            raise InputError(
                "A linear operator of your own is inverted by autograd, which can't be compiled. "
                "Leave Compile out, or use an operator from lgan.operators."
            )

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        # Stages last for one fit, so wrapping them leaves nothing to undo.
        stage = pl_module.course.stage
        if not isinstance(stage.train, _CompiledStep):
            stage.train = _CompiledStep(stage.train, pl_module, self.backend)


class _CompiledStep:
    """A stage's step, during which compiled methods stand in for the plain ones."""

    def __init__(self, train: Callable[[Rows], None], module: BaseGAN, backend: str) -> None:
        mode = "reduce-overhead" if backend == "inductor" else None
        compiler = partial(torch.compile, backend=backend, mode=mode, dynamic=False)
        particles = [part for part in module.modules() if isinstance(part, ConditionalParticles)]
        methods: list[tuple[object, str, Callable[[Any], Any]]] = [
            (module, "generate", compiler),
            (module, "row_scores", compiler),
            (module, "criticise", partial(CompiledCritic, compiler=compiler)),
            *((part, "components", compiler) for part in particles),
        ]
        self._train = train
        self._stand_ins = [
            (owner, name, wrap(getattr(owner, name)))
            for owner, name, wrap in methods
            if hasattr(owner, name)
        ]

    def __call__(self, batch: Rows) -> None:
        # Left to guess where a step begins, a CUDA graph would overwrite the samples that a critic
        # is about to judge, since they have no backward pass pending.
        torch.compiler.cudagraph_mark_step_begin()
        for owner, name, compiled in self._stand_ins:
            vars(owner)[name] = compiled
        try:
            self._train(batch)
        finally:
            for owner, name, _ in self._stand_ins:
                del vars(owner)[name]
