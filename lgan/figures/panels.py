"""Single panels that several figures share. Values are decoded columns, where NaN is missing."""

from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from lgan.encoding.column import Column
from lgan.figures.style import GENERATED, MOST_LEVELS, REAL, label_axis, level_names
from lgan.figures.tiles import Tiles, draw_sheet
from lgan.model.columns import level_codes, level_shares
from lgan.randomness import random_stream

IMAGES_ACROSS = 6


def view_range(values: Tensor) -> tuple[float, float]:
    """Limits that show all values, unless a few wild ones would flatten the rest."""
    finite = values[values.isfinite()].double().numpy()
    if not finite.size:
        return 0.0, 1.0
    least, low, high, most = np.quantile(finite, [0, 0.01, 0.99, 1])
    if high > low:
        least, most = max(least, 2 * low - high), min(most, 2 * high - low)
    margin = 0.04 * (most - least) or max(0.5, 1e-3 * abs(most))
    return float(least - margin), float(most + margin)


def positions(values: Tensor, column: Column) -> Tensor:
    """Where values go on an axis. Categories are spread out, so that their counts show."""
    if column.kind != "category":
        return values
    jitter = torch.rand(len(values), generator=random_stream(0, 0, f"jitter {column.name}"))
    return level_codes(values, column) + 0.6 * (jitter - 0.5)


def dots(axes: Any, points: Tensor, colour: str, label: str | None = None) -> None:
    """Points (rows, 2 or 3), smaller and fainter as they get more."""
    size, alpha = (4.0, 0.6) if len(points) < 500 else (2.4, 0.45)
    style = {"markersize": size, "markeredgewidth": 0, "alpha": alpha, "rasterized": True}
    axes.plot(*points.T.numpy(), "o", color=colour, label=label, **style)


def frame(axes: Any, points: Tensor, columns: list[Column]) -> None:
    """Label the axes, and fit their limits to the points."""
    for side, values, column in zip("xyz", points.T, columns, strict=False):
        label_axis(axes, side, column)
        axes.set(**{f"{side}lim": view_range(values)})


def marginal(axes: Axes, real: Tensor, generated: Tensor, column: Column) -> None:
    """One column's shares, real beside generated."""
    if column.kind == "category":
        _level_bars(axes, real, generated, column)
        return
    both = torch.cat([real, generated])
    low, high = view_range(both)
    edges = np.linspace(low, high, 1 + int(np.clip(1.5 * len(real) ** 0.5, 10, 50)))
    distinct = both[both.isfinite()].unique().double()
    step = float(distinct.diff().min()) if len(distinct) > 1 else 0.0
    if step > (edges[1] - low) / 10:
        # Bins that hold unequal numbers of a grid's values would show a comb that isn't there.
        width = step * np.ceil((edges[1] - low) / step)
        edges = np.arange(float(distinct[distinct >= low][0]) - step / 2, high + width, width)
    for values, colour, name in ((real, REAL, "real"), (generated, GENERATED, "generated")):
        missing = float(values.isnan().double().mean())
        label = f"{name} ({missing:.1%} missing)" if column.missing_share else name
        shares = np.histogram(values[values.isfinite()].numpy(), edges)[0] / len(values)
        look: dict[str, Any] = {"fill": True, "alpha": 0.35} if name == "real" else {"lw": 1.4}
        axes.stairs(shares, edges, color=colour, label=label, **look)
    axes.margins(y=0.25)  # Room for the legend.
    label_axis(axes, "x", column)


def _level_bars(axes: Axes, real: Tensor, generated: Tensor, column: Column) -> None:
    shares = torch.cat([level_shares(values[None], column) for values in (real, generated)])
    names = level_names(column)
    if len(names) > MOST_LEVELS:
        order = shares[0].argsort(descending=True, stable=True)
        common, rare = order[: MOST_LEVELS - 1], order[MOST_LEVELS - 1 :]
        names = [*(names[at] for at in common), f"({len(rare)} others)"]
        shares = torch.cat([shares[:, common], shares[:, rare].sum(1, keepdim=True)], 1)
    at = np.arange(len(names))
    axes.barh(at - 0.2, shares[0].numpy(), 0.4, color=REAL, alpha=0.45, label="real")
    axes.barh(at + 0.2, shares[1].numpy(), 0.4, color=GENERATED, label="generated")
    axes.set_yticks(at, names)
    axes.invert_yaxis()
    label_axis(axes, "x", Column(column.name, "number", "float64"))


def suits_mosaic(shape: tuple[int, ...]) -> bool:
    """Whether rows are best seen as pictures, with or without a channel axis."""
    return len(shape) in (2, 3) and min(shape[-2:]) >= 6


def mosaic(axes: Axes, rows: Tensor, shape: tuple[int, ...], real: Tensor) -> None:
    """The first rows of an array that is shaped like images, on the scale of the real ones."""
    images, real = (
        part[: IMAGES_ACROSS**2].reshape(-1, *(1, *shape)[-3:]) for part in (rows, real)
    )
    blanks = images.new_full((-len(images) % IMAGES_ACROSS, *images.shape[1:]), torch.nan)
    draw_sheet(
        axes, Tiles.like(real)(torch.cat([images, blanks]).unflatten(0, (-1, IMAGES_ACROSS)))
    )
