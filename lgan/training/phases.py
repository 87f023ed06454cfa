"""The callback that takes a module through its schedule."""

from contextlib import ExitStack
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from lgan.data.base import Batches
from lgan.errors import InputError
from lgan.training.schedule import Schedule
from lgan.training.trainer_options import step_budget


class Phases(Callback):
    """Draws each phase's rows, sets the learning rates, and validates the chosen weights."""

    def __init__(self) -> None:
        self._validating = ExitStack()

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        module, phases = pl_module, pl_module.recipe.phases
        evaluate = module.evaluate if module.source.split.held_out else None
        tasks = [module.task(phase) for phase in phases]
        schedule = Schedule(phases, tasks, step_budget(trainer), module.hparams.settle, evaluate)
        if trainer.global_step > 0:
            if module.progress.saved_schedule is None:
                raise InputError(
                    "This Trainer has already taken steps with another module. Use a new Trainer."
                )
            schedule.load_state_dict(module.progress.saved_schedule, trainer.global_step)
        module.progress.begin(schedule)
        trainer.should_stop = schedule.finished
        self.on_train_epoch_start(trainer, module)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        if isinstance(loader := trainer.train_dataloader, Batches):
            loader.make_batch = pl_module.next_batch

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        pl_module.progress.go_on(pl_module)
        pl_module.progress.own_loss, pl_module.progress.step = None, trainer.global_step
        if trainer.lr_scheduler_configs:
            return
        factor = pl_module.schedule.rate(trainer.global_step)
        for optimizer in trainer.optimizers:
            for group in optimizer.param_groups:
                if "factor" in group:  # As a ratio, so that a rate set from outside holds.
                    group["lr"], group["factor"] = group["lr"] * factor / group["factor"], factor

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        module, progress, schedule = pl_module, pl_module.progress, pl_module.schedule
        if trainer.global_step == progress.step:
            progress.accumulated += 1
            return
        loss = outputs.get("loss") if isinstance(outputs, dict) else None
        if loss is not None and module.automatic_optimization:
            loss = loss * trainer.accumulate_grad_batches
        name = schedule.phase.name
        if loss is not None and module.is_logging:
            module.record(name if module.pretraining else "loss", loss)
        if module.is_logging and (eps := getattr(module.objective, "eps", None)):
            module.record("eps", eps)
        schedule.scored = self._is_own(loss, module)
        with module.seeded("check"):
            score = schedule.advance(progress.step, trainer.global_step)
        if score is not None:
            progress.metrics[f"val/{name}"] = score
        self._log(trainer, module)
        progress.accumulated = 0
        if schedule.finished:
            trainer.should_stop = True

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.stop_early()
        pl_module.progress.end()

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        """Validation scores the model that a checkpoint of this moment would give."""
        if trainer.should_stop:
            pl_module.stop_early()
        self._validating.enter_context(pl_module.chosen_weights())
        if isinstance(loader := trainer.val_dataloaders, Batches):
            has_rows = pl_module.source.split.held_out > 0
            if not has_rows and trainer.state.fn == "validate":
                raise InputError("No rows are held out to validate on: see validation_fraction.")
            loader.make_batch = pl_module.held_out_rows if has_rows else None

    def on_validation_epoch_end(self, *_: Any) -> None:
        self._validating.close()

    def on_exception(self, *_: Any) -> None:
        self._validating.close()

    def _is_own(self, loss: torch.Tensor | None, module: Any) -> bool:
        """Whether the step's loss was that of lgan's own training_step, on every rank."""
        own = module.progress.own_loss
        if own is None or loss is None:
            return False
        differs = (loss - own).abs() > 1e-6 * own.abs()
        return not (module.ranks.all_reduce(differs.int()) if module.ranks.count > 1 else differs)

    def _log(self, trainer: Trainer, module: Any) -> None:
        """Straight to the loggers, as Lightning would repeat a finished phase's last values."""
        metrics, module.progress.metrics = module.progress.metrics, {}
        if metrics:
            module.log_dict(metrics, logger=False, batch_size=1)
            for logger in trainer.loggers:
                logger.log_metrics(metrics, trainer.global_step)
