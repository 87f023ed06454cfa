"""Kills training at random moments, resumes it, and compares its end with an unbroken run's.

It saves at every step, so that many kills fall inside a save.
"""

import logging
import multiprocessing
import random
import signal
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from common import Results, parser
from lightning.pytorch import Callback, Trainer

from lgan.callbacks import Checkpoints, ParticleLatent
from lgan.data import ArrayDataModule
from lgan.errors import InputError
from lgan.model import load
from lgan.model.storage import read_file
from lgan.modules import ConditionalWGAN, KernelScoreGAN, SinkhornGAN
from lgan.runs.lock import lock_run

STEPS = 250
LONGEST_LIFE = 0.3
CONTEXT = multiprocessing.get_context("fork")


class Announce(Callback):
    def __init__(self, started: Any) -> None:
        self.started = started

    def on_train_batch_end(self, *_: Any) -> None:
        self.started.release()


def train(kind: Any, folder: Path, started: Any, every_steps: int | None) -> None:
    rows = torch.randn(500, 3, generator=torch.Generator().manual_seed(0)).cumsum(1)
    data = ArrayDataModule(rows[:, :2], rows[:, 2:].sin() if kind.conditional else None)
    module, last = kind(), folder / "last.ckpt"
    callbacks = [Announce(started), Checkpoints(folder, every_steps=every_steps)]
    callbacks += [ParticleLatent()] * kind.wants_particles
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    with lock_run(folder):
        trainer = Trainer(accelerator="cpu", max_steps=STEPS, callbacks=callbacks, **quiet)
        trainer.fit(module, data, ckpt_path=last if last.exists() else None)


def run(kind: Any, folder: Path, life: float | None = None) -> None:
    """Train to the end, or until a SIGKILL that comes `life` seconds after its first step."""
    started = CONTEXT.Semaphore(0)
    process = CONTEXT.Process(target=train, args=(kind, folder, started, life and 1))
    process.start()
    if life and started.acquire(timeout=120):
        time.sleep(life)
        process.kill()
    process.join()
    if process.exitcode != (-signal.SIGKILL if life else 0):
        raise SystemExit(f"A run of {kind.__name__} ended with {process.exitcode}.")


def opens(path: Path) -> bool:
    try:
        load(path)
    except InputError:
        return False
    return True


def measure(kind: Any, kills: int) -> dict[str, Any]:
    lives, during_save, unloadable = random.Random(0), 0, 0
    with tempfile.TemporaryDirectory() as name:
        broken, unbroken = Path(name, "broken"), Path(name, "unbroken")
        for _ in range(kills):
            run(kind, broken, lives.uniform(0.01, LONGEST_LIFE))
            during_save += any(broken.glob("*.partial"))
            unloadable += sum(not opens(path) for path in broken.glob("*.ckpt"))
        reached = read_file(broken / "last.ckpt")["global_step"]
        for folder in (broken, unbroken):
            run(kind, folder)
        first, second = (read_file(f / "last.ckpt")["state_dict"] for f in (broken, unbroken))
    return {
        "kills": kills,
        "while writing": during_save,
        "unloadable": unloadable,
        "step at last kill": reached,
        "same bits": all(torch.equal(first[key], second[key]) for key in second),
    }


def main() -> None:
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--kills", type=int, default=10, help="for each of the three modules")
    options = arguments.parse_args()
    torch.set_num_threads(1)
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", ".*LeafSpec")
    results = Results("kills", options)
    for kind in (SinkhornGAN, KernelScoreGAN, ConditionalWGAN):
        results.run(lambda kind=kind: measure(kind, options.kills), module=kind.__name__)
    results.print_table()


if __name__ == "__main__":
    main()
