"""Writes the files of the current format, which every later lgan must still open.

Run `python -m tests.model.make_fixtures` when a new FORMAT is released,
and keep the older folders.
"""

import json
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
from lightning.pytorch import Trainer

import lgan
from lgan.callbacks import Checkpoints, ParticleLatent
from lgan.data import ArrayDataModule
from lgan.model.storage import FORMAT
from lgan.modules import ConditionalWGAN, ImageGAN, InverseGAN, KernelScoreGAN, SinkhornGAN
from lgan.operators import Inpainting
from tests.model import user_cases

FIXTURES = Path(__file__).parent / "fixtures"
SMALL = {"width": 2, "depth": 1, "batch_size": 8}
MODULES = {
    SinkhornGAN: {"widths": [4], "batch_size": 8},
    KernelScoreGAN: SMALL,
    ConditionalWGAN: SMALL,
    ImageGAN: {"width": 1, "latent_dim": 2, "batch_size": 8},
    InverseGAN: {"operator": Inpainting(), "width": 1, "batch_size": 8},
}
IMAGES = (np.arange(160).reshape(40, 1, 2, 2) * 7 % 41 / 8).astype(np.float32)
CONDITIONS = {ImageGAN: [0, 1], InverseGAN: IMAGES[:2]}


def data_for(kind):
    """Whole numbers over 8, which are the same on every machine."""
    rows = np.arange(40)
    if kind in CONDITIONS:
        return ArrayDataModule(IMAGES, rows % 2 if kind is ImageGAN else None)
    x, y = np.stack([rows * 7 % 41, rows * 11 % 43], 1) / 8, rows[:, None] / 8
    return ArrayDataModule(x, y if kind.conditional else None)


def trainer_to(steps, callbacks=()):
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(
        accelerator="cpu",
        max_steps=steps,
        callbacks=[*callbacks],
        enable_checkpointing=False,
        **quiet,
    )


def samples_of(model, kind):
    given = CONDITIONS.get(kind, np.array([[1.0], [3.0]]) if kind.conditional else None)
    return model.sample(3, given, seed=0, independent=False)


def write_user_cases(folder):
    expected = {}
    for name, (arguments, given, _) in user_cases.CASES.items():
        model = lgan.fit(**arguments(), max_steps=40, enable_progress_bar=False)
        model.save(folder / f"{name}.lgan")
        samples = model.sample(user_cases.SAMPLES, given, seed=0, independent=True)
        expected[name] = user_cases.as_numbers(samples)
    (folder / "user_samples.json").write_text(json.dumps(expected) + "\n")


def write_interrupted_run(run, arguments, steps, stop):
    """A run folder that Ctrl-C left, without what names this machine or is a second copy."""
    after_step = Checkpoints.on_train_batch_end

    def interrupt(self, trainer, *rest):
        if trainer.global_step == stop:
            signal.raise_signal(signal.SIGINT)
        after_step(self, trainer, *rest)

    with mock.patch.object(Checkpoints, "on_train_batch_end", interrupt), suppress(SystemExit):
        lgan.fit(**arguments(), max_steps=steps, run_dir=run, wandb="off")
    for name in ".lock", "checkpoints/best.ckpt":
        (run / name).unlink(missing_ok=True)


def main():
    folder, expected = FIXTURES / f"format-{FORMAT}", {}
    for kind, options in MODULES.items():
        # Conditional particles from the data are an ensemble, too large for a fixture.
        start = "random" if kind.conditional else "data"
        trainer = trainer_to(4, [ParticleLatent(2, start=start)] * kind.wants_particles)
        module = kind(**options)
        trainer.fit(module, data_for(kind))
        trainer.save_checkpoint(folder / f"{kind.__name__}.ckpt")
        module.model.save(folder / f"{kind.__name__}.lgan")
        expected[kind.__name__] = samples_of(module, kind).tolist()
    (folder / "samples.json").write_text(json.dumps(expected) + "\n")
    write_user_cases(folder)
    # The run folders note where they were made, so that must be no one's home.
    for name, case in user_cases.INTERRUPTED.items():
        write_interrupted_run(run := Path("/tmp", name), *case)
        shutil.move(run, folder / name)


if __name__ == "__main__":
    main()
