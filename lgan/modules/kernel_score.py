"""A conditional generator whose critic is in closed form."""

from os import PathLike

from torch import Tensor, nn

from lgan.data import Rows
from lgan.errors import InputError
from lgan.model import Model
from lgan.modules.conditional import ConditionalGAN
from lgan.modules.options import (
    LatentLaw,
    Loss,
    Network,
    OptimizerFactory,
    SchedulerFactory,
    check_options,
    refuse_unused,
    with_latent_dim,
)
from lgan.modules.steps import scored
from lgan.objectives.base import as_objective
from lgan.recipes import Recipe, Setting, kernel_score_recipe


class KernelScoreGAN(ConditionalGAN):
    """Minimises the kernel score, a conditional MMD with the distance log(|x - x'|^2 + h^2).

    Images get a U-Net, and energy scores on patches of every size unless `bandwidth` is set.

    Args:
        draws: Samples for each condition in a step. By default 8, or 3 of an image.
        bandwidth: h, in encoded units. By default it is half the typical distance from an x to
            the closest x among rows with a similar y.
        latent: The fixed latent's law, or a network from standard normal noise to z. If it takes a
            second argument, that is y's features.
        latent_dim: By default, the size of x, up to 128. For images, noise at every scale.
        width: The default generator's width.
        depth: Its number of hidden layers.
        detrend: Take a linear regression of x on y out before the default networks.
        lr: The generator's learning rate. By default 2e-3, or 5e-3 for images.
        batch_size: Rows in a step, over all processes. By default 256, or up to 48 images.
        objective: A callable of (generated, real) that returns a scalar, in place of the score.
            `generated` is (rows, draws, *x_shape), and `real` is (rows, *x_shape).
        generator: A network from z and y's features to x, or a function of (latent_dim, x_shape,
            feature_shape) that makes one.
        validation_fraction, settle, seed, optimizer, lr_scheduler, init: As in `SinkhornGAN`.
    """

    def __init__(
        self,
        draws: int | None = None,
        bandwidth: float | None = None,
        latent: LatentLaw | nn.Module = "gaussian",
        latent_dim: int | None = None,
        width: int | None = None,
        depth: int | None = None,
        detrend: bool = True,
        lr: float | None = None,
        batch_size: int | None = None,
        validation_fraction: float = 0.1,
        settle: bool = True,
        seed: int | None = None,
        *,
        objective: Loss | None = None,
        generator: Network = None,
        optimizer: OptimizerFactory = None,
        lr_scheduler: SchedulerFactory = None,
        init: str | PathLike | Model | None = None,
    ) -> None:
        super().__init__(
            init,
            latent=latent,
            objective=objective,
            generator=generator,
            optimizer=optimizer,
            lr_scheduler=lr_scheduler,
        )
        self.save_hyperparameters()
        check_options(self.hparams, "bandwidth", "width", "depth", "draws")
        if draws is not None and draws < 2:
            raise InputError(f"draws must be at least 2, but got {draws}.")
        if generator is not None:
            refuse_unused(self, ["width", "depth"], "you passed a generator")
        if objective is not None:
            refuse_unused(self, ["bandwidth"], "you passed an objective")

    @scored
    def training_step(self, batch: Rows, batch_idx: int = 0) -> Tensor:
        assert batch.y is not None
        generated = self.draw(batch.y, self.recipe.draws)
        return self.plus_extra_loss(self.objective(generated, batch.x), generated, batch)

    def choose_recipe(self, setting: Setting) -> Recipe:
        return kernel_score_recipe(with_latent_dim(self), setting)

    def build_training_parts(self) -> None:
        super().build_training_parts()
        self.objective = as_objective(self.parts.get("objective", self._mean_score))

    def _mean_score(self, generated: Tensor, real: Tensor) -> Tensor:
        if generated.ndim == real.ndim:  # As `rsample` gives them.
            generated = generated.unflatten(0, (len(real), -1))
        if generated.shape[1] < 2:
            raise InputError("The score needs two draws for each row: use self.draw(batch.y, 2).")
        return self.row_scores(generated, real).mean()
