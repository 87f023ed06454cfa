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
from lgan.figures.viewing import on_model_view
from lgan.metrics.calibration import rank_positions
from lgan.metrics.held_out import QUICK_SHARE, field_of, is_generator
from lgan.metrics.inputs import as_clouds, some_rows
from lgan.metrics.neighbours import nearest_squared
from lgan.metrics.unconditional import row_limit, searched_rows
from lgan.model import Model

BINS = 10
COLOURS = {"baseline": BASELINE, "model": GENERATED}


@on_model_view
def calibration(
    model: Model, data: DataModule, seed: int = 0, baseline: Model | None = None
) -> Figure | None:
    """Interval coverage and ranks for numbers, and the reliability of categories' probabilities.

    Images are judged by their uncertain pixels. None if there is nothing to judge. `baseline`,
    such as `lgan.report.fit_baseline(data)`, is drawn beside the model.
    """
    if is_generator(model, data):
        raise InputError("The calibration figure needs a condition that is no class of images.")
    ranks, categories = {}, {}
    for name, each in (("baseline", baseline), ("model", model)):
        if each is None:
            continue
        field = field_of(each, data, seed)
        predicted = field.predicted(quick=True)
        samples, truth, counted = field.ranked(predicted)
        if counted.any():
            ranks[name] = rank_positions(samples, truth, seed)[counted] / (samples.shape[1] + 1)
        if found := predicted.categories():
            categories[name] = found
    if not (ranks or categories):
        return None
    figure, panels = grid(2 * bool(ranks) + bool(categories), size=(4.0, 3.5))
    if ranks:
        _coverage(panels[0], ranks)
        _ranks(panels[1], ranks)
        if predicted.columns:  # One image has many pixels, so this band would be far too wide.
            _chance_band(panels[0], len(predicted.truth))
    if categories:
        _reliability(panels[-1], categories)
    for axes in panels:
        legend(axes)
    return figure


def _coverage(axes: Axes, ranks: dict[str, Tensor]) -> None:
    """Each rank is a truth's place among its draws, from 0 to 1."""
    levels = np.linspace(0, 1, 51)
    for name, places in ranks.items():
        inside = np.searchsorted(np.sort(np.abs(2 * places.numpy() - 1)), levels) / len(places)
        axes.plot(levels, inside, color=COLOURS[name], label=name)
    _ideal_diagonal(axes, "Coverage", "level of the interval", "share of truths inside")


def _chance_band(axes: Axes, rows: int) -> None:
    levels = np.linspace(0, 1, 101)
    chance = 2 * np.sqrt(levels * (1 - levels) / rows)
    band = levels, levels - chance, levels + chance
    axes.fill_between(*band, color=REAL, alpha=0.12, lw=0, label="chance (95%)")


def _ranks(axes: Axes, ranks: dict[str, Tensor]) -> None:
    for name, places in ranks.items():
        counts, edges = np.histogram(places.numpy(), BINS, (0, 1))
        axes.stairs(counts / len(places), edges, color=COLOURS[name], lw=1.5, label=name)
    axes.axhline(1 / BINS, color=INK, lw=0.8, ls="--")
    axes.set(title="Ranks", xlabel="share of draws below the truth", ylabel="share")


def _reliability(axes: Axes, categories: dict[str, list[tuple[Tensor, Tensor]]]) -> None:
    for name, pairs in categories.items():
        stated = torch.cat([shares.flatten() for shares, _ in pairs]).numpy()
        true = torch.cat([(c[:, None] == torch.arange(s.shape[1])).flatten() for s, c in pairs])
        counts, stated_sums, true_sums = (
            np.histogram(stated, BINS, (0, 1), weights=weights)[0]
            for weights in (None, stated, true.double().numpy())
        )
        kept = counts >= min(5, counts.max())
        points = stated_sums[kept] / counts[kept], true_sums[kept] / counts[kept]
        axes.plot(*points, "o-", color=COLOURS[name], markersize=4, label=name, clip_on=False)
    _ideal_diagonal(axes, "Categories", "predicted probability", "how often true")


def _ideal_diagonal(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    axes.plot([0, 1], [0, 1], color=INK, lw=0.8, ls="--")
    axes.set(title=title, xlabel=x_label, ylabel=y_label, xlim=(0, 1), ylim=(0, 1))


@on_model_view
def copying(model: Model, data: DataModule, seed: int = 0) -> Figure:
    """How near samples and held-out rows lie to the training rows. Copies lie nearer.

    It searches the same training rows as `evaluate_model`.
    """
    if not is_generator(model, data) or not len(data.test.x):
        raise InputError("The copying figure needs an unconditional model and held-out rows.")
    field = field_of(model, data, seed)
    count = round(QUICK_SHARE * row_limit(model.x_encoding.shape))
    samples, train, test = as_clouds(
        samples=field.read(field.generated(count)[0], torch.arange(count)),
        train=searched_rows(data.train.x, field.read, seed)[1],
        test=field.read(data.test.x, some_rows(data.test.x, count, seed, "queries")),
    )
    real, generated = (
        nearest_squared(rows, train).clamp(min=0).sqrt().numpy() for rows in (test, samples)
    )
    figure, (axes,) = grid(1, size=(5.5, 3.5))
    axes.ecdf(real, color=REAL, label="held-out rows")
    axes.ecdf(generated, color=GENERATED, label="samples")
    reach = 1.2 * max(np.quantile(real, 0.95), np.quantile(generated, 0.95))
    axes.set_xlim(0, reach if 0 < reach < math.inf else 1)
    axes.set_xlabel("distance to the nearest training row, in encoded units")
    axes.set_ylabel("share within that distance")
    legend(axes)
    return figure
