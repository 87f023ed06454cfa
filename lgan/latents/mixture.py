"""Places particles on embedded data: a Gaussian mixture whose size held-out rows choose.

scikit-learn's has no shrinkage of shapes, and a search over its sizes takes several times as long.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from lgan.deadline import is_late

# With fewer rows to a particle than this, plus so many for each dimension, they start to copy rows.
ROWS_PER_PARTICLE, ROWS_PER_DIMENSION = 16, 3
# Small sets may still need this many particles for their modes, and get them on fewer rows.
FEW_PARTICLES = 8
# A particle with fewer rows is blurred and left untrained, so that none sits on a training row.
FEWEST_ROWS = 3
MOST_PARTICLES = 1024
FITTING_ROWS = 40_000
FOLDS = 5
# Folds are added until this many rows have been held out.
JUDGING_ROWS = 600
ROUNDS, STEPS_PER_ROUND = 6, 3
# The most multiply-adds in one pass over the rows, which bounds the time on wide data.
PASS_BUDGET = 4e9
CHUNK_ENTRIES = 2**19
VARIANCE_FLOOR = 1e-6
# Weights, in rows, that the pooled covariance can get in each particle's own.
SHRINKAGE = (0.03, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0)


class Mixture(NamedTuple):
    """Weights (m,), means (m, k) and covariances (m, k, k), in float64."""

    weights: Tensor
    means: Tensor
    covariances: Tensor

    def log_joints(self, points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each chunk of points: its monomials, and log p(point, particle) less a constant."""
        factor = torch.linalg.cholesky(self.covariances)
        precision = torch.cholesky_inverse(factor)
        pull = (precision @ self.means[..., None])[..., 0]
        constant = self.weights.log() - factor.diagonal(dim1=1, dim2=2).log().sum(1)
        constant -= (pull * self.means).sum(1) / 2
        # The log-density is a quadratic form in (1, point), so one product gives all of them.
        form = torch.nn.functional.pad(-precision, (1, 0, 1, 0))
        form.diagonal(dim1=1, dim2=2).div_(2)
        form[:, 0, 0], form[:, 0, 1:] = constant, pull
        upper = torch.triu_indices(*form.shape[1:])
        coefficients = form[:, upper[0], upper[1]]
        for chunk in points.split(max(256, CHUNK_ENTRIES // max(coefficients.shape))):
            monomials = _monomials(chunk)
            yield monomials, monomials.T @ coefficients.T

    def axes(self) -> Tensor:
        """Each particle's principal axes (m, k, k) as rows, scaled by their standard deviations.

        The widest come first, where stratified draws are the most even.
        """
        variances, directions = torch.linalg.eigh(self.covariances)
        return (directions * variances.sqrt()[:, None]).mT.flip(1)

    def log_likelihoods(self, points: Tensor) -> Tensor:
        return torch.cat([joint.logsumexp(1) for _, joint in self.log_joints(points)])


def _monomials(points: Tensor) -> Tensor:
    """The upper triangle of (1, point)(1, point)^T, as (entries, points)."""
    extended = torch.nn.functional.pad(points.double(), (1, 0), value=1.0).T.contiguous()
    return torch.cat([extended[i] * extended[i:] for i in range(len(extended))])


def responsibilities(log_joint: Tensor) -> Tensor:
    shares = (log_joint - log_joint.amax(1, keepdim=True)).mul_(math.log2(math.e))
    shares = shares.clamp_(min=-80).exp2_()
    return shares.div_(shares.sum(1, keepdim=True))


def _from_moments(sums: Tensor, dim: int, shrinkage: float) -> Mixture:
    """The mixture whose particles have these sums of monomials."""
    sums = sums[sums[:, 0] > 0.5]
    counts = sums[:, 0]
    upper = torch.triu_indices(dim + 1, dim + 1)
    moments = sums.new_empty(len(sums), dim + 1, dim + 1)
    moments[:, upper[0], upper[1]] = moments[:, upper[1], upper[0]] = sums / counts[:, None]
    means = moments[:, 0, 1:]
    own = moments[:, 1:, 1:] - means[:, :, None] * means[:, None]
    own.diagonal(dim1=1, dim2=2).add_(VARIANCE_FLOOR)
    # Shrinkage borrows a shape, never a size, so narrow particles stay narrow beside wide ones.
    weights, sizes = counts / counts.sum(), own.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
    shape = (weights[:, None, None] * own / sizes).sum(0)
    shape = torch.lerp(shape, shape.diag().diag(), min(1.0, shrinkage / float(counts.sum())))
    sparse = (counts < FEWEST_ROWS - 0.5)[:, None, None]
    sizes = torch.where(sparse, torch.maximum(sizes, (weights * sizes.flatten()).sum()), sizes)
    share = torch.where(sparse, 1.0, (shrinkage / (shrinkage + counts))[:, None, None])
    return Mixture(weights, means, torch.lerp(own, sizes * shape, share))


def _spread_out(points: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Greedy k-means++ seeds. Every prefix of them is spread over the data too."""
    norms = points.square().sum(1)
    nearest = torch.full_like(norms, 4 * float(norms.max()) + 1)
    seeds = []
    for draws in torch.rand(count, 4, generator=generator, dtype=points.dtype):
        mass = nearest.cumsum(0)
        trials = torch.searchsorted(mass, draws * mass[-1]).clamp_(max=len(points) - 1)
        distances = torch.addmm(norms, points[trials], points.T, alpha=-2) + norms[trials, None]
        distances = torch.minimum(distances.clamp_(min=0), nearest)
        best = distances.sum(1).argmin()
        nearest = distances[best]
        seeds.append(points[trials[best]])
    return torch.stack(seeds)


def _k_means_moments(points: Tensor, centres: Tensor) -> Tensor:
    for _ in range(4):
        nearest = torch.cat([torch.cdist(part, centres).argmin(1) for part in points.split(2048)])
        counts = nearest.bincount(minlength=len(centres))[:, None]
        totals = torch.zeros_like(centres).index_add_(0, nearest, points)
        centres = torch.where(counts > 0, totals / counts, centres)
    sums = points.new_zeros(math.comb(points.shape[1] + 2, 2), len(centres))
    for part, owners in zip(points.split(512), nearest.split(512), strict=True):
        sums.index_add_(1, owners, _monomials(part))
    return sums.T


def _improved(mixture: Mixture, points: Tensor, shrinkage: float) -> Mixture:
    """One round of expectation-maximisation."""
    for _ in range(STEPS_PER_ROUND):
        parts = (terms @ responsibilities(joint) for terms, joint in mixture.log_joints(points))
        mixture = _from_moments(sum(parts, next(parts)).T, points.shape[1], shrinkage)
    return mixture


class _Trial(NamedTuple):
    """How to fit a mixture, and the held-out log-likelihoods that doing so gave."""

    size: int
    shrinkage: float
    rounds: int
    scores: Tensor

    @property
    def score(self) -> float:
        return float(self.scores.mean())


class _Fold(NamedTuple):
    train: Tensor
    held_out: Tensor
    seeds: Tensor


def _try_size(folds: list[_Fold], size: int) -> _Trial:
    """Choose the shrinkage, and then the number of rounds, for mixtures of this size."""

    def judged(mixtures: list[Mixture], shrinkage: float, rounds: int) -> _Trial:
        pairs = zip(mixtures, folds, strict=True)
        scores = torch.cat([mixture.log_likelihoods(fold.held_out) for mixture, fold in pairs])
        # The worst are compressed, so that a few rows with rare values can't choose the model.
        knee = scores.quantile(0.25)
        tempered = scores.clamp(min=knee) - 2 * ((knee - scores).relu() / 2).log1p()
        return _Trial(size, shrinkage, rounds, tempered)

    moments = [_k_means_moments(fold.train, fold.seeds[:size]) for fold in folds]
    dim = folds[0].train.shape[1]
    starts = {p: [_from_moments(sums, dim, p) for sums in moments] for p in SHRINKAGE}
    best = max((judged(starts[p], p, 0) for p in SHRINKAGE), key=lambda trial: trial.score)
    mixtures = starts[best.shrinkage]
    for rounds in range(1, ROUNDS + 1):
        pairs = zip(mixtures, folds, strict=True)
        mixtures = [_improved(mixture, fold.train, best.shrinkage) for mixture, fold in pairs]
        trial = judged(mixtures, best.shrinkage, rounds)
        if trial.score < best.score + 2e-3:
            break
        best = trial
        if is_late():
            break
    return best


def _choose(points: Tensor, sizes: list[int], generator: torch.Generator) -> _Trial:
    """The smallest mixture that cross-validation can't tell from the best."""
    folds, parts = [], points.tensor_split(min(FOLDS, len(points)))
    for i in range(min(len(parts), math.ceil(JUDGING_ROWS / len(parts[0])))):
        train = torch.cat([*parts[:i], *parts[i + 1 :]])
        folds.append(_Fold(train, parts[i], _spread_out(train, sizes[-1], generator)))
    trials: list[_Trial] = []
    for size in sizes:
        trials.append(_try_size(folds, size))
        best = max(trials, key=lambda trial: trial.score)
        # A few particles can all do equally badly on many modes, so only a late miss is the end.
        if is_late() or (size >= 256 and size > 3 * best.size):
            break

    def is_as_good(trial: _Trial) -> bool:
        loss = best.scores - trial.scores
        return bool(loss.mean() <= loss.std() / math.sqrt(len(loss)))

    return next(filter(is_as_good, trials))


def fit_mixture(
    points: Tensor,
    count: int | None,
    generator: torch.Generator,
    finest: bool = False,
    row_factor: float = 1.0,
) -> Mixture:
    """A mixture of `count` particles, less any that get no row.

    By default the data decides. `finest` takes as many as the rows can support, for particles that
    won't have the mixture's widths. `row_factor` multiplies the rows that each needs, past a few.
    """
    points = points[torch.randperm(len(points), generator=generator)[:FITTING_ROWS]].double()
    rows, dim = points.shape
    affordable = PASS_BUDGET / (rows * math.comb(dim + 2, 2))
    supported = max(
        rows / row_factor / (ROWS_PER_PARTICLE + ROWS_PER_DIMENSION * dim),
        min(rows / (5 * dim), FEW_PARTICLES),
    )
    most = max(1, int(min(supported, MOST_PARTICLES, affordable)))
    sizes = (
        [count or most] if count or finest else sorted({math.ceil(most / 2**k) for k in range(11)})
    )
    trial = _choose(points, sizes, generator)
    moments = _k_means_moments(points, _spread_out(points, trial.size, generator))
    mixture = _from_moments(moments, dim, trial.shrinkage)
    for _ in range(trial.rounds):
        mixture = _improved(mixture, points, trial.shrinkage)
    noise = torch.randn(*mixture.means.shape, 1, generator=generator, dtype=points.dtype)
    blur = (torch.linalg.cholesky(mixture.covariances) @ noise)[..., 0]
    sparse = mixture.weights * rows < FEWEST_ROWS - 0.5
    return mixture._replace(means=mixture.means + blur * sparse[:, None] / 2)
