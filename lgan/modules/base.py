"""What all modules share: stepping, logging and testing."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lgan.data import Rows
from lgan.errors import InputError
from lgan.memory import keep_freed_memory
from lgan.metrics.held_out import evaluate_model
from lgan.modules.descent import Descent
from lgan.modules.saving import SavedModule
from lgan.modules.stages import Course, Stage
from lgan.modules.trainer_options import check_networks, check_trainer, step_budget


class BaseGAN(SavedModule):
    """The base of every lgan module. The networks are built in `setup`, to suit the data.

    A batch and its noise are functions of (seed, step) alone. They are drawn for the global batch,
    and each rank works on its share.

    Attributes:
        model: The `Model` in training. After `fit` it has the weights that held-out rows chose.
        x_shape, y_shape, latent_dim: Of one encoded row. They are set before any `build_` hook.
    """

    _mixed = False

    def plan_stages(self) -> list[Stage]:
        raise NotImplementedError

    # Starting and ending

    @property
    def trainer(self) -> Trainer:
        return super().trainer

    @trainer.setter
    def trainer(self, trainer: Trainer | None) -> None:
        # Held-out rows end training. After this point, Lightning would put 1,000 in place of None.
        if trainer is not None and trainer.max_epochs is None:
            trainer.fit_loop.max_epochs = -1
        self._trainer = trainer

    def setup(self, stage: str) -> None:
        check_trainer(self.trainer, stage)
        super().setup(stage)

    def on_fit_start(self) -> None:
        check_networks(self.trainer, self, self.model.latent.temperature.dtype)

    def on_train_start(self) -> None:
        self.train()
        keep_freed_memory()
        self.descent = Descent(self.ranks)
        budget = step_budget(self.trainer)
        self.course = Course(self.plan_stages(), budget, self.hparams.settle, self.evaluate)
        if self.global_step > 0:
            if self._saved_course is None:
                raise InputError(
                    "This Trainer has already taken steps with another module. Use a new Trainer."
                )
            self.course.load_state_dict(self._saved_course, self.global_step)
        else:
            self._set_aside = None
        self._under_way = True
        self.trainer.should_stop = self.course.finished
        self.data.choose_rows = lambda step: self.course.stage.rows(step)

    def on_train_epoch_end(self) -> None:
        if self.trainer.should_stop:  # Callbacks see the model before `on_train_end` runs here.
            self.stop_early()

    def on_train_end(self) -> None:
        self.stop_early()
        self._saved_course, self._under_way = self.course.state_dict(), False

    # Stepping

    def training_step(self, batch: Rows, batch_idx: int) -> None:
        if self._set_aside is not None:  # Training goes on after a stop.
            self.load_state_dict(self._set_aside)
            self._set_aside = None
        step, self._metrics = self.global_step, {}
        self._mixed = torch.is_autocast_enabled(self.device.type)
        exact = torch.autocast(self.device.type, enabled=False) if self._mixed else nullcontext()
        with exact, self.seeded(f"rank {self.ranks.rank}", step):
            stage = self.course.stage
            stage.train(batch)
            self._count_step()
            self.model.latent.confine()
            if (score := self.course.advance(step + 1)) is not None:
                self._metrics[f"val/{stage.name}"] = score
        if self._metrics:
            self.log_dict(self._metrics, logger=False, batch_size=1)
            for logger in self.loggers:
                logger.log_metrics(self._metrics, step + 1)
        if self.course.finished:
            self.trainer.should_stop = True

    # Lightning inspects it before every step.
    training_step.__signature__ = inspect.signature(training_step)  # type: ignore[attr-defined]

    def _count_step(self) -> None:
        """One training step is one `global_step`, however many optimisers it moved."""
        progress = self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        progress.increment_ready()
        progress.increment_completed()

    def mixed_precision(self) -> Any:
        """Autocast, if the trainer asks for it. It is for networks, and off everywhere else."""
        if not self._mixed:
            return nullcontext()
        # Cached casts would outlive the updates within a step.
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    def generate(self, z: Tensor, y: Tensor | None = None) -> Tensor:
        with self.mixed_precision():
            return self.model.generate(z, y)

    def descend(self, loss: Tensor, *names: str, clip: float | None = None) -> None:
        """Update the named parts. The loss summed over all ranks' rows is what is minimised."""
        names = tuple(name for name in names if name in self._optimizers)
        optimizers = [self._optimizers[name] for name in names]
        if not self.descent.set_gradients(loss, optimizers, clip):
            return
        rate = self.course.run.rate(self.global_step)
        for name, optimizer in zip(names, optimizers, strict=True):
            optimizer.param_groups[0]["lr"] = self._rates[name] * rate
            for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
                callback.on_before_optimizer_step(self.trainer, self, optimizer)
            self.on_before_optimizer_step(optimizer)
            optimizer.step()

    def moving(self) -> tuple[str, ...]:
        """The parts of the model that this step updates."""
        return self.particle_plan.moving(self.global_step) if self.particle_plan else ("generator",)

    @property
    def is_logging(self) -> bool:
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        return every > 0 and (self.global_step + 1) % every == 0

    def record(self, name: str, share: Tensor | float) -> None:
        """Log the sum of all ranks' `share`, on the steps that the trainer logs."""
        if self.is_logging:
            share = torch.as_tensor(share, device=self.device)
            self._metrics[f"train/{name}"] = float(self.ranks.total(share))

    # Scoring and sampling

    def evaluate(self, scores: Callable[[], Tensor]) -> Tensor:
        """Held-out scores, as rank 0 finds them, so that all ranks decide alike."""
        training = self.training
        try:
            with torch.no_grad():
                self.eval()
                result = scores()
        finally:
            self.train(training)
        return self.ranks.first(result).cpu()

    def on_test_start(self) -> None:
        if not self.facts:
            raise InputError("This module is not trained. Fit it, or give the test a ckpt_path.")

    def test_step(self, batch: Rows, batch_idx: int) -> None:
        # Every rank evaluates all the rows with the same draws, so no row counts twice.
        with torch.autocast(self.device.type, enabled=False), self.chosen_weights() as model:
            results = evaluate_model(model, self.data, self.hparams.seed)
        self.log_dict(
            {f"test/{k}": v for k, v in results.items()},
            batch_size=1,
            sync_dist=True,
            reduce_fx="max",
        )

    def sample(self, n: int, given: Any = None, seed: int | None = None) -> Any:
        """Samples in the user's units: see `Model.sample`."""
        with self.chosen_weights() as model:
            return model.sample(n, given, seed)
