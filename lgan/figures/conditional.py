"""A conditional model's predictions against the truth."""

from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from lgan.data import DataModule, Rows
from lgan.encoding.column import Column
from lgan.errors import InputError
from lgan.figures.panels import IMAGES_ACROSS, dots, frame, mosaic, suits_mosaic, view_range
from lgan.figures.style import (
    BASELINE,
    GENERATED,
    MOST_LEVELS,
    REAL,
    label_axis,
    legend,
    level_names,
    plain,
)
from lgan.metrics.held_out import Field, field_of
from lgan.metrics.inputs import subsample
from lgan.model import Model
from lgan.model.columns import decoded_columns, level_codes, level_shares

PICTURED_ROWS = 120
PICTURED_DRAWS = 400
MOST_VALUES = 4_000_000
LEVELS = torch.tensor([0.05, 0.25, 0.5, 0.75, 0.95], dtype=torch.float64)


def panel_count(model: Model, most: int) -> int:
    encoding = model.x_encoding
    return 1 if suits_mosaic(encoding.shape) else min(most, len(encoding.names))


def draw_predictions(panels: list[Any], model: Model, data: DataModule, seed: int = 0) -> None:
    """A panel for each of the first targets: bands along a lone condition, or else the truth."""
    if model.y_encoding is None:
        raise InputError("Predictions need a conditional model.")
    field, held_out = field_of(model, data, seed), len(data.test.x) > 0
    rows, title = (data.test, "Held-out rows") if held_out else (data.train, "Training rows")
    shape, size = model.x_encoding.shape, len(model.x_encoding.names)
    if suits_mosaic(shape):
        x, y = _some(rows, IMAGES_ACROSS, seed)
        images = torch.cat([model.decode(x)[:, None], field.draws(IMAGES_ACROSS - 1, y)], 1)
        mosaic(panels[0], images.flatten(0, 1), shape, images[:, 0])
        panels[0].set_title(f"{title} (left) and samples", fontsize=10)
        return
    count = max(10, min(PICTURED_ROWS, MOST_VALUES // (size * PICTURED_DRAWS)))
    x, y = _some(rows, count, seed)
    truth = model.decode(x).flatten(1).double()
    samples = field.draws(PICTURED_DRAWS, y).flatten(2).double()
    condition, *others = decoded_columns(model.y_encoding)
    columns = decoded_columns(model.x_encoding)
    for at, (axes, column) in enumerate(zip(panels, columns, strict=False)):
        if column.kind == "category":
            _probabilities(axes, samples[..., at], truth[:, at], column)
        elif others or condition.kind == "category":
            _intervals(axes, samples[..., at], truth[:, at], column)
        else:
            _bands(axes, field, at, count)
            continue
        axes.set_title(f"{title}: {plain(column.name, 20)}", fontsize=10)


def _some(rows: Rows, count: int, seed: int) -> tuple[Tensor, Tensor]:
    assert rows.y is not None
    index = subsample(rows.index, count, seed, "pictured rows")
    return rows.x[index], rows.y[index]


def _intervals(axes: Axes, draws: Tensor, truth: Tensor, column: Column) -> None:
    low, _, median, _, high = draws.nanquantile(LEVELS, dim=1).numpy()
    axes.vlines(median, low, high, color=GENERATED, alpha=0.4, lw=1.2, label="90% interval")
    axes.plot(median, truth.numpy(), "o", color=REAL, markersize=3, label="truth")
    limits = view_range(torch.cat([truth, torch.from_numpy(np.concatenate([low, high]))]))
    axes.plot(limits, limits, color=BASELINE, lw=0.8)
    axes.set(xlim=limits, ylim=limits)
    label_axis(axes, "x", column, "predicted median")
    label_axis(axes, "y", column)
    legend(axes)


def _probabilities(axes: Axes, draws: Tensor, truth: Tensor, column: Column) -> None:
    """For the rows of each true level, the mean probability that each level was given."""
    shares, codes = level_shares(draws, column), level_codes(truth, column)
    counts = codes.bincount(minlength=shares.shape[1])
    shown = counts.topk(min(MOST_LEVELS, len(counts))).indices.sort().values
    table = torch.stack([shares[codes == level][:, shown].mean(0) for level in shown]).numpy()
    axes.imshow(table, cmap="Oranges", vmin=0, vmax=1.8, aspect="auto")
    for (row, place), share in np.ndenumerate(table):
        if share >= 0.005:
            axes.text(place, row, f"{share:.0%}", ha="center", va="center", fontsize=7)
    names = [level_names(column)[level] for level in shown]
    axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("mean predicted probability", fontsize=9)
    axes.set_ylabel("truth", fontsize=9)


def _bands(axes: Axes, field: Field, at: int, count: int) -> None:
    model, data, seed = field.model, field.data, field.seed
    given = model.y_encoding
    assert given is not None

    def points(x: Tensor, y: Tensor) -> Tensor:
        values = model.decode(y, given).flatten(1)[:, 0], model.decode(x).flatten(1)[:, at]
        return torch.stack([part.double() for part in values], 1)

    x, y = _some(data.train, 1_000, seed)
    train = points(x, y)
    order = train[:, 0].argsort()[: int(train[:, 0].isfinite().sum())]
    knots = order[torch.linspace(0, len(order) - 1, count).long().unique()]
    draws = field.draws(PICTURED_DRAWS, y[knots]).flatten(2)[..., at]
    quantiles, along = draws.double().nanquantile(LEVELS, dim=1).numpy(), train[knots, 0].numpy()
    for edge, label, alpha in ((0, "90% band", 0.18), (1, "50% band", 0.3)):
        low, high = quantiles[edge], quantiles[-1 - edge]
        axes.fill_between(along, low, high, color=GENERATED, alpha=alpha, lw=0, label=label)
    axes.plot(along, quantiles[2], color=GENERATED, lw=1.2)
    dots(axes, train, BASELINE, "training")
    if len(data.test.x):
        test = points(*_some(data.test, 300, seed))
        axes.plot(*test.T.numpy(), "o", color=REAL, markersize=3.5, label="held out")
        train = torch.cat([train, test])
    frame(axes, train, [decoded_columns(given)[0], decoded_columns(model.x_encoding)[at]])
    axes.set_title("Prediction bands", fontsize=10)
    legend(axes)
