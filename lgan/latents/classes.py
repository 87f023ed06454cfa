"""Particles that each belong to one class."""

from torch import Tensor

from lgan.latents.base import Draws
from lgan.latents.particles import Particles

# Keeps rounding from carrying a draw into the next class's particles. The more classes there are,
# the fewer digits are left for the place within one.
MARGIN, ROUNDING = 1e-4, 2e-7


class ClassParticles(Particles):
    """A draw comes from the particles of the class that y indicates.

    The particles are in the order of their classes, and every class has the same total weight.
    """

    def forward(self, draws: Draws, y: Tensor | None = None) -> Tensor:
        assert y is not None
        margin = max(MARGIN, ROUNDING * y.shape[1])
        within = draws.uniforms.clamp(margin, 1 - margin)
        uniforms = (y.argmax(1)[:, None, None] + within) / y.shape[1]
        return super().forward(Draws(uniforms, draws.normals))
