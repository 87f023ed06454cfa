"""All the metrics for generated images, and for image posteriors, in bounded time and memory."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lgan.metrics import calibration, evaluation, images, neighbours, scores
from lgan.metrics.features import Features, RandomFeatures, check_images, map_images, thumbnails
from lgan.metrics.frechet import frechet_distance
from lgan.metrics.inputs import as_draws, some_rows, subsample
from lgan.metrics.verdicts import COVERAGE_LEVELS

# Each set of images that is generated, or passed through a network, holds this many values.
MAX_IMAGE_VALUES = 50_000_000
MAX_READ_VALUES = 200_000_000
FEWEST_IMAGES = 16
RESHUFFLES = 10


class Labels(NamedTuple):
    """The class (rows,) of each image of each set."""

    samples: Tensor
    train: Tensor
    test: Tensor


def image_limit(shape: tuple[int, ...]) -> int:
    """How many images of this shape a set may hold."""
    return max(FEWEST_IMAGES, min(evaluation.MAX_CLOUD_ROWS, MAX_IMAGE_VALUES // math.prod(shape)))


def searched_images(train: Any, seed: int = 0) -> tuple[Tensor, Tensor]:
    """The positions and thumbnails of the training images among which copies are looked for."""
    shape = tuple(train.shape[1:])
    limit = min(
        evaluation.MAX_SEARCHED_VALUES // thumbnails(torch.zeros(1, *shape)).numel(),
        max(FEWEST_IMAGES, MAX_READ_VALUES // math.prod(shape)),
        evaluation.MAX_SEARCHED_ROWS,
    )
    index = some_rows(train, limit, seed, "searched images")
    return index, map_images(thumbnails, train, index)


def evaluate_images(
    samples: Any,
    train: Any,
    test: Any,
    seed: int = 0,
    features: Features | None = None,
    labels: Labels | None = None,
) -> dict[str, float]:
    """Compare generated images (rows, C, H, W) with held-out ones, beside what training ones score.

    The sets may be read lazily: they need only `len`, `shape` and indexing by a tensor. `features`
    is as in `frechet_with_floor`. With `labels`, it also checks that samples are of their class.
    """
    check_images(2, samples=samples, train=train, test=test)
    limit = image_limit(samples.shape[1:])
    network = RandomFeatures(test) if features is None else features
    generated = some_rows(samples, limit, seed, "evaluated samples")
    held_out = some_rows(test, limit, seed, "evaluated test")
    searched, known = searched_images(train, seed)
    size = min(len(generated), len(searched))
    results = _distances(
        map_images(network, samples, generated[:size]),
        map_images(network, train, searched[:size]),
        map_images(network, test, held_out),
        seed,
    )
    results |= {"rows": len(held_out), "searched_rows": len(searched), "train_rows": len(train)}
    generated, held_out = (rows[: evaluation.query_limit(known)] for rows in (generated, held_out))
    ours, theirs = (
        map_images(thumbnails, samples, generated),
        map_images(thumbnails, test, held_out),
    )
    results |= evaluation.copying(ours, known, theirs)
    results["near_copies"] = neighbours.near_copies(ours, known, theirs)
    if labels is not None:
        classes = labels.train[searched]
        for name, small, wanted in (
            ("class_agreement", ours, labels.samples[generated]),
            ("class_agreement_floor", theirs, labels.test[held_out]),
        ):
            results[name] = (
                (classes[neighbours.nearest_rows(small, known)] == wanted).float().mean()
            )
    return {name: float(value) for name, value in results.items()}


def evaluate_image_posterior(samples: Tensor, truth: Tensor, span: float) -> dict[str, float]:
    """Score samples (rows, draws, C, H, W) against the truth (rows, C, H, W), in their units.

    `span` is the data's range. Keys that end in `_error` are standard errors, taken over images,
    since the pixels of one image err together.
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
        results |= evaluation.skill("energy_score", energies / ignoring)
    single, averaged = images.row_squared_errors(samples, truth).unbind(dim=1)
    if averaged.sum() > 0:
        ratio, error = _ratio(single, averaged)
        results["averaging_gain"] = 10 * math.log10(ratio)
        results["averaging_gain_error"] = 10 / math.log(10) * error / ratio
    shades, true_shades, uncertain = images.uncertain_pixels(samples, truth, span)
    results["uncertain_pixels"] = uncertain.double().mean()
    for name, level in COVERAGE_LEVELS.items():
        if uncertain.any() and draws >= calibration.draws_needed(level):
            covered = calibration.row_coverage(shades, true_shades, level) * uncertain
            results[name], results[f"{name}_error"] = _ratio(covered.sum(1), uncertain.sum(1))
    return {name: float(value) for name, value in results.items()}


def _distances(samples: Tensor, train: Tensor, test: Tensor, seed: int) -> dict[str, Any]:
    """The metrics of features, of which the samples and the training images have equal numbers."""
    results = {"frechet": frechet_distance(samples, test), "frechet_rows": len(samples)}
    # The floor is one noisy draw. Dealing the real rows again shows how high chance takes it.
    floors, real = [frechet_distance(train, test)], torch.cat([train, test])
    # A deal's cost is cubic in the features, and a user's network may give thousands.
    for shuffle in range(RESHUFFLES if real[0].numel() <= 512 else 1):
        dealt = subsample(real, len(real), seed, f"reshuffle {shuffle}")
        floors.append(frechet_distance(dealt[: len(train)], dealt[len(train) :]))
    results |= {"frechet_floor": floors[0], "frechet_floor_max": max(map(float, floors))}
    return results | evaluation.support(samples, train, test)


def _ratio(above: Tensor, below: Tensor) -> tuple[float, float]:
    """The ratio of two sums over rows, and its standard error, which one row leaves unknown."""
    ratio, rows = above.sum() / below.sum(), len(above)
    scatter = (above - ratio * below).square().sum() * rows / (rows - 1) if rows > 1 else math.inf
    return float(ratio), math.sqrt(scatter) / float(below.sum())
