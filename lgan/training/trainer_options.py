"""What lgan's modules make of a Trainer's options. Each one applies, or is refused."""

import math
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from torch import nn

from lgan.errors import InputError

PRECISIONS = ("32-true", "64-true", "bf16-mixed")
BATCH_NORMS = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d
_LENGTH = "Held-out rows end training. For a fixed length, set max_steps."


def check_trainer(trainer: Any, stage: str) -> None:
    """Refuse what would be ignored, or would give wrong results."""
    if trainer.precision not in PRECISIONS:
        raise InputError(
            f"Precision {trainer.precision} can't give right transport plans or gradient norms. "
            f"Use one of {', '.join(PRECISIONS)}."
        )
    strategy = trainer.strategy
    if isinstance(strategy, DeepSpeedStrategy) or not isinstance(
        strategy, SingleDeviceStrategy | DDPStrategy
    ):
        raise InputError(
            f"{type(strategy).__name__} doesn't apply: every rank needs all the weights. "
            "Leave the strategy out, and set devices."
        )
    if stage != "fit":
        return
    averaging = StochasticWeightAveraging | WeightAveraging
    refusals = (
        ("min_steps", trainer.min_steps, _LENGTH),
        ("min_epochs", trainer.min_epochs, _LENGTH),
        ("limit_train_batches=0", trainer.limit_train_batches == 0, "Nothing would train."),
        (
            "A weight-averaging callback",
            any(isinstance(callback, averaging) for callback in trainer.callbacks),
            "The modules average their weights: see their settle option.",
        ),
    )
    for name, is_set, fix in refusals:
        if is_set:
            raise InputError(f"{name} doesn't apply to lgan's modules. {fix}")


def check_networks(trainer: Trainer, networks: nn.Module, dtype: torch.dtype) -> None:
    """Refuse networks that this trainer would train wrongly."""
    if dtype == torch.float64 and trainer.precision != "64-true":
        raise InputError('These weights were trained in float64. Go on with precision="64-true".')
    if trainer.world_size > 1 and any(isinstance(m, BATCH_NORMS) for m in networks.modules()):
        raise InputError(
            "Batch normalisation would see only one rank's rows. Use GroupNorm or LayerNorm, or "
            "on GPUs set sync_batchnorm=True."
        )


def step_budget(trainer: Trainer) -> int | None:
    """The step at which the trainer's limits end training, if that can be known."""
    limits, batches = [trainer.max_steps], trainer.num_training_batches
    if math.isfinite(batches):
        steps = math.ceil(batches / trainer.accumulate_grad_batches)
        limits.append((trainer.max_epochs or -1) * steps)
    return min((limit for limit in limits if limit > 0), default=None)
