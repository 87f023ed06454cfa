"""The callback that makes a module's latent learnable."""

from typing import Literal

from lightning.pytorch import Callback, LightningModule, Trainer

from lgan.callbacks.guard import required
from lgan.errors import InputError
from lgan.modules import BaseGAN
from lgan.modules.particle_plan import ParticlePlan


class ParticleLatent(Callback):
    """Replaces the fixed latent by particles with Gaussian noise (Luise et al., Algorithm 1).

    The module owns and saves the particles, so checkpoints load and resume without this callback.

    Args:
        count: The number of particles. By default held-out rows choose it, or it is 100 from a
            random start. A start from the data drops any particle that gets no row.
        noise: The standard deviation of the noise. By default each particle that starts from the
            data learns its own, and random ones get about the distance between them.
        start: "data" starts from a mixture fitted to the data. In a conditional module, its weights
            and positions then depend on y. "random" draws the particles from the fixed latent, as
            the paper does. "auto" lets the module choose.
        lr: The particles' learning rate.
        optimizer: The particles' optimiser.
        alternate: Take this many steps of the generator, then this many of the particles, in turn.
            By default every step moves both.
        radius: Particles stay in the ball of this radius. By default, twice their starting reach.
    """

    def __init__(
        self,
        count: int | None = None,
        noise: float | None = None,
        start: Literal["auto", "data", "random"] = "auto",
        lr: float | None = None,
        optimizer: Literal["adam", "sgd"] = "adam",
        alternate: tuple[int, int] | None = None,
        radius: float | None = None,
    ) -> None:
        self.plan = ParticlePlan(count, noise, start, lr, optimizer, alternate, radius)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        pl_module = required(BaseGAN, pl_module, self)
        if stage == "fit" and pl_module.facts and pl_module.particle_plan is None:
            raise InputError(
                "This module already has a fixed latent. Give ParticleLatent a new one."
            )
        if stage == "fit":
            pl_module.particle_plan = self.plan
