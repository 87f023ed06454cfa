"""The callback that takes a module through its schedule."""

from contextlib import ExitStack
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from lgan.data.batches import Batches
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
        if (step := trainer.global_step) == progress.step:
            if not (module.automatic_optimization or progress.went_backward):
                raise InputError(
                    f"{type(module).__name__} has two players, so its training_step must call "
                    "manual_backward, and step self.optimizers(). To change only a loss, pass an "
                    "objective: see docs/methods.md."
                )
            progress.accumulated += 1
            return
        loss = outputs.get("loss") if isinstance(outputs, dict) else None
        if loss is not None and trainer.accumulate_grad_batches > 1:
            loss = loss * trainer.accumulate_grad_batches
        name = schedule.phase.name
        label = "loss" if schedule.task is module else name
        if loss is not None:
            trainer.callback_metrics[f"train/{label}"] = loss  # self.log would slow every step.
        if module.is_logging:
            for key, value in ((label, loss), ("eps", getattr(module.objective, "eps", None))):
                if value is not None:
                    module.record(key, value)
        schedule.scored = self._is_own(loss, module)
        score = schedule.advance(progress.step, step)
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
        differs = abs(float(loss) - own) > 1e-6 * abs(own)
        if module.ranks.count > 1:
            return not module.ranks.all_reduce(torch.tensor(int(differs), device=loss.device))
        return not differs

    def _log(self, trainer: Trainer, module: Any) -> None:
        """Straight to the loggers, as Lightning would repeat a finished phase's last values."""
        metrics, module.progress.metrics = module.progress.metrics, {}
        if metrics:
            trainer.callback_metrics.update({k: torch.tensor(v) for k, v in metrics.items()})
            for logger in trainer.loggers:
                logger.log_metrics(metrics, trainer.global_step)
