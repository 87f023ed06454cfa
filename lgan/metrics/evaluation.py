"""All the metrics for one model, on subsamples that keep the work to seconds."""

import math
from contextlib import suppress

import torch
from torch import Tensor

from lgan.errors import ConvergenceError, InputError
from lgan.metrics import calibration, classifier, neighbours, scores
from lgan.metrics.divergence import default_eps, sinkhorn_with_floor
from lgan.metrics.inputs import as_clouds, as_draws, subsample
from lgan.metrics.verdicts import COVERAGE_LEVELS
from lgan.transport import sinkhorn_divergence

MAX_CLOUD_ROWS = 2_000
MAX_TRANSPORT_ROWS = 1_000
MAX_SEARCHED_VALUES = 20_000_000
MAX_SEARCHED_ROWS = 200_000
RESHUFFLES = 3
NEIGHBOURS = 3

MAX_CONDITIONAL_VALUES = 8_000_000
MAX_ENERGY_PAIRS = 30_000_000
ENOUGH_DRAWS = 200


def evaluate_samples(
    samples: Tensor, train: Tensor, test: Tensor, seed: int = 0
) -> dict[str, float]:
    """Compare unconditional samples with held-out rows, beside what the training rows score.

    A metric that the sets are too small for, or whose solve did not converge, is left out.
    """
    if not len(test):
        raise InputError("There are no held-out rows to evaluate on. Raise test_fraction.")
    searched = min(MAX_SEARCHED_ROWS, MAX_SEARCHED_VALUES // torch.as_tensor(test[0]).numel())
    samples, train, test = as_clouds(
        samples=subsample(samples, MAX_CLOUD_ROWS, seed, "evaluated samples"),
        train=subsample(train, max(searched, MAX_CLOUD_ROWS), seed, "evaluated train"),
        test=subsample(test, MAX_CLOUD_ROWS, seed, "evaluated test"),
    )
    results: dict[str, float | Tensor] = {"rows": len(test)}
    with suppress(ConvergenceError):
        results |= _transport(samples, train, test[:MAX_TRANSPORT_ROWS], seed)
    results |= support(samples, train, test)
    if (paired := min(len(samples), len(test))) >= classifier.MIN_ROWS:
        # Small sets are learned in few steps, and wide ones are dear for each step.
        steps = min(100 + paired // 2, 100 + 50_000 // test.shape[1])
        results |= {"c2st": classifier.c2st(samples, test, seed, steps), "c2st_rows": paired}
    results |= copying(samples, train, test)
    return {name: float(value) for name, value in results.items()}


def evaluate_conditional(
    samples: Tensor, truth: Tensor, seed: int = 0, known: Tensor | None = None
) -> dict[str, float]:
    """Score samples (rows, draws, ...) against the held-out truth (rows, ...), in their units.

    Columns that are constant, and that the model gets right, are left out: they would pass every
    check and hide the others. So is the coverage of an interval that needs more draws. Where
    `known`, shaped like the truth, is False, a value is not scored. Each column needs a known one.
    """
    samples, truth = as_draws(samples, truth)
    samples = samples[:, : max(ENOUGH_DRAWS, MAX_CONDITIONAL_VALUES // truth.numel())]
    limit = max(2, MAX_CONDITIONAL_VALUES // samples[0].numel())
    kept = subsample(torch.arange(len(truth)), limit, seed, "evaluated rows").sort().values
    samples, truth = samples[kept].cpu(), truth[kept].cpu()
    known = torch.ones_like(truth).bool() if known is None else known.flatten(1)[kept].cpu()
    first = truth.gather(0, known.byte().argmax(dim=0, keepdim=True))
    if not known.all():
        # Draws that all equal the truth add nothing to any score or distance.
        samples, truth = samples.where(known[:, None], first), truth.where(known, first)
    varies = (truth != first).any(dim=0) | (samples != first).any(dim=1).any(dim=0)
    if varies.any():
        samples, truth, known = samples[..., varies], truth[:, varies], known[:, varies]
    rows, draws, columns = samples.shape
    spread_and_error = scores.row_spread_and_error(samples, truth)
    energy_draws = max(2, math.isqrt(MAX_ENERGY_PAIRS // rows))
    results: dict[str, float | Tensor] = {
        "rows": rows,
        "columns": columns,
        **_skill(samples, truth, known),
        "energy_score": scores.energy_score(samples[:, :energy_draws], truth),
        "rmse": spread_and_error[:, 1][known].mean().sqrt(),
        "spread_error_ratio": scores.pooled_spread_ratio(spread_and_error),
        "tarp": calibration.tarp(samples, truth, seed),
    }
    for name, level in COVERAGE_LEVELS.items():
        if draws >= calibration.draws_needed(level):
            covered, counts = calibration.row_coverage(samples, truth, level), known.sum(dim=0)
            coverage = (covered * known).sum(dim=0) / counts
            worst = ((coverage - level).abs() * counts.sqrt()).argmax()
            results[name], results[f"{name}_worst"] = covered[known].mean(), coverage[worst]
            if not known.all():
                results[f"{name}_worst_rows"] = counts[worst]
    return {name: float(value) for name, value in results.items()}


def support(samples: Tensor, train: Tensor, test: Tensor) -> dict[str, Tensor]:
    """Precision and recall, beside those of as many training rows. Nothing for tiny sets."""
    results: dict[str, Tensor] = {}
    size = min(len(samples), len(train))
    if min(size, len(test)) > NEIGHBOURS:
        for suffix, cloud in (("", samples), ("_floor", train)):
            precision, recall = neighbours.precision_recall(cloud[:size], test, NEIGHBOURS)
            results |= {f"precision{suffix}": precision, f"recall{suffix}": recall}
    return results


def query_limit(train: Tensor) -> int:
    """A copy shows only if its original is searched, so cut the queries, not the training rows."""
    return max(250, 10**10 // (len(train) * (train[0].numel() + 100)))


def copying(samples: Tensor, train: Tensor, test: Tensor) -> dict[str, float]:
    """The copy rate and the closeness to the training rows, of sets in random order."""
    samples, test = samples[: query_limit(train)], test[: query_limit(train)]
    return {
        "copy_rate": float(neighbours.copy_rate(samples, train, test)),
        "closeness_to_train": float(neighbours.closeness_to_train(samples, train, test)),
        "closeness_rows": min(len(samples), len(test)),
    }


def _transport(samples: Tensor, train: Tensor, test: Tensor, seed: int) -> dict[str, float]:
    size = min(len(samples), len(train), MAX_TRANSPORT_ROWS)
    real = torch.cat([train[:size], test])
    eps = default_eps(real)
    divergence, floor = sinkhorn_with_floor(samples[:size], test, train[:size], eps, seed)
    # The floor is one noisy draw. Dealing the real rows again shows how high chance takes it.
    floors = [floor]
    for shuffle in range(RESHUFFLES):
        dealt = subsample(real, len(real), seed, f"reshuffle {shuffle}")
        floors.append(sinkhorn_divergence(dealt[:size], dealt[size:], eps))
    return {
        "sinkhorn": float(divergence),
        "sinkhorn_floor": float(floor),
        "sinkhorn_floor_max": max(map(float, floors)),
        "sinkhorn_eps": eps,
    }


def _skill(samples: Tensor, truth: Tensor, known: Tensor) -> dict[str, Tensor]:
    """CRPS, and the share of it saved against a perfect model that ignores the condition."""
    crps = scores.row_crps(samples, truth)
    results = {"crps": crps[known].mean()}
    columns = (
        values[mask]
        for values, mask in zip((truth.double() - truth[0].double()).T, known.T, strict=True)
    )
    baseline = torch.cat([scores.half_mean_gap(c[None, :, None])[0] for c in columns])
    if (informative := baseline > 1e-12 * crps.mean(dim=0)).any():
        # Column by column, so that the one with the largest units doesn't decide.
        relative = (crps / baseline).where(known, torch.nan)[:, informative].nanmean(dim=1)
        results |= skill("crps", relative[~relative.isnan()])
    return results


def skill(name: str, relative: Tensor) -> dict[str, Tensor]:
    """The share saved and its standard error, from each row's score over a baseline's mean."""
    error = relative.std() / math.sqrt(len(relative))
    return {f"{name}_skill": 1 - relative.mean(), f"{name}_skill_error": error}
