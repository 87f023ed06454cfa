"""A conditional generator whose critic is in closed form."""

from typing import Any

from lgan.data import Rows
from lgan.errors import InputError
from lgan.modules.base import LatentKind
from lgan.modules.conditional import ConditionalGAN
from lgan.modules.stages import Stage


class KernelScoreGAN(ConditionalGAN):
    """Minimises the kernel score, a conditional MMD with the distance log(|x - x'|^2 + h^2).

    Images get a U-Net, and energy scores on patches of every size unless `bandwidth` is set.

    Args:
        draws: Samples for each condition in a step. By default 8, or 4 of an image.
        bandwidth: h, in encoded units. By default it is the finest scale that the data shows.
        latent: The fixed latent's law.
        latent_dim: By default, the size of x, up to 128. For images, noise at every scale.
        width: The default generator's width.
        depth: Its number of hidden layers.
        detrend: Take a linear regression of x on y out before the default networks.
        lr: The generator's learning rate.
        batch_size: Rows in a step, over all processes. By default 256, or up to 32 images.
        validation_fraction: The share of rows that choose the weights and when to stop.
        settle: Warm up and decay the learning rates, and average the weights.
        seed: Seeds the weights and every draw.
    """

    starts_from_data = True

    def __init__(
        self,
        draws: int | None = None,
        bandwidth: float | None = None,
        latent: LatentKind = "gaussian",
        latent_dim: int | None = None,
        width: int | None = None,
        depth: int | None = None,
        detrend: bool = True,
        lr: float = 2e-3,
        batch_size: int | None = None,
        validation_fraction: float = 0.1,
        settle: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.check_hyperparameters("bandwidth", "width", "depth", "draws")
        if draws is not None and draws < 2:
            raise InputError(f"draws must be at least 2, but got {draws}.")

    def generator_stage(self, **common: Any) -> Stage:
        return Stage("score", 10_000, train=self._train, **common)

    def _train(self, batch: Rows) -> None:
        rows = self.own_rows(batch)
        count = self.hparams.draws or (4 if self.makes_images else 8)
        draws = self.own_draws(self.batch_size, count, "latent")
        generated = self.samples_for(rows, draws)
        self.update_generator(self.row_scores(generated, rows.x), generated, rows)
