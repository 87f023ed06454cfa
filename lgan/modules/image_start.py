"""Places particles on images: a mixture on their principal components, one for each class."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from lgan.latents import ClassParticles, Particles
from lgan.latents.embedding import principal_embedding
from lgan.latents.mixture import Mixture, fit_mixture
from lgan.modules.neighbourhoods import couple
from lgan.modules.particle_plan import ParticlePlan

# Larger images are averaged down to about this many values, which hold their leading components.
EMBEDDED_VALUES = 1024
FEWEST_FITTED = 10
# The decoder brings a code's neighbours back to its image, so fine particles copy sooner here.
THRIFT = 2.5


def thumbnails(images: Tensor) -> Tensor:
    factor = math.ceil(math.sqrt(math.prod(images.shape[1:]) / EMBEDDED_VALUES))
    return functional.avg_pool2d(images, factor, ceil_mode=True).flatten(1)


class Codes(nn.Module):
    """An image's leading principal components, scaled together to a mean variance of 1."""

    centre: Tensor
    axes: Tensor

    def __init__(self, centre: Tensor, axes: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", centre, persistent=False)
        self.register_buffer("axes", axes, persistent=False)

    @classmethod
    def fit(cls, images: Tensor, dim: int) -> "Codes":
        small = thumbnails(images)
        embedding = principal_embedding(small, dim)
        size = float(embedding(small).square().mean().sqrt())
        return cls(embedding.centre, embedding.axes / (size or 1.0))

    def forward(self, images: Tensor) -> Tensor:
        return (thumbnails(images) - self.centre.to(images)) @ self.axes.T.to(images)


def place_particles(
    codes: Tensor,
    labels: Tensor,
    classes: int,
    fitted: Tensor,
    plan: ParticlePlan,
    random: torch.Generator,
) -> tuple[Particles, Tensor]:
    """Particles fitted to the rows that `fitted` marks, and each row's particles (rows, deals)."""
    mixtures: list[Mixture] = []
    owners = []
    count = plan.count and math.ceil(plan.count / max(1, classes))
    spread = codes.double().T.cov(correction=0).reshape(1, codes.shape[1], -1)
    spread = spread + 1e-6 * torch.eye(codes.shape[1])
    for label in range(max(1, classes)):
        own = codes[fitted & (labels == label)]
        if len(own) >= FEWEST_FITTED:
            mixture = fit_mixture(
                own, count and min(count, len(own)), random, plan.noise is not None, THRIFT
            )
        else:  # Too few to show a shape, or to be kept from being copied.
            mean = own.double().sum(0, keepdim=True) / (len(own) + 1)
            mixture = Mixture(torch.ones(1, dtype=torch.float64), mean, spread)
        dealt, masses = couple(mixture, codes[labels == label], random)
        owners.append(dealt[:, :1] + sum(len(earlier.weights) for earlier in mixtures))
        mixtures.append(mixture._replace(weights=masses / max(1, classes)))
    whole = Mixture(*map(torch.cat, zip(*mixtures, strict=True)))
    kind = ClassParticles if classes else Particles
    particles = kind.from_mixture(whole, plan.noise, plan.radius_around(codes), framed=False)
    return particles, torch.cat(owners)[labels.argsort(stable=True).argsort()]
