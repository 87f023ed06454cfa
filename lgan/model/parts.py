"""The only classes that a model file can name."""

from typing import Any

from torch import nn

from lgan import latents, nets

PARTS: dict[str, Any] = {
    part.__name__: part
    for part in (
        *(latents.FixedLatent, latents.Particles, latents.ClassParticles),
        *(latents.ConditionalParticles, latents.CellParticles, nets.CellGenerator),
        *(nets.MLPGenerator, nets.ConditionalGenerator, nets.UNetGenerator),
        *(nets.ImageEncoder, nets.LabelEncoder, nets.SetEncoder, nets.VectorEncoder),
        nets.Standardizer,
    )
}


def describe_part(part: nn.Module | None) -> dict[str, Any] | None:
    """A part's class and arguments, or None if the class is the user's own."""
    name = type(part).__name__
    if part is None or PARTS.get(name) is not type(part):
        return None
    return {"class": name, "config": part.config}


def restore_part(description: dict[str, Any]) -> Any:
    return PARTS[description["class"]](**description["config"])
