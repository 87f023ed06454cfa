"""A short fit through each interface."""

import time
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import yaml
from common import timed
from lightning.pytorch import Callback, Trainer

from lgan.cli import main
from suite.measuring import Row, peak_memory
from suite.tasks import Config, built, config_of, fit, particles_of, run_folder


class Clock(Callback):
    """A step lasts from one batch's start to the next, so it holds all that Lightning does."""

    readings: ClassVar[list[float]] = []

    def on_train_batch_start(self, *_: Any) -> None:
        self.readings.append(time.perf_counter())


def _through_trainer(config: Config, folder: Path) -> None:
    """With all its defaults: a progress bar, a logger and a checkpoint every 100 steps."""
    callbacks = [*particles_of(config), Clock()]
    trainer = Trainer(
        accelerator="cpu", callbacks=callbacks, default_root_dir=folder.parent, **config["trainer"]
    )
    trainer.fit(built(config["model"]), built(config["data"]))


def _through_fit(config: Config, folder: Path) -> None:
    fit(config, accelerator="cpu", callbacks=[Clock()])


def _through_command(config: Config, folder: Path) -> None:
    config["trainer"] |= {"accelerator": "cpu", "callbacks": [{"class_path": f"{__name__}.Clock"}]}
    (path := folder.with_suffix(".yaml")).write_text(yaml.safe_dump(config))
    if main(["fit", "--config", str(path), "--run_dir", str(folder)]):
        raise RuntimeError(f"lgan fit failed on {path.stem}.")


INTERFACES = {"Trainer": _through_trainer, "fit": _through_fit, "CLI": _through_command}


def measure(root: Path, task: str, scale: int, interface: str) -> Row:
    config, folder = config_of(task, scale, root), run_folder(root, task, scale)
    _, seconds = timed(lambda: INTERFACES[interface](config, folder))
    step = 1e3 * float(np.median(np.diff(Clock.readings)))
    return {"step, ms": step, "whole run, s": seconds} | peak_memory()
