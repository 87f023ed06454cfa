"""Scores of conditional samples (rows, draws, dims) against the truth (rows, dims)."""

import numpy as np
import torch
from torch import Tensor

from lgan.metrics.inputs import VALUES_PER_CHUNK, map_rows


def crps(samples: Tensor, truth: Tensor) -> Tensor:
    """The continuous ranked probability score, averaged over rows and columns. Lower is better."""
    return row_crps(samples, truth).mean()


def energy_score(samples: Tensor, truth: Tensor) -> Tensor:
    """CRPS with the Euclidean distance, which also sees dependence between the columns."""
    return row_energy_score(samples, truth).mean()


def spread_error_ratio(samples: Tensor, truth: Tensor) -> Tensor:
    """The draws' spread over the error of their mean. 1 is calibrated, and less overconfident."""
    return pooled_spread_ratio(row_spread_and_error(samples, truth))


def row_crps(samples: Tensor, truth: Tensor) -> Tensor:
    """E|X - truth| - E|X - X'| / 2 as (rows, dims), unbiased for any number of draws."""
    return map_rows(lambda errors: errors.abs().mean(1) - half_mean_gap(errors), samples, truth)


def row_energy_score(samples: Tensor, truth: Tensor) -> Tensor:
    """The energy score of each row, unbiased for any number of draws."""
    return map_rows(_energy_score, samples, truth)


def row_spread_and_error(samples: Tensor, truth: Tensor) -> Tensor:
    """(rows, 2, dims): the squared error that the draws expect of their mean, and the real one."""

    def moments(errors: Tensor) -> Tensor:
        # The mean of a few draws is itself off, by one part in `draws` of the variance.
        expected = errors.var(dim=1) * (1 + 1 / errors.shape[1])
        return torch.stack([expected, errors.mean(dim=1).square()], dim=1)

    return map_rows(moments, samples, truth)


def pooled_spread_ratio(spread_and_error: Tensor) -> Tensor:
    """One ratio for each column, so that units don't matter, and then their mean."""
    spread, error = spread_and_error.mean(dim=0)
    informative = error > 0
    if not informative.any():
        return spread.new_ones(())
    return (spread / error)[informative].sqrt().mean()


def half_mean_gap(draws: Tensor) -> Tensor:
    """E|X - X'| / 2 over distinct pairs of (rows, draws, dims), by sorting: (rows, dims)."""
    count = draws.shape[1]
    weights = torch.arange(1 - count, count, 2, dtype=draws.dtype) / (count * (count - 1))
    # NumPy sorts several times faster than torch.
    return torch.from_numpy(np.sort(draws.transpose(1, 2).numpy())) @ weights


def half_mean_distance(draws: Tensor) -> Tensor:
    """E|X - X'| / 2 in the Euclidean norm, over distinct pairs of (rows, draws, dims): (rows,)."""
    count = draws.shape[1]
    centred = draws - draws.mean(dim=1, keepdim=True)
    # Summing in place leaves nothing between the large blocks to fragment the heap.
    gaps, step = centred.new_zeros(len(centred)), max(1, VALUES_PER_CHUNK // count**2)
    for rows, total in zip(centred.split(step), gaps.split(step), strict=True):
        for block in rows.split(max(1, VALUES_PER_CHUNK // count), dim=1):
            total += torch.cdist(block, rows).sum(dim=(1, 2))
    return gaps / (2 * count * (count - 1))


def _energy_score(errors: Tensor) -> Tensor:
    return errors.norm(dim=2).mean(dim=1) - half_mean_distance(errors)
