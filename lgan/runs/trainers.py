"""The defaults that turn a stock Trainer into lgan's."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.fabric.plugins.environments import TorchElasticEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar

from lgan.callbacks import ParticleLatent
from lgan.callbacks.progress import Progress
from lgan.data import DataModule, FileDataModule
from lgan.encoding import ImageEncoding
from lgan.errors import InputError
from lgan.imagefiles.archives import is_array_file
from lgan.modules import BaseGAN, ImageGAN, KernelScoreGAN, SinkhornGAN
from lgan.modules.inverse import InverseTask

TRAINER_DEFAULTS: dict[str, Any] = {
    "devices": 1,
    "max_epochs": -1,  # The modules end training themselves.
    "logger": False,
    "enable_model_summary": False,
    "inference_mode": False,
}
_NOISY_LOGGERS = ("lightning.pytorch", "lightning.fabric")
_NOISY_WARNINGS = (r".*LeafSpec", r".*module\(s\) in eval mode")


def default_module(data: DataModule) -> type[BaseGAN]:
    if isinstance(data, FileDataModule) and not is_array_file(data.path):
        # A large table is read only once all options are known to be right.
        return SinkhornGAN if data.target is None else KernelScoreGAN
    data.setup()
    if data.y_encoding is not None and not data.classes:
        return KernelScoreGAN
    return ImageGAN if isinstance(data.x_encoding, ImageEncoding) else SinkhornGAN


def takes_labels(module: BaseGAN) -> bool:
    """Whether the classes that come with images are of any use to this module."""
    return module.conditional is not False and not isinstance(module, InverseTask)


def as_list(value: Any) -> list[Any]:
    """The Trainer takes one callback or logger, or several, or a flag for its default."""
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def has_particles(callbacks: Any) -> bool:
    return any(isinstance(callback, ParticleLatent) for callback in as_list(callbacks))


def choose_particles(
    module: BaseGAN, callbacks: Any, particles: ParticleLatent | bool | None
) -> ParticleLatent | None:
    """The ParticleLatent to add to these callbacks, if any. None leaves it to the module."""
    if has_particles(callbacks):
        if particles not in (None, True):
            raise InputError("The callbacks hold a ParticleLatent already, so leave particles out.")
        return None
    if isinstance(particles, ParticleLatent):
        return particles
    if not (particles is None or isinstance(particles, bool)):
        raise InputError(f"particles must be True, False or a ParticleLatent, not {particles!r}.")
    wanted = module.wants_particles if particles is None else particles
    return ParticleLatent() if wanted else None


def build_trainer(options: dict[str, Any], *more: Callback | None) -> Trainer:
    """A Trainer with lgan's defaults, these options, and more callbacks. It writes nothing yet."""
    options = TRAINER_DEFAULTS | options
    callbacks = [*as_list(options.get("callbacks")), *filter(None, more)]
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if not has_bar and options.get("enable_progress_bar") is not False:
        callbacks.append(Progress())
    if options.get("enable_checkpointing") is None:
        options["enable_checkpointing"] = any(isinstance(c, Checkpoint) for c in callbacks)
    if options.get("accelerator", "auto") == "auto":
        # Lightning would also pick Apple's MPS, which lacks the float64 that encodings use.
        options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if TorchElasticEnvironment.detect() and str(options["devices"]).isdigit():
        # torchrun has settled the count. Told of one device, each process would train alone.
        local, world = (int(os.environ[name]) for name in ("LOCAL_WORLD_SIZE", "WORLD_SIZE"))
        options |= {"devices": local, "num_nodes": world // local}
    for limit in ("max_steps", "max_epochs"):
        if options.get(limit) == 0:
            raise InputError(f"{limit} must be at least 1. Without it, held-out rows decide.")
    options["callbacks"] = callbacks
    try:
        return Trainer(**options)
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise InputError(f"The trainer refused its options: {error}") from error


@contextmanager
def contained_lightning() -> Iterator[None]:
    """Hide Lightning's tips and status lines, and keep the caller's random state.

    Its real warnings still show, and the settings that it refuses become an InputError.
    """
    levels = {log: log.level for log in map(logging.getLogger, _NOISY_LOGGERS)}
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        for message in _NOISY_WARNINGS:
            warnings.filterwarnings("ignore", message)
        try:
            for log in levels:
                log.setLevel(logging.WARNING)
            yield
        except MisconfigurationException as error:
            raise InputError(str(error)) from error
        finally:
            for log, level in levels.items():
                log.setLevel(level)
