"""Particles whose weights, positions and noise depend on y, so that modes need no bridge."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lgan.latents.base import Draws, Latent, pick
from lgan.nets.gated import GatedEnsemble
from lgan.nets.trend import LinearTrend

LARGEST_LOG_SCALE = 7.0
# How far members are pulled to their common mean, then logits and log-factors of 3 noise levels.
NO_CALIBRATION = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


class Components(NamedTuple):
    """Gaussians, one for each entry of the last dimension.

    A residual r = z - mean has the noise (r + coupling r) / scale, where the coupling is strictly
    upper triangular. Its entries are listed row by row.
    """

    log_weights: Tensor  # (..., 1, particles)
    means: Tensor  # (..., dim, particles)
    log_scales: Tensor  # (..., dim, particles)
    couplings: Tensor  # (..., dim (dim - 1) / 2, particles)

    def log_density(self, z: Tensor, calibration: Tensor | None = None) -> Tensor:
        """log p(z) for z (..., dim), less a constant."""
        residual = z[..., None] - self.means
        dim = residual.shape[-2]
        if dim > 1:
            rows, columns = torch.triu_indices(dim, dim, 1, device=z.device)
            coupled = self.couplings * residual.index_select(-2, columns)
            residual = residual + torch.eye(dim).to(z)[:, rows] @ coupled
        distances = (residual * (-self.log_scales).exp()).square().sum(-2, keepdim=True)
        heights = self.log_weights - self.log_scales.sum(-2, keepdim=True)
        if calibration is not None:
            levels = calibration[4:, None]
            heights = heights + calibration[1:4, None].log_softmax(0) - dim * levels
            distances = distances * (-2 * levels).exp()
        return (heights - distances / 2).flatten(-2).logsumexp(-1)

    def centres(self) -> Tensor:
        return (self.log_weights.exp() * self.means).sum(-1, keepdim=True)

    def pooled(self, pull: Tensor) -> "Components":
        """Merge the members along the first dimension into one mixture."""
        centres = self.centres()
        parts = self._replace(
            log_weights=self.log_weights - math.log(len(centres)),
            means=self.means + pull * (centres.mean(0) - centres),
        )
        return Components(*(part.movedim(0, -2).flatten(-2) for part in parts))

    def within(self, walls: Tensor) -> "Components":
        """Fade out the particles that lie beyond the (low, high) bounds `walls` (2, ..., dim).

        No row lies there to pull them back, and a reflection would put them in a wrong place.
        """
        beyond = torch.maximum(walls[0, ..., None] - self.means, self.means - walls[1, ..., None])
        depths = beyond.relu() * (-self.log_scales).exp()
        fading = (depths * (depths + 1.6) / 2).sum(-2, keepdim=True)  # About -log 2 Phi(-depth).
        return self._replace(log_weights=(self.log_weights - fading).log_softmax(-1))

    def sample(self, uniforms: Tensor, normals: Tensor) -> Tensor:
        """One z for each uniform (..., count) and its normals (..., count, dim)."""
        chosen = pick(self.log_weights[..., 0, :].exp(), uniforms).unsqueeze(-2)
        means, scales, couplings = (
            part.gather(-1, chosen.expand(*part.shape[:-1], -1))
            for part in (self.means, self.log_scales.exp(), self.couplings)
        )
        residual, dim = scales * normals.mT, means.shape[-2]
        # Back-substitution across all draws at once: batched solves of tiny systems are slow.
        end = couplings.shape[-2]
        for row in range(dim - 2, -1, -1):
            start = end - (dim - 1 - row)
            solved = residual[..., row + 1 :, :]
            solved = solved.clone() if solved.requires_grad else solved  # Autograd keeps it.
            residual[..., row, :] -= (couplings[..., start:end, :] * solved).sum(-2)
            end = start
        return (means + residual).mT


class ConditionalParticles(Latent):
    """An ensemble of mixture density networks. Each gives `count` particles for a condition.

    There are `repeats` members for each of `folds` held-out folds. Every held-out row thus has a
    small ensemble that never saw it, on which the spread is calibrated.
    """

    calibration: Tensor
    walls: Tensor

    def __init__(
        self, dim: int, y_dim: int, count: int, folds: int, repeats: int, width: int, depth: int
    ) -> None:
        super().__init__(
            dim, y_dim=y_dim, count=count, folds=folds, repeats=repeats, width=width, depth=depth
        )
        self.count, self.folds, self.members = count, folds, folds * repeats
        self.sizes = [1, dim, dim, dim * (dim - 1) // 2]
        self.net = GatedEnsemble(
            self.members, 2 * y_dim, count * sum(self.sizes), width, depth, 0.0
        )
        # The start is close to a standard Gaussian, with just enough spread to break the symmetry.
        positions = self.net.last.bias.data.view(self.members, -1, count)[:, 1 : 1 + dim]
        nn.init.normal_(positions, std=0.4 / math.sqrt(dim))
        positions -= positions.mean(-1, keepdim=True)
        # z is the residual of this trend, and x has these bounds.
        self.trend = LinearTrend(dim, y_dim)
        self.register_buffer("walls", torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, dim))
        self.register_buffer("calibration", torch.tensor(NO_CALIBRATION))

    def components(self, y: Tensor) -> Components:
        """Each member's particles, for its own conditions (members, rows, y_dim)."""
        # The second view of y resolves its small values, which heavy tails would swamp.
        outputs = self.net(torch.cat([y / 2, 1.5 * y.asinh()], -1)).unflatten(-1, (-1, self.count))
        logits, means, scales, couplings = outputs.split(self.sizes, dim=-2)
        log_scales = LARGEST_LOG_SCALE * torch.tanh(scales / LARGEST_LOG_SCALE)
        return Components(logits.log_softmax(-1), means, log_scales, couplings)

    def by_fold(self, components: Components) -> Components:
        """Components (members, ...) as (repeats, folds, ...)."""
        return Components(*(p.unflatten(0, (self.folds, -1)).transpose(0, 1) for p in components))

    def assigned(self, draws: Draws, y: Tensor | None, assignments: Tensor) -> Tensor:
        return self(draws, y, assignments)

    def forward(self, draws: Draws, y: Tensor | None = None, fold: Tensor | None = None) -> Tensor:
        """Draw from the whole ensemble, or for each row from the members of its `fold`."""
        assert y is not None
        components = self.components(y.flatten(1).expand(self.members, -1, -1))
        pull, factors = self.calibration[0], self.calibration[4:].exp()
        if fold is None:
            pull, factors = 1 - (1 - pull) * self.temperature, factors * self.temperature
        else:
            rows = torch.arange(len(y), device=y.device)
            components = Components(*(part[:, fold, rows] for part in self.by_fold(components)))
        level = pick(self.calibration[1:4].softmax(0), draws.uniforms[..., 1])
        normals = draws.normals * factors[level, None]
        walls = self.trend.remove(self.walls[:, None], y.flatten(1))
        return components.pooled(pull).within(walls).sample(draws.uniforms[..., 0], normals)
