"""Whether conditional samples (rows, draws, dims) are as sure as they should be.

All of it rests on one fact: under a calibrated model, the truth is one more draw, so its rank
among the draws is uniform.
"""

import math

import torch
from torch import Tensor

from lgan.errors import InputError
from lgan.metrics.inputs import as_draws, map_rows
from lgan.randomness import random_stream

COVERAGE_LEVELS = {"coverage_50": 0.5, "coverage_90": 0.9}


def calibration_ranks(samples: Tensor, truth: Tensor, seed: int = 0) -> Tensor:
    """How many draws lie below the truth, as (rows, dims), with ties broken at random."""
    return rank_positions(samples, truth, seed).long()


def rank_positions(samples: Tensor, truth: Tensor, seed: int = 0) -> Tensor:
    """Ranks with a random fraction added, so that they are uniform from 0 to draws + 1."""
    below, tied = map_rows(_count_below_and_tied, samples, truth).unbind(dim=1)
    return _random_position(below, tied, seed)


def interval_coverage(samples: Tensor, truth: Tensor, level: float = 0.9) -> Tensor:
    """The share of true values inside the central interval that should hold `level` of them.

    A true value that ties with draws, as in a discrete column, counts by the share of those ranks
    that the interval holds. A calibrated model then scores `level` on any kind of column, where a
    closed interval would cover more. 90% intervals need 19 draws.
    """
    return row_coverage(samples, truth, level).mean()


def row_coverage(samples: Tensor, truth: Tensor, level: float = 0.9) -> Tensor:
    """(rows, dims): 1 inside the interval, 0 outside it, and a share on its edge."""
    samples, truth = as_draws(samples, truth)
    draws = samples.shape[1]
    if draws < draws_needed(level):
        raise InputError(f"{level:.0%} intervals need {draws_needed(level)} draws, not {draws}.")
    below, tied = map_rows(_count_below_and_tied, samples, truth).unbind(dim=1)
    low, high = (draws + 1) * (1 - level) / 2, (draws + 1) * (1 + level) / 2
    return ((below + tied + 1).clamp(low, high) - below.clamp(low, high)) / (tied + 1)


def draws_needed(level: float) -> int:
    """The fewest draws whose range holds a central interval at this level."""
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, but got {level}.")
    return math.ceil(round(2 / (1 - level), 6)) - 1


def tarp(samples: Tensor, truth: Tensor, seed: int = 0) -> Tensor:
    """The largest gap between expected and observed joint coverage. 0 is ideal.

    Chance alone gives up to about 1.4 / sqrt(rows).
    """
    levels = tarp_levels(samples, truth, seed).sort().values
    steps = torch.linspace(0, 1, len(levels) + 1, dtype=levels.dtype)
    return torch.maximum(steps[1:] - levels, levels - steps[:-1]).max()


def tarp_levels(samples: Tensor, truth: Tensor, seed: int = 0) -> Tensor:
    """For each row, the share of draws nearer than the truth to a random point (Lemos et al. 2023).

    These are uniform on [0, 1] under a calibrated model, also across columns. The random points
    don't depend on the condition, so a model that ignores it passes too: check its CRPS as well.
    """
    samples, truth = as_draws(samples, truth)
    actual = truth.cpu().double()
    low = torch.minimum(samples.amin(dim=(0, 1)).cpu().double(), actual.amin(dim=0))
    high = torch.maximum(samples.amax(dim=(0, 1)).cpu().double(), actual.amax(dim=0))
    width = torch.where(high > low, high - low, 1.0)
    points = torch.rand(truth.shape, generator=random_stream(seed, 0, "tarp"), dtype=torch.float64)

    def count_nearer(errors: Tensor, from_point: Tensor) -> Tensor:
        # |draw - point|^2 - |truth - point|^2, in a form that is exactly 0 for a tie.
        steps = errors / width
        return _count_below_and_tied((steps * (steps + 2 * from_point[:, None])).sum(dim=2))

    below, tied = map_rows(count_nearer, samples, truth, (actual - low) / width - points).unbind(1)
    return _random_position(below, tied, seed) / (samples.shape[1] + 1)


def _count_below_and_tied(errors: Tensor) -> Tensor:
    return torch.stack([(errors < 0).sum(dim=1), (errors == 0).sum(dim=1)], dim=1).double()


def _random_position(below: Tensor, tied: Tensor, seed: int) -> Tensor:
    """Uniform over the ranks that the truth could take, where rank r spans [r, r + 1)."""
    generator = random_stream(seed, 0, "rank ties")
    return below + (tied + 1) * torch.rand(below.shape, generator=generator, dtype=below.dtype)
