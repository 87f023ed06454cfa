"""Judges the draws for each condition against the held-out truth."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from lgan.metrics import calibration, images, scores
from lgan.metrics.chance import count_groups
from lgan.metrics.features import check_images
from lgan.metrics.inputs import as_draws, some_rows

MAX_CONDITIONAL_VALUES = 8_000_000
MAX_ENERGY_PAIRS = 30_000_000
ENOUGH_DRAWS = 200


def evaluate_conditional(
    samples: Tensor,
    truth: Tensor,
    seed: int = 0,
    known: Tensor | None = None,
    groups: Tensor | None = None,
) -> dict[str, float]:
    """Score samples (rows, draws, ...) against the held-out truth (rows, ...), in their units.

    Columns that are constant, and that the model gets right, are left out: they would pass every
    check and hide the others. So is the coverage of an interval that needs more draws. Where
    `known`, shaped like the truth, is False, a value is not scored. Each column needs a known one.
    `groups` numbers each row's group, whose rows err together. Up to 8 million values are scored.

    Returns:
        `crps`, `energy_score`, `rmse`, `spread_error_ratio` and `tarp`; `coverage_50` and
        `coverage_90`, each with its `_worst` column; `rank_spread`, the variance of the truth's
        ranks over a calibrated model's; `crps_skill`, the share of CRPS saved against ignoring
        the condition, and its standard error `crps_skill_error`; `rows` and `columns`.
    """
    samples, truth = as_draws(samples, truth)
    samples = samples[:, : max(ENOUGH_DRAWS, MAX_CONDITIONAL_VALUES // truth.numel())]
    limit = max(2, MAX_CONDITIONAL_VALUES // samples[0].numel())
    kept = some_rows(truth, limit, seed, "evaluated rows").sort().values
    samples, truth = samples[kept].cpu(), truth[kept].cpu()
    known = torch.ones_like(truth).bool() if known is None else known.flatten(1)[kept].cpu()
    first = truth.gather(0, known.byte().argmax(dim=0, keepdim=True))
    if not known.all():
        # Draws that all equal the truth add nothing to any score or distance.
        samples, truth = samples.where(known[:, None], first), truth.where(known, first)
    varies = (truth != first).any(dim=0) | (samples != first).any(dim=1).any(dim=0)
    if varies.any():
        samples, truth, known = samples[..., varies], truth[:, varies], known[:, varies]
    rows, _, columns = samples.shape
    spread_and_error = scores.row_spread_and_error(samples, truth)
    energy_draws = max(2, math.isqrt(MAX_ENERGY_PAIRS // rows))
    results: dict[str, float | Tensor] = {
        "rows": rows,
        "columns": columns,
        **_crps(samples, truth, known),
        "energy_score": scores.energy_score(samples[:, :energy_draws], truth),
        "rmse": spread_and_error[:, 1][known].mean().sqrt(),
        "spread_error_ratio": scores.pooled_spread_ratio(spread_and_error),
        "tarp": calibration.tarp(samples, truth, seed),
    }
    places = calibration.rank_positions(samples, truth, seed) / (samples.shape[1] + 1)
    results["rank_spread"] = 12 * (places[known] - 0.5).square().mean()
    counts = known.sum(dim=0)
    if groups is not None:
        groups = torch.as_tensor(groups).cpu()[kept].unique(return_inverse=True)[1]
        results |= count_groups(groups.numpy())
    for name, level, covered in _coverages(samples, truth, known):
        coverage = covered.sum(dim=0) / counts
        worst = ((coverage - level).abs() * counts.sqrt()).argmax()
        results[name], results[f"{name}_worst"] = covered[known].mean(), coverage[worst]
        if groups is not None and groups.max() > 0:
            sums = (groups.bincount(each.sum(1).double()) for each in (covered, known))
            results[f"{name}_error"] = _ratio(*sums)[1]
        if not known.all():
            results[f"{name}_worst_rows"] = counts[worst]
    return {name: float(value) for name, value in results.items()}


def evaluate_image_posterior(samples: Tensor, truth: Tensor, span: float) -> dict[str, float]:
    """Score samples (rows, draws, C, H, W) against the truth (rows, C, H, W), in their units.

    `span` is the data's range. Keys that end in `_error` are standard errors, taken over images,
    since the pixels of one image err together.

    Returns:
        `psnr_sample` and `ssim_sample` of one draw; `psnr_mean` and `ssim_mean` of the draws' mean,
        whose PSNR is about 3 dB higher in a calibrated model; `averaging_gain`; `coverage_50` and
        `coverage_90` of the uncertain pixels, whose share is `uncertain_pixels`; `energy_score`
        and `energy_score_skill`, the share saved against ignoring the condition; `rows`, `draws`.
    """
    samples, truth = (torch.as_tensor(part).detach().cpu() for part in (samples, truth))
    check_images(1, truth=truth)
    rows, draws, _ = as_draws(samples, truth)[0].shape
    energies = scores.row_energy_score(samples, truth)
    results: dict[str, Any] = {"rows": rows, "draws": draws, "energy_score": energies.mean()}
    mean = torch.stack([row.double().mean(dim=0) for row in samples])
    for name, estimate in (("sample", samples[:, 0]), ("mean", mean)):
        results[f"psnr_{name}"] = images.psnr(estimate, truth, span)
        results[f"ssim_{name}"] = images.ssim(estimate, truth, span)
    # A perfect model that ignores the condition would answer with other true images.
    if rows > 1 and (ignoring := scores.half_mean_distance(truth.flatten(1)[None].double())) > 0:
        results |= skill("energy_score", energies / ignoring)
    single, averaged = images.row_squared_errors(samples, truth).unbind(dim=1)
    if averaged.sum() > 0:
        ratio, error = _ratio(single, averaged)
        results["averaging_gain"] = 10 * math.log10(ratio)
        results["averaging_gain_error"] = 10 / math.log(10) * error / ratio
    shades, true_shades, uncertain = images.uncertain_pixels(samples, truth, span)
    results["uncertain_pixels"] = uncertain.double().mean()
    for name, _, covered in _coverages(shades, true_shades, uncertain):
        results[name], results[f"{name}_error"] = _ratio(covered.sum(1), uncertain.sum(1))
    return {name: float(value) for name, value in results.items()}


def _coverages(
    samples: Tensor, truth: Tensor, counted: Tensor
) -> Iterator[tuple[str, float, Tensor]]:
    """Each interval that the draws allow: its key, its level, and the counted values it holds."""
    for name, level in calibration.COVERAGE_LEVELS.items():
        if counted.any() and samples.shape[1] >= calibration.draws_needed(level):
            yield name, level, calibration.row_coverage(samples, truth, level) * counted


def _crps(samples: Tensor, truth: Tensor, known: Tensor) -> dict[str, Tensor]:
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


def _ratio(above: Tensor, below: Tensor) -> tuple[float, float]:
    """The ratio of two sums over rows, and its standard error, which one row leaves unknown."""
    ratio, rows = above.sum() / below.sum(), len(above)
    scatter = (above - ratio * below).square().sum() * rows / (rows - 1) if rows > 1 else math.inf
    return float(ratio), math.sqrt(scatter) / float(below.sum())
