"""The defaults that turn a stock Trainer into lgan's."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
from lightning.fabric.plugins.environments import TorchElasticEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.utilities import rank_zero_warn

from lgan.callbacks.progress import Progress
from lgan.errors import InputError
from lgan.training.devices import USE_CPU, cuda_fault

TRAINER_DEFAULTS: dict[str, Any] = {
    "devices": 1,
    "max_epochs": -1,  # The modules end training themselves.
    "logger": False,
    "enable_model_summary": False,
    "inference_mode": False,
    "num_sanity_val_steps": 0,
}
_NOISY_LOGGERS = ("lightning.pytorch", "lightning.fabric")
_NOISY_WARNINGS = (
    r".*LeafSpec",
    r".*module\(s\) in eval mode",
    r".*but have no `val_dataloader`",
    r"GPU available but not used",  # It is one that can't train, or the user chose the CPU.
)


def as_list(value: Any) -> list[Any]:
    """The Trainer takes one callback or logger, or several, or a flag for its default."""
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def build_trainer(options: dict[str, Any], *more: Callback | None) -> Trainer:
    """A Trainer with lgan's defaults, these options, and more callbacks. It writes nothing yet."""
    options = TRAINER_DEFAULTS | options
    callbacks = [*as_list(options.get("callbacks")), *filter(None, more)]
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if not has_bar and options.get("enable_progress_bar") is not False:
        callbacks.append(Progress())
    if options.get("enable_checkpointing") is None:
        options["enable_checkpointing"] = any(isinstance(c, Checkpoint) for c in callbacks)
    options |= _hardware(options)
    if TorchElasticEnvironment.detect() and str(options["devices"]).isdigit():
        # torchrun has settled the count. Told of one device, each process would train alone.
        local, world = (int(os.environ[name]) for name in ("LOCAL_WORLD_SIZE", "WORLD_SIZE"))
        options |= {"devices": local, "num_nodes": world // local}
    for limit in ("max_steps", "max_epochs"):
        if options.get(limit) == 0:
            raise InputError(f"{limit} must be at least 1. Without it, held-out rows decide.")
    options["max_time"] = _duration(options.get("max_time"))
    options["callbacks"] = callbacks
    try:
        return Trainer(**options)
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise InputError(f"The trainer refused its options: {error}") from error


def _hardware(options: dict[str, Any]) -> dict[str, Any]:
    """CUDA if it works, and else the CPU. Lightning would also pick Apple's MPS."""
    asked, devices = options.get("accelerator", "auto"), str(options["devices"])
    is_notebook = hasattr(sys, "ps1") or bool(sys.flags.interactive)
    has_strategy = options.get("strategy", "auto") not in ("auto", "ddp")
    fault = cuda_fault(keep_forkable=has_strategy or (is_notebook and devices != "1"))
    if fault and asked in ("cuda", "gpu"):
        raise InputError(f"{fault} {USE_CPU}")
    if asked != "auto":
        return {}
    if not fault:
        return {"accelerator": "cuda" if torch.cuda.is_available() else "cpu"}
    rank_zero_warn(f"Running on the CPU. {fault}")
    # Numbers of cards, or -1 for all of them, mean nothing to a CPU.
    return {"accelerator": "cpu"} | ({} if devices.isdigit() else {"devices": 1})


def _duration(max_time: Any) -> Any:
    """Lightning's own forms as they are, and seconds, which it takes only to fail on later."""
    if max_time is None or isinstance(max_time, timedelta | dict) or ":" in str(max_time):
        return max_time
    with suppress(ValueError, OverflowError):
        if (seconds := float(str(max_time))) >= 0:
            return timedelta(seconds=seconds)
    raise InputError(f'max_time must be seconds or "DD:HH:MM:SS", but got {max_time!r}.')


@contextmanager
def contained_lightning() -> Iterator[None]:
    """Hide Lightning's tips and status lines, and keep the caller's random state.

    Its real warnings still show, and the settings that it refuses become an InputError.
    """
    levels = {log: log.level for log in map(logging.getLogger, _NOISY_LOGGERS)}
    on_interrupt = signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        for message in _NOISY_WARNINGS:
            warnings.filterwarnings("ignore", message)
        try:
            for log in levels:
                log.setLevel(logging.WARNING)
            yield
        except MisconfigurationException as error:
            raise InputError(str(error)) from error
        except SystemExit as stop:
            if not isinstance(stop.__context__, KeyboardInterrupt):
                raise
            # Lightning turns Ctrl-C into the status 1, and leaves the process deaf to another.
            signal.signal(signal.SIGINT, on_interrupt)
            raise stop.__context__ from None
        finally:
            for log, level in levels.items():
                log.setLevel(level)
