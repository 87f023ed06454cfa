"""The defaults that turn a stock Trainer into lgan's."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ProgressBar

from lgan.callbacks import ParticleLatent
from lgan.callbacks.progress import Progress
from lgan.errors import InputError
from lgan.modules import BaseGAN, KernelScoreGAN, SinkhornGAN

TRAINER_DEFAULTS: dict[str, Any] = {
    "devices": 1,
    "max_epochs": -1,  # The modules end training themselves.
    "logger": False,
    "enable_checkpointing": False,
    "enable_model_summary": False,
}
_NOISY_LOGGERS = ("lightning.pytorch", "lightning.fabric")
_NOISY_WARNINGS = (r".*LeafSpec", r"GPU available but not used", r".*module\(s\) in eval mode")


def default_module(conditional: bool) -> type[BaseGAN]:
    return KernelScoreGAN if conditional else SinkhornGAN


def with_callbacks(
    options: dict[str, Any], module: BaseGAN, particles: ParticleLatent | bool | None
) -> dict[str, Any]:
    """Trainer options with the particles and the progress bar among their callbacks."""
    given = options.get("callbacks") or []
    callbacks = [given] if isinstance(given, Callback) else list(given)
    if any(isinstance(callback, ParticleLatent) for callback in callbacks):
        if particles not in (None, True):
            raise InputError("callbacks holds a ParticleLatent already, so leave particles out.")
    elif isinstance(particles, ParticleLatent):
        callbacks.append(particles)
    elif particles or (particles is None and module.wants_particles):
        callbacks.append(ParticleLatent())
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if not has_bar and options.get("enable_progress_bar") is not False:
        callbacks.append(Progress())
    return {**options, "callbacks": callbacks}


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Keep Lightning's tips and status lines out of the output. Its real warnings still show."""
    levels = {log: log.level for log in map(logging.getLogger, _NOISY_LOGGERS)}
    with warnings.catch_warnings():
        for message in _NOISY_WARNINGS:
            warnings.filterwarnings("ignore", message)
        try:
            for log in levels:
                log.setLevel(logging.WARNING)
            yield
        finally:
            for log, level in levels.items():
                log.setLevel(level)
