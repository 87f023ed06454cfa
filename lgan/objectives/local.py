"""Transport inside each particle's neighbourhood.

Balanced transport between independent batches smears modes, because each batch has the wrong mode
masses. So the rows are assigned to the particles once, which fixes those masses. Training then
compares shapes inside one neighbourhood at a time, where the masses agree exactly.
"""

import torch
from torch import Tensor

from lgan.latents.base import pick
from lgan.latents.mixture import FEWEST_ROWS
from lgan.objectives.base import Objective
from lgan.objectives.scores import kernel_score
from lgan.transport import solve

# Sampling noise in a neighbourhood's gradient is many times this, and what error is left has the
# same law in the two terms that are subtracted.
TOLERANCE = 0.1
SOLVED_TOGETHER = 32  # Neighbourhoods. Larger batches are several solves, which ranks share out.
# No direction is stretched as if it held less than this share of the variance, times dim ** 1.5:
# in more dimensions, more of what looks thin is estimation error.
THINNEST = 1e-4
SCORE_BANDWIDTH = 0.1  # After whitening, where a neighbourhood's variance is 1.


def local_divergence(generated: Tensor, real: Tensor, eps: float) -> Tensor:
    """An unbiased Sinkhorn divergence in each neighbourhood, for clouds (groups, 2 * size, dim).

    S_eps between small samples is least for a model narrower than the data, because its self
    terms pair each point with itself. Here they compare two independent halves instead (Salimans
    et al., 2018), so the expected gradient is zero at the truth, for any size and dimension.
    """
    first, second = generated.chunk(2, dim=1)
    real_first, real_second = real.chunk(2, dim=1)
    sources = torch.stack([first, second, first, real_first])
    targets = torch.stack([real_first, real_second, second, real_second])
    costs = solve(sources, targets, eps, debias=False, tolerance=TOLERANCE).checked_value()
    return (costs[:2].sum(0) - costs[2:].sum(0)) / 2


class LocalSinkhorn(Objective):
    """The mean of `local_divergence` over the neighbourhoods of a batch that `draw_rows` chose.

    Row i of a batch, and sample i, belong to neighbourhood i modulo their number. A batch that was
    not drawn here is one neighbourhood.

    Args:
        eps: The regularisation, as a share of a neighbourhood's variance.
        group_size: The rows in a neighbourhood, in one step.

    Attributes:
        assignments: Each training row's particles (rows, draws), or its class.
        axes, embedding: Each particle's principal axes, and the PCA axes that those lie in. With
            them, every neighbourhood is whitened by itself.
        neighbourhoods: Those of the last batch that was drawn.
    """

    eps: float
    assignments: Tensor
    axes: Tensor
    embedding: Tensor

    def __init__(self, eps: float, group_size: int | None = None) -> None:
        super().__init__()
        self.eps, self.group_size = eps, group_size
        for name in ("assignments", "axes", "embedding"):
            self.register_buffer(name, torch.empty(0))
        self.neighbourhoods: Tensor | None = None
        self._members: _Members | None = None
        self._whitening: _Whitening | None = None

    def draw_rows(self, rows: Tensor, count: int, random: torch.Generator) -> Tensor:
        """About `count` of these training rows, from a few neighbourhoods."""
        assert self.group_size is not None
        if self._members is None or len(self._members.among) != len(rows):
            self._members = _Members(self.assignments.cpu(), rows)
        size = 2 * max(1, min(self.group_size, count) // 2)
        self.neighbourhoods, index = self._members.draw(max(1, count // size), size, random)
        return index.T.flatten()

    def loss(self, generated: Tensor, real: Tensor) -> Tensor:
        groups = 1 if self.neighbourhoods is None else len(self.neighbourhoods)
        size = min(len(generated), len(real)) // (2 * groups) * 2
        if not size:  # A loader's last batch may be a single row.
            return 0 * generated.sum()
        # (groups, 2 * size, values): a neighbourhood's samples, and then its rows.
        points = torch.cat([generated[: groups * size], real[: groups * size]]).flatten(1)
        points = points.unflatten(0, (-1, groups)).transpose(0, 1)
        points = points - points.detach().mean(1, keepdim=True)
        if self.neighbourhoods is not None and len(self.axes):
            points = self._whitened(points, self.neighbourhoods.to(points.device))
        else:
            points = points / points.detach().square().sum(-1).mean().sqrt().clamp(min=1e-12)

        def summed(part: Tensor, _: slice) -> Tensor:
            samples, rows = part.chunk(2, 1)
            rows = rows if real.requires_grad else rows.detach()
            return local_divergence(samples, rows, self.eps).sum()

        return self.ranks.sum_of_parts(summed, points, SOLVED_TOGETHER) / groups

    def row_scores(self, generated: Tensor, real: Tensor, particles: Tensor) -> Tensor:
        """The kernel score of each row, against samples (rows, draws, ...) around its particle."""
        errors = self._whitened((generated - real[:, None]).flatten(2), particles)
        return kernel_score(errors, torch.zeros_like(real), SCORE_BANDWIDTH)

    def _whitened(self, points: Tensor, particles: Tensor) -> Tensor:
        if self._whitening is None or self._whitening.axes is not self.axes:
            self._whitening = _Whitening(self.axes)
        return self._whitening(points, particles, self.embedding)


class _Whitening:
    """Coordinates in which each neighbourhood is round, with unit total variance.

    Without them, the width of a thin manifold would be lost in the sampling noise along it.
    """

    def __init__(self, axes: Tensor) -> None:
        variances = axes.square().sum(-1)[:, None]
        floor = THINNEST * axes.shape[1] ** 1.5 * variances.sum(-1, keepdim=True)
        size = (variances / (variances + floor)).sum(-1, keepdim=True).sqrt()
        self.axes, self._directions = axes, axes / variances.mT.sqrt()
        # Directions outside the embedding count as the thinnest.
        self._rest = floor.rsqrt() / size
        self._gains = (variances + floor).rsqrt() / size - self._rest

    def __call__(self, x: Tensor, particles: Tensor, embedding: Tensor) -> Tensor:
        directions = self._directions[particles]
        along = x @ embedding.T @ directions.mT * self._gains[particles]
        return x * self._rest[particles] + along @ directions @ embedding


class _Members:
    """Draws neighbourhoods by their share of the rows, and rows from each one."""

    def __init__(self, assignments: Tensor, among: Tensor) -> None:
        assigned, draws = assignments[among].flatten().long(), assignments.shape[1]
        self.among, self._rows = among, among[assigned.argsort(stable=True) // draws]
        self._counts = assigned.bincount()
        self._starts = self._counts.cumsum(0) - self._counts
        # Training on a neighbourhood of one or two rows would put its particle on them.
        enough = min((FEWEST_ROWS - 0.5) * draws, int(self._counts.max()))
        self._weights = (self._counts * (self._counts >= enough)).double()

    def draw(self, groups: int, size: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
        shift = torch.rand(1, generator=random, dtype=torch.float64)
        chosen = pick(self._weights, (torch.arange(groups) + shift) / groups)
        uniforms = torch.rand(groups, size, generator=random, dtype=torch.float64)
        offsets = (uniforms * self._counts[chosen, None]).long()
        return chosen, self._rows[self._starts[chosen, None] + offsets]
