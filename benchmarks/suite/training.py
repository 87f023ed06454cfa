"""A training step through each interface, beside a bare loop."""

import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from common import timed
from lightning.pytorch import Callback, Trainer

from lgan.cli import main
from suite.loops import Copies, Step, loop_for
from suite.measuring import Row, peak_memory
from suite.tasks import Config, built, config_of, fit, particles_of, run_folder

TURN = 5


class Race(Callback):
    """Gives the bare loop a turn after every few steps, with both clocks on the same weights.

    A step lasts from one batch's start to the next, so it holds all that Lightning, the other
    callbacks and the loggers do.
    """

    latest: "Race"

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        Race.latest, self._copies = self, Copies(module)
        self._loops: dict[str, Step] = {}
        self._own: dict[str, list[float]] = defaultdict(list)
        self._bare: dict[str, list[float]] = defaultdict(list)
        self._stage, self._began, self.interruptions = "", 0.0, 0.0

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        now, stage = time.perf_counter(), module.course.stage.name
        if stage == self._stage:
            self._own[stage].append(now - self._began)
        else:
            self._loops[stage] = loop_for(module, self._copies)
        if len(self._own[stage]) % TURN == 0:
            self._copies.catch_up()
            steps = min(TURN, module.course.run.length)
            self._bare[stage] += [timed(self._loops[stage])[1] for _ in range(steps)]
        self._stage, self._began = stage, time.perf_counter()
        self.interruptions += self._began - now

    def figures(self) -> Row:
        """Each stage's median step, averaged with the stages' numbers of steps."""
        counts = [len(times) for times in self._own.values()]
        own, bare = (
            1e3 * float(np.average([np.median(times) for times in side.values()], weights=counts))
            for side in (self._own, self._bare)
        )
        return {"step, ms": own, "bare, ms": bare, "ratio": own / bare}


def _through_trainer(config: Config, folder: Path) -> None:
    """With all its defaults: a progress bar, a logger and a checkpoint every 100 steps."""
    callbacks = [*particles_of(config), Race()]
    trainer = Trainer(
        accelerator="cpu", callbacks=callbacks, default_root_dir=folder.parent, **config["trainer"]
    )
    trainer.fit(built(config["model"]), built(config["data"]))


def _through_fit(config: Config, folder: Path) -> None:
    fit(config, accelerator="cpu", callbacks=[Race()])


def _through_command(config: Config, folder: Path) -> None:
    config["trainer"] |= {"accelerator": "cpu", "callbacks": [{"class_path": f"{__name__}.Race"}]}
    (path := folder.with_suffix(".yaml")).write_text(yaml.safe_dump(config))
    if main(["fit", "--config", str(path), "--run_dir", str(folder)]):
        raise RuntimeError(f"lgan fit failed on {path.stem}.")


INTERFACES = {"Trainer": _through_trainer, "fit": _through_fit, "CLI": _through_command}


def measure(root: Path, task: str, scale: int, interface: str) -> Row:
    config, folder = config_of(task, scale, root), run_folder(root, task, scale)
    _, seconds = timed(lambda: INTERFACES[interface](config, folder))
    race = Race.latest
    return race.figures() | {"whole run, s": seconds - race.interruptions} | peak_memory()
