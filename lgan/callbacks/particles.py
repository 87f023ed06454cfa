"""The callback that makes a module's latent learnable."""

from lightning.pytorch import Callback

from lgan.recipes import ParticlePlan


class ParticleLatent(ParticlePlan, Callback):
    """Replaces the fixed latent by particles with Gaussian noise (Luise et al., Algorithm 1).

    A module finds it among the Trainer's callbacks. The module owns and saves the particles, so
    checkpoints load and resume without it. `lgan.recipes.ParticlePlan` describes the options.
    """
