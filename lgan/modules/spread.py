"""Chooses the temperature of a conditional model's noise, from trials on held-out rows."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from lgan.modules.stages import errors_worse

TEMPERATURES = (0.8, 0.9, 1.1, 1.25, 1.5, 2.0, 3.0)
COLDEST, HOTTEST = 0.5, 3.0
BISECTIONS = 6


def best_scoring_temperature(scores_at: Callable[[float], Tensor]) -> float:
    """The temperature with the lowest score, if it is clearly better than 1."""
    trials = {value: scores_at(value) for value in (1.0, *TEMPERATURES)}
    best = min(trials, key=lambda value: float(trials[value].mean()))
    return best if errors_worse(trials[best], trials[1.0]) < -1 else 1.0


def spread_and_error(samples: Tensor, truth: Tensor) -> Tensor:
    """For each row, (rows, 2): the variance of its samples, and the squared error of their mean.

    The error is that of a mean of endless samples, so the two agree when a model is calibrated.
    """
    mean, count = samples.mean(1), samples.shape[1]
    # Several times faster than `var` along this axis.
    spread = (samples - mean[:, None]).flatten(1).square().mean(1) * (count / (count - 1))
    error = (mean - truth).flatten(1).square().mean(1) - spread / count
    return torch.stack([spread, error], 1)


def calibrated_temperature(spreads_at: Callable[[float], Tensor]) -> float:
    """The temperature at which the samples spread as far as their mean errs.

    A score on images is too flat near its best to choose by, and it prefers too little spread.
    """

    def shortfall(spreads: Tensor) -> float:
        """In standard errors."""
        return errors_worse(spreads[:, 1], spreads[:, 0])

    first = shortfall(spreads_at(1.0))
    if abs(first) < 1:
        return 1.0
    low, high = (1.0, HOTTEST) if first > 0 else (COLDEST, 1.0)
    for _ in range(BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if shortfall(spreads_at(middle)) > 0 else (low, middle)
    return math.sqrt(low * high)
