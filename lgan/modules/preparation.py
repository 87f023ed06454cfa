"""The callback that gets a module ready for a Trainer, and its optimisers ready for a fit."""

import math
import time
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.utilities import rank_zero_info

from lgan import deadline
from lgan.errors import InputError
from lgan.modules import building, evaluating, optimizing, saving
from lgan.modules.options import without_rows
from lgan.ranks import Ranks
from lgan.recipes import ParticlePlan
from lgan.training.checkpoint_io import use_safe_checkpoint_io
from lgan.training.devices import check_device
from lgan.training.gradients import Gradients
from lgan.training.phases import Phases
from lgan.training.trainer_options import check_networks, check_trainer


def attach_callbacks(trainer: Trainer) -> None:
    """Put lgan's callbacks first, so that the user's see built networks and reduced gradients.

    They are callbacks, and not the module's own hooks, so that a subclass may override any hook.
    """
    check_device(trainer)  # No hook comes before Lightning's first use of CUDA.
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    if not any(isinstance(callback, Preparation) for callback in callbacks):
        callbacks[:0] = [kind() for kind in ATTACHED]


class Preparation(Callback):
    """Builds the networks to suit the data, checks the optimisers, and logs the recipe."""

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if not hasattr(pl_module, "choose_recipe"):  # The Trainer has gone on to another module.
            trainer.callbacks = [c for c in trainer.callbacks if not isinstance(c, ATTACHED)]
            return
        check_trainer(trainer, stage)
        use_safe_checkpoint_io(trainer)
        plans = [callback for callback in trainer.callbacks if isinstance(callback, ParticlePlan)]
        if len(plans) > 1:
            raise InputError("The callbacks hold more than one ParticleLatent. Keep one.")
        pl_module.ranks = Ranks(trainer.global_rank, trainer.world_size)
        pl_module.particles = plans[0] if plans and stage == "fit" else None
        if stage == "fit":
            self._began = deadline.began()
            # Set-up may take half of the time, so that training gets the rest.
            allowed = min((timer.time_remaining() for timer in _timers(trainer)), default=math.inf)
            with deadline.hurrying_at(self._began + allowed / 2):
                building.prepare_fit(pl_module, pl_module.particles)
        else:
            building.use_data(pl_module, evaluating.data_of(trainer))

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        check_networks(trainer, pl_module, pl_module.model.latent.temperature.dtype)
        optimizing.check_optimizers(pl_module)
        self._groups = []
        for optimizer in trainer.optimizers:
            for group in optimizer.param_groups:
                group["first_lr"] = group.get("initial_lr", group["lr"])
                self._groups.append(dict(group))
        rank_zero_info(f"Recipe: {pl_module.recipe}")
        if trainer.enable_autolog_hparams:
            options = {k: v for k, v in pl_module.hparams.items() if not k.startswith("_")}
            for logger in trainer.loggers:
                logger.log_hyperparams(
                    without_rows(options) | {"recipe": pl_module.recipe.to_dict()}
                )

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        """Lightning has restored a checkpoint's rates by now, over any that the user changed."""
        for timer in _timers(trainer):
            if timer.start_time() is None:  # Lightning's clock starts only now.
                spent = timer.time_elapsed() + time.monotonic() - self._began
                timer.load_state_dict({"time_elapsed": {"train": spent}})
        if not pl_module.model.training:  # As `lgan.fit` leaves it.
            pl_module.model.train()
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        for group, new in zip(groups, self._groups, strict=True):
            group.update(new | group)
            if group["first_lr"] != new["first_lr"]:
                group["lr"] *= new["first_lr"] / group["first_lr"]
                group.update({name: new[name] for name in new.keys() & {"first_lr", "initial_lr"}})
        for config in trainer.lr_scheduler_configs:
            if hasattr(scheduler := config.scheduler, "base_lrs"):
                scheduler.base_lrs = [
                    group["first_lr"] for group in scheduler.optimizer.param_groups
                ]

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        saving.save(pl_module, checkpoint)  # A subclass may have overridden the module's hooks.

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        saving.load(pl_module, checkpoint)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.require_model()

    on_test_start = on_predict_start = on_validation_start


def _timers(trainer: Any) -> list[Any]:
    timers = (callback for callback in trainer.callbacks if isinstance(callback, Timer))
    return [timer for timer in timers if timer.time_remaining() is not None]


ATTACHED = (Preparation, Gradients, Phases)
