"""Scores a model on held-out rows, and calibrates its spread there."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from lgan.data import Rows
from lgan.metrics.scores import half_mean_distance, row_energy_score, row_spread_and_error
from lgan.model import Model
from lgan.nets import is_image
from lgan.recipes.sizes import rows_within
from lgan.training.stopping import errors_worse

CLOUD_SAMPLES = 1024
TEMPERATURES = (1.0, 0.8, 0.9, 1.1, 1.25, 1.5, 2.0, 3.0)
COLDEST, HOTTEST = 0.5, 3.0
BISECTIONS = 6


def energy_scores(model: Model, rows: Rows, random: torch.Generator) -> Tensor:
    """Each row's energy score, in encoded units. It is proper, and has nothing to tune.

    So it compares any two models of the same rows, whatever their latents and objectives.
    """
    if rows.y is not None:
        parts = draws_for(model, rows, 2 if is_image(rows.x.shape[1:]) else 8, random)
        return torch.cat([_unless_broken(row_energy_score, x, part.x) for x, part in parts])
    count = min(CLOUD_SAMPLES, rows_within(rows.x.shape[1:], 2**18, 32))
    samples = model(model.latent.draw_stratified(count, random)).flatten(1)
    centre = rows.x.flatten(1).mean(0)  # Distances come from products, which lose digits far off.
    samples, real = samples - centre, rows.x.flatten(1) - centre
    return torch.cdist(real, samples).mean(1) - half_mean_distance(samples[None])


def _unless_broken(score: Callable[[Tensor, Tensor], Tensor], samples: Tensor, x: Tensor) -> Tensor:
    """The metrics refuse NaN, but a check in training must only rank it last."""
    return score(samples, x) if samples.isfinite().all() else torch.full((len(x),), torch.nan)


def draws_for(
    model: Model, rows: Rows, count: int, random: torch.Generator, folds: Tensor | None = None
) -> Iterator[tuple[Tensor, Rows]]:
    """Samples (rows, count, ...) at the rows' conditions, a few rows at a time, with those rows."""
    assert rows.y is not None
    # Either the samples or the conditions may be what takes the memory.
    size = rows_within((count, *rows.x.shape[1:]), 2**17 if rows.x.ndim == 4 else 2**15, 1)
    size = min(size, rows_within(rows.y.shape[1:], 2**20, 1))
    for start in range(0, len(rows.x), size):
        at = slice(start, start + size)
        part = Rows(rows.x[at], rows.y[at], rows.index[at])
        draws = model.latent.draw(len(part.x), count, random)
        yield model(draws, part.y, None if folds is None else folds[at]), part


def best_scoring_temperature(scores_at: Callable[[float], Tensor]) -> float:
    """The factor on the noise with the lowest score, if it is clearly better than 1."""
    trials = {value: scores_at(value) for value in TEMPERATURES}
    best = min(trials, key=lambda value: float(trials[value].mean()))
    return best if errors_worse(trials[best], trials[1.0]) < -1 else 1.0


def spread_and_error(samples: Tensor, truth: Tensor) -> Tensor:
    """(rows, 2): the squared error that the samples expect of their mean, and the real one."""
    return row_spread_and_error(samples, truth).mean(2)


def calibrated_temperature(spreads_at: Callable[[float], Tensor]) -> float:
    """The factor on the noise at which the samples spread as far as their mean errs.

    A score on images is too flat near its best to choose by, and it prefers too little spread.
    """

    def shortfall(value: float) -> float:
        expected, real = spreads_at(value).T
        return errors_worse(real, expected)

    if abs(first := shortfall(1.0)) < 1:
        return 1.0
    low, high = (1.0, HOTTEST) if first > 0 else (COLDEST, 1.0)
    for _ in range(BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if shortfall(middle) > 0 else (low, middle)
    return math.sqrt(low * high)
