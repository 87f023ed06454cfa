"""`lgan.fit`: from data to a trained model in one call."""

from os import PathLike
from typing import Any

from lightning.pytorch import Trainer

from lgan.data import ArrayDataModule, DataModule, FileDataModule
from lgan.model import Model
from lgan.runs.trainers import TRAINER_DEFAULTS, default_module, quiet_lightning, with_callbacks


def fit(
    x: Any,
    given: Any = None,
    *,
    target: Any = None,
    model: Any = None,
    seed: int = 0,
    particles: Any = None,
    kinds: dict[str, str] | None = None,
    bounds: Any = None,
    test_fraction: float | None = None,
    **trainer_options: Any,
) -> Model:
    """Train a model of x, or of x given a condition."""
    common: Any = {"kinds": kinds, "bounds": bounds, "test_fraction": test_fraction or 0.0}
    if isinstance(x, DataModule):
        data = x
    elif isinstance(x, str | PathLike):
        data = FileDataModule(str(x), target, seed=seed, **common)
    else:
        data = ArrayDataModule(x, given, target, seed=seed, **common)
    data.setup()
    model = model or default_module(data.y_encoding is not None)
    module = model(seed=seed) if isinstance(model, type) else model
    with quiet_lightning():
        trainer = Trainer(**with_callbacks(TRAINER_DEFAULTS | trainer_options, module, particles))
        trainer.fit(module, datamodule=data)
    return module.model.cpu().eval()
