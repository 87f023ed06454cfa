"""What the ParticleLatent callback asks of a module."""

from dataclasses import dataclass
from typing import Literal

from lgan.errors import InputError


@dataclass(frozen=True)
class ParticlePlan:
    """The options of `ParticleLatent`, which describes them."""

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
        if self.alternate is not None:
            if len(self.alternate) != 2 or min(self.alternate) < 1:
                raise InputError(f"alternate must be two positive counts, not {self.alternate}.")
            object.__setattr__(self, "alternate", tuple(self.alternate))  # A file gives a list.

    def generator_steps(self, step: int) -> int:
        """How many of the first `step` steps update the generator."""
        if self.alternate is None:
            return step
        cycles, rest = divmod(step, sum(self.alternate))
        return cycles * self.alternate[0] + min(rest, self.alternate[0])
