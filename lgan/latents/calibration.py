"""Calibrates the spread of conditional particles on rows that they never saw.

Components here are (repeats, folds, rows, ...), and the truth is (folds, rows, dim).
"""

import math

import torch
from torch import Tensor

from lgan.latents.conditional import NO_CALIBRATION, Components

# The least gain in log-likelihood, over all held-out rows, that is not put down to chance.
LEAST_GAIN = 3.0
STEPS = 80
# Members of one fold differ by their starting weights alone, and all members by their rows too,
# which no held-out row can measure. This factor allows for it. It was set on regression tables.
DISAGREEMENT = 3.0


def _robust(log_densities: Tensor, truth: Tensor) -> Tensor:
    """Negative log-likelihoods under a mixture with a little Cauchy, so that no wild row rules."""
    fallback = -truth.square().log1p().sum(-1) - 10
    return -torch.logaddexp(log_densities, fallback).flatten()


def _widened(truth: Tensor, amount: float) -> Tensor:
    """A calibration with wider noise and heavier tails. Its effect grows with the dimension."""
    levels = truth.new_tensor([amount - 0.7, amount, amount + 0.9]) / math.sqrt(truth.shape[-1])
    return torch.cat([truth.new_tensor([0.0, 0.0, 1.0, -1.0]), levels])


def held_out_scores(components: Components, truth: Tensor, to_calibrate: bool) -> Tensor:
    """Each row's negative log-likelihood, under the best rough calibration if one is to come.

    Networks grow overconfident long before their means stop improving. Calibration undoes that, so
    it must not be what stops their training.
    """
    pooled = components.pooled(truth.new_zeros(()))
    options = [None, *(_widened(truth, amount) for amount in (0.0, 0.3, 0.6) if to_calibrate)]
    scores = [_robust(pooled.log_density(truth, option), truth) for option in options]
    return min(scores, key=lambda score: float(score.mean()))


def calibrate(components: Components, truth: Tensor) -> Tensor:
    """The calibration of highest likelihood, followed by the whole ensemble's temperature."""

    def total_loss(calibration: Tensor) -> Tensor:
        densities = components.pooled(calibration[0]).log_density(truth, calibration)
        return _robust(densities, truth).sum()

    calibration = _widened(truth, 0.0).requires_grad_()
    optimizer = torch.optim.Adam([calibration], 0.08)
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = 0.08 * (1 - step / STEPS)
        with torch.enable_grad():
            (calibration.grad,) = torch.autograd.grad(total_loss(calibration), calibration)
        optimizer.step()
        calibration.data[0].clamp_(0, 1)
    found, plain = calibration.detach(), truth.new_tensor(NO_CALIBRATION)
    if not total_loss(found) < total_loss(plain) - LEAST_GAIN:
        found = plain
    return torch.cat([found, _temperature(components, found)[None]])


def _temperature(components: Components, calibration: Tensor) -> Tensor:
    """The factor on the spread that carries a calibration from one fold's members to all members.

    The mean of a few members errs by their disagreement, and the calibration has counted that error
    in. The mean of all members doesn't have it, and yet shows more of the disagreement as spread.
    """
    repeats, folds = components.means.shape[:2]
    if repeats == 1 or folds == 1:
        return calibration.new_ones(())
    centres, weights = components.centres(), components.log_weights.exp()
    widening = (calibration[1:4].softmax(0) @ (2 * calibration[4:])).exp()
    variances = widening * (2 * components.log_scales).exp() + (components.means - centres) ** 2
    within = (weights * variances).sum(-1).mean(0)
    surplus = DISAGREEMENT * centres.var(0)[..., 0] / repeats * (1 + (1 - calibration[0]) ** 2)
    return (within / (within + surplus)).mean().sqrt()
