"""Where particles start: at draws of the fixed latent, or on the data."""

import math

import torch
from torch import Tensor

from lgan.errors import InputError
from lgan.latents.base import FixedLatent, pick
from lgan.latents.classes import ClassParticles
from lgan.latents.mixture import Mixture, fit_mixture, responsibilities
from lgan.latents.particles import Particles
from lgan.recipes import ParticlePlan

RANDOM_PARTICLES = 100
# A row is assigned several times, which keeps the borders between particles soft.
MOST_ASSIGNMENTS, ASSIGNED_ENTRIES = 8, 200_000
# A decoder brings a code's neighbours back to its image, so fine particles copy sooner there.
IMAGE_ROW_FACTOR, FEWEST_IMAGES = 2.5, 10


def random_particles(source: FixedLatent, plan: ParticlePlan, random: torch.Generator) -> Particles:
    """Particles drawn from the fixed latent that they replace."""
    count, dim = plan.count or RANDOM_PARTICLES, source.dim
    positions = source(source.draw_stratified(count, random))[:, 0]
    # About the distance between neighbouring particles, so that they cover the space.
    noise = min(1.0, 2 * count ** (-1 / dim)) if plan.noise is None else plan.noise
    particles = Particles(dim, count, noise, radius_around(positions, plan))
    particles.coordinates.data.copy_(positions)
    particles.confine()
    return particles


def radius_around(points: Tensor, plan: ParticlePlan) -> float:
    return plan.radius or 2 * max(1.0, float(points.norm(dim=1).max()))


def assign(mixture: Mixture, points: Tensor, random: torch.Generator) -> tuple[Mixture, Tensor]:
    """The mixture with the points' own masses, and each point's particles (points, draws)."""
    draws = max(1, min(MOST_ASSIGNMENTS, ASSIGNED_ENTRIES // len(points)))
    assignments, masses = [], torch.zeros_like(mixture.weights)
    for _, log_joint in mixture.log_joints(points):
        shares = responsibilities(log_joint)
        masses += shares.sum(0)
        uniforms = torch.rand(len(shares), draws, generator=random, dtype=shares.dtype)
        assignments.append(pick(shares, uniforms).int())
    return mixture._replace(weights=masses / len(points)), torch.cat(assignments)


def mixture_on(points: Tensor, plan: ParticlePlan, random: torch.Generator) -> Mixture:
    """The mixture that a plan asks for."""
    if plan.count is not None and plan.count > len(points):
        raise InputError(
            f"{plan.count} particles can't start from {len(points)} rows: "
            'lower count, or use start="random".'
        )
    return fit_mixture(points, plan.count, random, finest=plan.noise is not None)


def particles_on_codes(
    codes: Tensor,
    labels: Tensor,
    classes: int,
    fitted: Tensor,
    plan: ParticlePlan,
    random: torch.Generator,
) -> tuple[Particles, Tensor]:
    """A mixture for each class of images, on those that `fitted` marks, and their assignments."""
    mixtures: list[Mixture] = []
    assignments = []
    count = plan.count and math.ceil(plan.count / max(1, classes))
    spread = codes.double().T.cov(correction=0).reshape(1, codes.shape[1], -1)
    spread = spread + 1e-6 * torch.eye(codes.shape[1])
    for label in range(max(1, classes)):
        own = codes[fitted & (labels == label)]
        if len(own) >= FEWEST_IMAGES:
            finest = plan.noise is not None
            mixture = fit_mixture(
                own, count and min(count, len(own)), random, finest, IMAGE_ROW_FACTOR
            )
        else:  # Too few to show a shape, or to be kept from being copied.
            mean = own.double().sum(0, keepdim=True) / (len(own) + 1)
            mixture = Mixture(torch.ones(1, dtype=torch.float64), mean, spread)
        mixture, assigned = assign(mixture, codes[labels == label], random)
        assignments.append(assigned[:, :1] + sum(len(earlier.weights) for earlier in mixtures))
        mixtures.append(mixture._replace(weights=mixture.weights / max(1, classes)))
    whole = Mixture(*map(torch.cat, zip(*mixtures, strict=True)))
    kind = ClassParticles if classes else Particles
    particles = kind.from_mixture(whole, plan.noise, radius_around(codes, plan), framed=False)
    return particles, torch.cat(assignments)[labels.argsort(stable=True).argsort()]
