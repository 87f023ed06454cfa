"""The only classes that a model file can name."""

from typing import Any

from torch import nn

from lgan.latents import ConditionalParticles, FixedLatent, Particles
from lgan.nets import ConditionalGenerator, MLPGenerator

PARTS: dict[str, Any] = {
    part.__name__: part
    for part in (FixedLatent, Particles, ConditionalParticles, MLPGenerator, ConditionalGenerator)
}


def describe_part(part: nn.Module) -> dict[str, Any] | None:
    """A part's class and arguments, or None if the class is the user's own."""
    name = type(part).__name__
    return {"class": name, "config": part.config} if PARTS.get(name) is type(part) else None


def restore_part(description: dict[str, Any]) -> Any:
    return PARTS[description["class"]](**description["config"])
