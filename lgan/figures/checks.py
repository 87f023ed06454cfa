"""Checks on held-out rows: whether a model is as sure as it should be, and whether it copies."""

import math

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from lgan.data import DataModule
from lgan.errors import InputError
from lgan.figures.style import BASELINE, GENERATED, INK, REAL, grid, legend
from lgan.metrics import calibration_ranks
from lgan.metrics.features import map_images, thumbnails
from lgan.metrics.held_out import Predicted, predict_held_out, rounded_samples
from lgan.metrics.held_out_images import (
    generated_images,
    held_out_posterior,
    image_encoding,
    is_image_posterior,
    makes_images,
)
from lgan.metrics.image_evaluation import image_limit, searched_images
from lgan.metrics.images import uncertain_pixels
from lgan.metrics.inputs import some_rows, subsample
from lgan.model import Model
from lgan.randomness import random_stream

BINS = 10
QUERIES = 500
# Of the images that a test generates, which are its main cost.
IMAGE_SHARE = 0.25
SEARCHED_ROWS, SEARCHED_VALUES = 50_000, 5_000_000


def calibration(
    model: Model, data: DataModule, seed: int = 0, baseline: Model | None = None
) -> Figure | None:
    """Interval coverage and ranks for numbers, and the reliability of categories' probabilities.

    Images are judged by their uncertain pixels. None if there is nothing to judge.
    """
    if makes_images(model):
        return _pixel_calibration(model, data, seed, baseline)
    predicted = predict_held_out(model, data, seed)
    has_numbers, has_categories = bool(predicted.numbers().columns), bool(predicted.categories())
    if not (has_numbers or has_categories):
        return None
    figure, panels = grid(2 * has_numbers + has_categories, size=(4.0, 3.5))
    contenders = [("model", GENERATED, predicted)]
    if baseline is not None:
        contenders.insert(0, ("baseline", BASELINE, predict_held_out(baseline, data, seed)))
    for name, colour, each in contenders:
        if has_numbers:
            _coverage(panels[0], panels[1], _rank_shares(each, seed), name, colour)
        if has_categories:
            _reliability(panels[-1], each, name, colour)
    if has_numbers:
        levels = np.linspace(0, 1, 101)
        chance = 2 * np.sqrt(levels * (1 - levels) / len(predicted.truth))
        band = levels, levels - chance, levels + chance
        panels[0].fill_between(*band, color=REAL, alpha=0.12, lw=0, label="chance (95%)")
        _ideal_ranks(*panels[:2])
    if has_categories:
        _ideal_diagonal(panels[-1], "Categories", "predicted probability", "how often true")
    for axes in panels:
        legend(axes)
    return figure


def _pixel_calibration(
    model: Model, data: DataModule, seed: int, baseline: Model | None
) -> Figure | None:
    if not is_image_posterior(model, data):
        raise InputError("The calibration figure of images needs a condition that is no class.")
    figure, panels = grid(2, size=(4.0, 3.5))
    for name, colour, each in (("baseline", BASELINE, baseline), ("model", GENERATED, model)):
        if each is None:
            continue
        samples, truth = held_out_posterior(each, data, seed, IMAGE_SHARE)
        samples, truth, uncertain = uncertain_pixels(samples, truth, image_encoding(data).span)
        ranks = calibration_ranks(samples, truth, seed)[uncertain]
        # With so few draws, whole ranks would fall unevenly among the bins.
        places = ranks + torch.rand(len(ranks), generator=random_stream(seed, 0, "rank places"))
        if len(ranks):
            _coverage(panels[0], panels[1], (places / (samples.shape[1] + 1)).numpy(), name, colour)
    if not panels[0].lines:
        return None
    _ideal_ranks(*panels)
    for axes in panels:
        legend(axes)
    return figure


def _ideal_ranks(curve: Axes, histogram: Axes) -> None:
    _ideal_diagonal(curve, "Coverage", "level of the interval", "share of truths inside")
    histogram.axhline(1 / BINS, color=INK, lw=0.8, ls="--")
    histogram.set(title="Ranks", xlabel="share of draws below the truth", ylabel="share")


