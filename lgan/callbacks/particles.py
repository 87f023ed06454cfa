"""The callback that makes a module's latent learnable."""

from lightning.pytorch import Callback

from lgan.recipes import ParticlePlan


class ParticleLatent(ParticlePlan, Callback):
    """Replaces the fixed latent by particles with Gaussian noise (Luise et al., Algorithm 1).

    A module finds it among the Trainer's callbacks. The module owns and saves the particles, so
    checkpoints load and resume without it.

    Args:
        count: The number of particles. By default held-out rows choose it, or it is 100 from a
            random start. A start from the data drops any particle that gets no row.
        noise: The standard deviation of the noise. By default each particle that starts from the
            data learns its own, and random ones get about the distance between them.
        start: "data" starts from a mixture fitted to the data. In a conditional module, its weights
            and positions then depend on y. "random" draws the particles from the fixed latent, as
            the paper does. "auto" lets the recipe choose.
        lr: The particles' learning rate. By default it is 3e-2 from a random start, 5e-4 from the
            data, and 3e-3 where they depend on y.
        optimizer: The particles' optimiser.
        alternate: Take this many steps of the generator, then this many of the particles, in turn.
            By default every step moves both.
        radius: Particles stay in the ball of this radius. By default, twice their starting reach.
    """
