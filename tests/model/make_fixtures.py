"""Writes the files of the current format, which every later lgan must still open.

Run `python -m tests.model.make_fixtures` when FORMAT goes up, and keep the older folders.
"""

import json
from pathlib import Path

import numpy as np
from lightning.pytorch import Trainer

from lgan.callbacks import ParticleLatent
from lgan.data import ArrayDataModule
from lgan.model.storage import FORMAT
from lgan.modules import ConditionalWGAN, ImageGAN, InverseGAN, KernelScoreGAN, SinkhornGAN
from lgan.operators import Inpainting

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
    return model.sample(3, given, seed=0)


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


if __name__ == "__main__":
    main()
