"""Pictures of the model: a file at the end of training, and W&B media along the way."""

import io
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger

from lgan.atomic import FileInUse, replacing
from lgan.data import DataModule
from lgan.errors import InputError
from lgan.model import Model
from lgan.modules import BaseGAN

FIRST_STEP = 100
TIME_SHARE = 0.05


class Pictures(Callback):
    """Writes `samples.png` when training ends: the data, samples and the latent, or predictions.

    For images it is a grid of samples, or posteriors with their mean and standard deviation.

    Args:
        directory: Where the file goes.
        wandb_data: Also give a WandbLogger pictures and 3-D point clouds, which show real rows: at
            step 100, whenever the step has doubled and drawing has so far taken under 5% of the
            time, and at the end.
    """

    def __init__(self, directory: str | Path, wandb_data: bool = False) -> None:
        self.path, self.wandb_data = Path(directory) / "samples.png", wandb_data

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loggers = trainer.loggers if self.wandb_data else []
        self._loggers = [logger for logger in loggers if isinstance(logger, WandbLogger)]
        if self.wandb_data and trainer.is_global_zero and not self._loggers:
            raise InputError("wandb_data would have no effect, as nothing logs to W&B.")
        self._due = trainer.global_step + FIRST_STEP
        self._started, self._spent = time.monotonic(), 0.0

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if trainer.global_step < self._due or not self._loggers or trainer.should_stop:
            return
        now = time.monotonic()
        if self._spent <= TIME_SHARE * (now - self._started):
            self._draw(trainer, pl_module, to_file=False)
            self._due = 2 * trainer.global_step
            self._spent += time.monotonic() - now

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._draw(trainer, pl_module, to_file=True)

    def _draw(self, trainer: Trainer, module: LightningModule, to_file: bool) -> None:
        if not trainer.is_global_zero:
            return
        # matplotlib is slow to import, and other ranks never need it.
        from lgan.figures import overview
        from lgan.figures.style import render

        assert isinstance(module, BaseGAN)
        # A user's own network may draw from the global generator.
        with torch.random.fork_rng(devices=[]), module.chosen_weights() as model:
            if to_file:
                self._write(render(overview(model, module.data), "png"))
            for logger in self._loggers:
                logger.log_metrics(_media(model, module.data), trainer.global_step)

    def _write(self, picture: bytes) -> None:
        try:
            with replacing(self.path) as file:
                file.write(picture)
        except FileInUse as error:
            warnings.warn(f"{error} It still shows an earlier model.", stacklevel=2)


def _media(model: Model, data: DataModule) -> dict[str, Any]:
    import wandb
    from PIL import Image

    from lgan.figures import latent, predictions, samples
    from lgan.figures.clouds import draw_clouds
    from lgan.figures.latents import has_telling_latent
    from lgan.figures.style import render
    from lgan.figures.summary import is_solid

    draw = predictions if model.conditional else samples
    figures = {"samples": draw(model, data)}
    if has_telling_latent(model):
        figures["latent"] = latent(model, data)
    media: dict[str, Any] = {
        f"pictures/{name}": wandb.Image(Image.open(io.BytesIO(render(figure, "png"))))
        for name, figure in figures.items()
    }
    if is_solid(model):
        clouds = draw_clouds(model, data)
        for name, cloud in (("data", clouds.real), ("samples", clouds.generated)):
            points = cloud.numpy()
            media[f"clouds/{name}"] = wandb.Object3D(points[np.isfinite(points).all(1)])
    return media
