"""What the ParticleLatent callback asks of a module."""

from dataclasses import dataclass
from typing import Literal

import torch

from lgan.errors import InputError
from lgan.latents import FixedLatent, Particles

RANDOM_PARTICLES = 100
RANDOM_START_RATE = 3e-2
# Particles from the data start close to their best places, and mostly overfit if they move fast.
DATA_START_RATE = 5e-4


@dataclass(frozen=True)
class ParticlePlan:
    """See `ParticleLatent` for the fields."""

    count: int | None = None
    noise: float | None = None
    start: Literal["auto", "data", "random"] = "auto"
    lr: float | None = None
    optimizer: Literal["adam", "sgd"] = "adam"
    alternate: tuple[int, int] | None = None
    radius: float | None = None

    def __post_init__(self) -> None:
        for name in ("count", "lr", "radius"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"ParticleLatent's {name} must be positive, but got {value}.")
        if self.noise is not None and not self.noise >= 0:
            raise InputError(f"ParticleLatent's noise must be 0 or more, but got {self.noise}.")
        if self.start not in ("auto", "data", "random"):
            raise InputError(f"start must be auto, data or random, but got {self.start!r}.")
        if self.optimizer not in ("adam", "sgd"):
            raise InputError(f"optimizer must be adam or sgd, but got {self.optimizer!r}.")
        if self.alternate is not None and (len(self.alternate) != 2 or min(self.alternate) < 1):
            raise InputError(f"alternate must be two positive counts, but got {self.alternate}.")

    def moving(self, step: int) -> tuple[str, ...]:
        """The parts that this step updates."""
        if self.alternate is None:
            return "generator", "particles"
        return ("generator",) if step % sum(self.alternate) < self.alternate[0] else ("particles",)

    def generator_steps(self, step: int) -> int:
        """How many of the first `step` steps update the generator."""
        if self.alternate is None:
            return step
        cycles, rest = divmod(step, sum(self.alternate))
        return cycles * self.alternate[0] + min(rest, self.alternate[0])

    def random_particles(self, source: FixedLatent, generator: torch.Generator) -> Particles:
        """Particles drawn from the fixed latent that they replace."""
        count, dim = self.count or RANDOM_PARTICLES, source.dim
        positions = source(source.draw_stratified(count, generator))[:, 0]
        # About the distance between neighbouring particles, so that they cover the space.
        noise = min(1.0, 2 * count ** (-1 / dim)) if self.noise is None else self.noise
        particles = Particles(dim, count, noise, self.radius_around(positions))
        particles.coordinates.data.copy_(positions)
        particles.confine()
        return particles

    def radius_around(self, points: torch.Tensor) -> float:
        return self.radius or 2 * max(1.0, float(points.norm(dim=1).max()))
