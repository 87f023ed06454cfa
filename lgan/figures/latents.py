"""The latent distribution, with its particles."""

from typing import Any

import torch
from matplotlib.figure import Figure

from lgan.data import DataModule
from lgan.encoding.column import Column
from lgan.figures.panels import dots, frame
from lgan.figures.style import INK, grid, legend
from lgan.figures.viewing import on_model_view
from lgan.latents import ConditionalParticles, FixedLatent, Particles
from lgan.latents.embedding import principal_embedding
from lgan.metrics.held_out import makes_images
from lgan.metrics.inputs import subsample
from lgan.model import Model
from lgan.randomness import random_stream

DRAWS, FEWEST_DRAWS = 1_500, 30
MOST_VALUES = 2_000_000  # A latent with noise for each pixel is as large as an image.
COLOURS = ("#009e73", "#cc79a7", "#e69f00")


@torch.no_grad()
def draw_latent(axes: Any, model: Model, data: DataModule, seed: int = 0) -> None:
    """Draws of z, on its principal axes if it has more dimensions than the panel."""
    prior, dim, y = model.latent, 3 if axes.name == "3d" else 2, None
    if data.classes:
        assert data.train.y is not None
        y = subsample(data.train.y, 100, seed, "pictured conditions").unique(dim=0)
        y = y[-len(COLOURS) :].to(prior.temperature)
    elif isinstance(prior, ConditionalParticles) and data.train.y is not None:
        y = subsample(data.train.y, len(COLOURS), seed, "pictured conditions").to(prior.temperature)
    groups = 1 if y is None else len(y)
    count = max(FEWEST_DRAWS, min(DRAWS, MOST_VALUES // prior.dim))
    draws = prior.draw(groups, count // groups, random_stream(seed, 0, "pictured latent"))
    z = prior(draws, model.features(y))[..., : prior.dim].float().cpu()
    particles = prior.positions.float().cpu() if isinstance(prior, Particles) else z[0, :0]
    name = "z"
    if prior.dim > dim:
        project, name = principal_embedding(z.flatten(0, 1)[::3], dim), "principal axis "
        z, particles = torch.stack([project(group) for group in z]), project(particles)
    for at, (group, colour) in enumerate(zip(z, COLOURS, strict=False)):
        label = None if y is None else f"condition {at + 1}"
        if prior.dim == 1:
            axes.hist(group.numpy(), 50, density=True, color=colour, alpha=0.5, label=label)
        else:
            dots(axes, group, colour, label)
    if len(particles):
        spots = torch.nn.functional.pad(particles, (0, prior.dim == 1)).T.numpy()
        axes.plot(
            *spots,
            ".",
            color=INK,
            markersize=5,
            label=f"particles ({len(particles):,})",
            clip_on=prior.dim > 1,
        )
    columns = [Column(f"{name}{at + 1}", "number", "float64") for at in range(z.shape[-1])]
    frame(axes, z.flatten(0, 1), columns)
    if len(particles) or y is not None:
        low, high = axes.get_ylim()
        axes.set_ylim(low, high + 0.15 * (high - low))  # Room for the legend.
        legend(axes)
    kind = "Fixed" if isinstance(prior, FixedLatent) else "Learned"
    axes.set_title(f"{kind} latent ({prior.dim}-D)", fontsize=10)


def has_telling_latent(model: Model) -> bool:
    """A picture of an image model's fixed latent would show only a Gaussian, and slowly."""
    return not (makes_images(model) and isinstance(model.latent, FixedLatent))


@on_model_view
def latent(model: Model, data: DataModule, seed: int = 0) -> Figure:
    """The latent and its particles. One that depends on the condition is shown for three."""
    figure, (axes,) = grid(1, size=(5.0, 4.2), solid=model.latent.dim == 3)
    draw_latent(axes, model, data, seed)
    return figure
