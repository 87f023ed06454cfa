"""A conditional generator whose critic is in closed form."""

from typing import Any

from lgan.data import Rows
from lgan.errors import InputError
from lgan.modules.base import LatentKind
from lgan.modules.conditional import ConditionalGAN
from lgan.modules.stages import Stage


class KernelScoreGAN(ConditionalGAN):
    """Minimises the kernel score, a conditional MMD with the distance log(|x - x'|^2 + h^2).

    Args:
        draws: Samples for each condition in a step.
        bandwidth: h, in encoded units. By default it is the finest scale that the data shows.
        latent: The fixed latent's law.
        latent_dim: By default, the size of x, up to 128.
        width: The default generator's width.
        depth: Its number of hidden layers.
        detrend: Take a linear regression of x on y out before the default networks.
        lr: The generator's learning rate.
        batch_size: Rows in a step, over all processes.
        validation_fraction: The share of rows that choose the weights and when to stop.
        settle: Warm up and decay the learning rates, and average the weights.
        seed: Seeds the weights and every draw.
    """

    starts_from_data = True

    def __init__(
        self,
        draws: int = 8,
        bandwidth: float | None = None,
        latent: LatentKind = "gaussian",
        latent_dim: int | None = None,
        width: int | None = None,
        depth: int | None = None,
        detrend: bool = True,
        lr: float = 2e-3,
        batch_size: int = 256,
        validation_fraction: float = 0.1,
        settle: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.check_hyperparameters("bandwidth", "width", "depth", "draws")
        if draws < 2:
            raise InputError(f"draws must be at least 2, but got {draws}.")

    def generator_stage(self, **common: Any) -> Stage:
        return Stage("score", 10_000, train=self._train, **common)

    def _train(self, batch: Rows) -> None:
        rows = self.own_rows(batch)
        draws = self.own_draws(self.hparams.batch_size, self.hparams.draws, "latent")
        generated = self.samples_for(rows, draws)
        self.update_generator(self.row_scores(generated, rows.x), generated, rows)
