"""Batches that pair each particle with the rows that it stands for.

Balanced transport between independent batches smears modes, because each batch has the wrong mode
masses. So mass is settled once, on all rows, by coupling them to the particles. Training then
compares shapes inside one particle's neighbourhood at a time, where the masses agree exactly.
"""

import torch
from torch import Tensor

from lgan.latents.base import pick
from lgan.latents.mixture import FEWEST_ROWS, Mixture, responsibilities

# A row is dealt to a particle several times, which keeps the borders between them soft.
MOST_DEALS = 8
DEALT_ENTRIES = 200_000
# No direction is stretched as if it held less than this share of the variance, times dim ** 1.5:
# in more dimensions, more of what looks thin is estimation error.
THINNEST = 1e-4


def couple(mixture: Mixture, points: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Each row's particles (rows, deals), drawn from its posterior, and each particle's mass."""
    deals = max(1, min(MOST_DEALS, DEALT_ENTRIES // len(points)))
    owners, masses = [], torch.zeros_like(mixture.weights)
    for _, log_joint in mixture.log_joints(points):
        shares = responsibilities(log_joint)
        masses += shares.sum(0)
        uniforms = torch.rand(len(shares), deals, generator=generator, dtype=shares.dtype)
        owners.append(pick(shares, uniforms).int())
    return torch.cat(owners), masses / len(points)


class Frames:
    """Coordinates in which each neighbourhood is round, with unit total variance.

    Without them, the width of a thin manifold would be lost in the sampling noise along it.
    """

    def __init__(self, axes: Tensor, embedding_axes: Tensor) -> None:
        variances = axes.square().sum(-1)[:, None]
        floor = THINNEST * axes.shape[1] ** 1.5 * variances.sum(-1, keepdim=True)
        size = (variances / (variances + floor)).sum(-1, keepdim=True).sqrt()
        self._directions, self._embedding = axes / variances.mT.sqrt(), embedding_axes
        # Directions outside the embedding count as the thinnest.
        self._rest = floor.rsqrt() / size
        self._gains = (variances + floor).rsqrt() / size - self._rest

    def __call__(self, x: Tensor, particles: Tensor) -> Tensor:
        """x (groups, count, ...) in the frames of its groups' particles."""
        x, directions = x.flatten(2), self._directions[particles]
        along = x @ self._embedding.T @ directions.mT * self._gains[particles]
        return x * self._rest[particles] + along @ directions @ self._embedding


class Neighbourhoods:
    """Draws particles by their share of the rows, and rows from each one's neighbourhood."""

    def __init__(self, owners: Tensor, rows: Tensor, particles: int) -> None:
        dealt, deals = owners[rows].flatten().long(), owners.shape[1]
        self._rows = rows[dealt.argsort(stable=True) // deals]
        self._counts = dealt.bincount(minlength=particles)
        self._starts = self._counts.cumsum(0) - self._counts
        # Training on a neighbourhood of one or two rows would put its particle on them.
        enough = min((FEWEST_ROWS - 0.5) * deals, int(self._counts.max()))
        self._weights = (self._counts * (self._counts >= enough)).double()

    def particles(self, groups: int, generator: torch.Generator) -> Tensor:
        shift = torch.rand((), generator=generator, dtype=torch.float64)
        return pick(self._weights, (torch.arange(groups) + shift.expand(groups)) / groups)

    def rows(self, particles: Tensor, size: int, generator: torch.Generator) -> Tensor:
        uniforms = torch.rand(len(particles), size, generator=generator, dtype=torch.float64)
        offsets = (uniforms * self._counts[particles, None]).long()
        return self._rows[self._starts[particles, None] + offsets]