def _rank_shares(predicted: Predicted, seed: int) -> np.ndarray:
    """Each known truth's place among its draws, which is uniform if the model is calibrated."""
    samples, truth, _ = predicted.numbers(seed)
    ranks = calibration_ranks(samples, truth.nan_to_num(), seed)
    # Constant columns would pass whatever the model does, and hide the others.
    varies = (samples != samples[:1, :1]).any(1).any(0)
    counted = ~truth.isnan() & (varies | ~varies.any())
    return ((ranks[counted] + 0.5) / (samples.shape[1] + 1)).numpy()


def _coverage(curve: Axes, histogram: Axes, ranks: np.ndarray, name: str, colour: str) -> None:
    levels = np.linspace(0, 1, 51)
    inside = np.searchsorted(np.sort(np.abs(2 * ranks - 1)), levels) / len(ranks)
    curve.plot(levels, inside, color=colour, label=name)
    counts, edges = np.histogram(ranks, BINS, (0, 1))
    histogram.stairs(counts / len(ranks), edges, color=colour, lw=1.5, label=name)


def _reliability(axes: Axes, predicted: Predicted, name: str, colour: str) -> None:
    pairs = predicted.categories()
    stated = torch.cat([shares.flatten() for shares, _ in pairs]).numpy()
    true = torch.cat([(c[:, None] == torch.arange(s.shape[1])).flatten() for s, c in pairs]).numpy()
    counts, stated_sums, true_sums = (
        np.histogram(stated, BINS, (0, 1), weights=weights)[0]
        for weights in (None, stated, true.astype(float))
    )
    kept = counts >= min(5, counts.max())
    points = stated_sums[kept] / counts[kept], true_sums[kept] / counts[kept]
    axes.plot(*points, "o-", color=colour, markersize=4, label=name, clip_on=False)


def _ideal_diagonal(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    axes.plot([0, 1], [0, 1], color=INK, lw=0.8, ls="--")
    axes.set(title=title, xlabel=x_label, ylabel=y_label, xlim=(0, 1), ylim=(0, 1))


def copying(model: Model, data: DataModule, seed: int = 0) -> Figure:
    """How near samples and held-out rows lie to the training rows. Copies lie nearer."""
    if (model.conditional and not data.classes) or not len(data.test.x):
        raise InputError("The copying figure needs an unconditional model and held-out rows.")
    samples, train, test = _compared_rows(model, data, seed)
    train = train.flatten(1).double()

    def distances(rows: Tensor) -> np.ndarray:
        parts = rows.flatten(1).double().split(50)
        return torch.cat([torch.cdist(part, train).amin(1) for part in parts]).numpy()

    figure, (axes,) = grid(1, size=(5.5, 3.5))
    real, generated = distances(test), distances(samples)
    axes.ecdf(real, color=REAL, label="held-out rows")
    axes.ecdf(generated, color=GENERATED, label="samples")
    reach = 1.2 * max(np.quantile(real, 0.95), np.quantile(generated, 0.95))
    axes.set_xlim(0, reach if 0 < reach < math.inf else 1)
    axes.set_xlabel("distance to the nearest training row, in encoded units")
    axes.set_ylabel("share within that distance")
    legend(axes)
    return figure


def _compared_rows(model: Model, data: DataModule, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Samples, training rows and held-out rows, encoded. Images come as thumbnails."""
    if not makes_images(model):
        limit = max(QUERIES, min(SEARCHED_ROWS, SEARCHED_VALUES // data.train.x[0].numel()))
        train = subsample(data.train.x, limit, seed, "searched rows")
        test = subsample(data.test.x, QUERIES, seed, "queries")
        return rounded_samples(model, QUERIES, seed), train, test
    count = min(QUERIES, round(IMAGE_SHARE * image_limit(model.x_encoding.shape)))
    samples = thumbnails(generated_images(model, data, count, seed)[0])
    test = map_images(thumbnails, data.test.x, some_rows(data.test.x, count, seed, "queries"))
    return samples, searched_images(data.train.x, seed)[1], test
