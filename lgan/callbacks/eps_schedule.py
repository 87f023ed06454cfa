"""A falling eps for a transport objective."""

from typing import Any

from lightning.pytorch import Callback, Trainer

from lgan.errors import InputError


class EpsSchedule(Callback):
    """Starts eps at `start` and multiplies it by `factor` every `every` updates of the generator.

    It never falls below `floor`.
    """

    def __init__(
        self, start: float = 2.0, factor: float = 0.9, every: int = 50, floor: float = 1e-3
    ) -> None:
        if not (0 < floor <= start < float("inf") and 0 < factor <= 1 and every >= 1):
            raise InputError(
                "An eps schedule needs 0 < floor <= start, 0 < factor <= 1 and every >= 1, but got "
                f"start={start}, factor={factor}, every={every}, floor={floor}."
            )
        self.start, self.factor, self.every, self.floor = start, factor, every, floor

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if getattr(getattr(pl_module, "objective", None), "eps", None) is None:
            raise InputError("EpsSchedule needs a module whose objective has an eps.")

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        plan, step = pl_module.recipe.particles, trainer.global_step
        updates = plan.generator_steps(step) if plan else step
        pl_module.objective.eps = max(
            self.floor, self.start * self.factor ** (updates // self.every)
        )
