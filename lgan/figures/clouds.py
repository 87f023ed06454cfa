"""Real rows against generated ones: whole clouds, single columns and pairs of columns."""

import math
from itertools import combinations
from typing import Any, NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor

from lgan.data import DataModule
from lgan.encoding.column import Column
from lgan.figures.panels import dots, frame, marginal, mosaic, positions, suits_mosaic
from lgan.figures.style import GENERATED, REAL, grid, legend
from lgan.figures.viewing import on_model_view
from lgan.latents.embedding import principal_embedding
from lgan.metrics.held_out import makes_images
from lgan.metrics.inputs import some_rows, subsample
from lgan.model import Model
from lgan.model.columns import decoded_columns

POINTS = 2_000
MOST_VALUES = 2_000_000
PIXEL_IMAGES = 200
MOST_MARGINALS = 24
MOST_PAIRS = 12
# Ranking all pairs is quadratic, so it looks at this many columns at most.
RANKED_COLUMNS = 200


class Clouds(NamedTuple):
    """Training rows and as many samples, encoded and decoded (rows, columns)."""

    columns: list[Column]
    real: Tensor
    generated: Tensor
    encoded: tuple[Tensor, Tensor]


def draw_clouds(model: Model, data: DataModule, seed: int = 0, least: int = 1_000) -> Clouds:
    """A conditional model draws its samples at the conditions of the same training rows."""
    x, y, _ = data.train
    is_images = makes_images(model)
    fewest, most = (8, PIXEL_IMAGES) if is_images else (50, POINTS)
    limit = max(fewest, min(most, MOST_VALUES // math.prod(x.shape[1:])))
    index = some_rows(x, limit, seed, "pictured rows")
    count = min(limit, max(least, len(index)))
    n, given = (count, None) if y is None else (count // len(index), y[index])
    samples = model.encoded_samples(n, given, seed, independent=True)
    encoded = x[index], samples.flatten(0, 1).cpu().float()
    decoded = [model.decode(rows) for rows in encoded]
    if is_images:  # As a table, whose rows are pixels and whose columns are channels.
        pixels = (images.movedim(1, -1).flatten(0, 2) for images in decoded)
        decoded = [subsample(rows, 5 * POINTS, seed, "pixels") for rows in pixels]
        columns = _numbered("channel ", x.shape[1])
    else:
        columns = decoded_columns(model.x_encoding)
    real, generated = (rows.flatten(1).double() for rows in decoded)
    return Clouds(columns, real, generated, encoded)


def _numbered(prefix: str, count: int) -> list[Column]:
    return [Column(f"{prefix}{at + 1}", "number", "float64") for at in range(count)]


def side_by_side(left: Any, right: Any, clouds: Clouds, shape: tuple[int, ...]) -> None:
    """The data and the samples on the same scales, in 3-D if the panels are."""
    if suits_mosaic(shape):
        mosaic(left, clouds.real, shape, clouds.real)
        mosaic(right, clouds.generated, shape, clouds.real)
    else:
        columns, points = _coordinates(clouds, 3 if left.name == "3d" else 2)
        for axes, cloud, colour in zip((left, right), points, (REAL, GENERATED), strict=True):
            dots(axes, cloud, colour)
            frame(axes, torch.cat(points), columns)
    left.set_title("Data", fontsize=10)
    right.set_title("Samples", fontsize=10)


def _coordinates(clouds: Clouds, dim: int) -> tuple[list[Column], list[Tensor]]:
    if len(clouds.columns) == dim:
        return clouds.columns, _placed(clouds, list(range(dim)))
    project = principal_embedding(clouds.encoded[0][:500], dim)
    return _numbered("principal axis ", dim), [project(rows) for rows in clouds.encoded]


def _placed(clouds: Clouds, chosen: list[int]) -> list[Tensor]:
    return [
        torch.stack([positions(rows[:, at], clouds.columns[at]) for at in chosen], 1)
        for rows in (clouds.real, clouds.generated)
    ]


def worst_columns(clouds: Clouds, count: int) -> list[int]:
    """The columns whose distribution functions differ most, in their own order."""
    real, generated = (
        rows.nan_to_num(torch.inf).T.sort().values.contiguous()
        for rows in (clouds.real, clouds.generated)
    )
    real_shares, generated_shares = (
        torch.searchsorted(values, real, right=True) / values.shape[1]
        for values in (real, generated)
    )
    gaps = (real_shares - generated_shares).abs().amax(1)
    return sorted(gaps.topk(min(count, len(gaps))).indices.tolist())


def draw_marginals(panels: list[Any], clouds: Clouds) -> None:
    for at, axes in zip(worst_columns(clouds, len(panels)), panels, strict=True):
        column = clouds.columns[at]
        marginal(axes, clouds.real[:, at], clouds.generated[:, at], column)
        if axes is panels[0] or (column.missing_share and column.kind != "category"):
            legend(axes)


@on_model_view
def marginals(model: Model, data: DataModule, seed: int = 0) -> Figure:
    """Each column's real and generated shares. Of many columns, the 24 that fit worst.

    An image's channels count as its columns. Axes leave out values far beyond the 1% and 99%
    quantiles.
    """
    clouds = draw_clouds(model, data, seed, POINTS)
    figure, panels = grid(min(len(clouds.columns), MOST_MARGINALS))
    draw_marginals(panels, clouds)
    if len(panels) < len(clouds.columns):
        figure.suptitle(f"The {len(panels)} of {len(clouds.columns):,} columns that fit worst")
    return figure


@on_model_view
def pairs(model: Model, data: DataModule, seed: int = 0) -> Figure | None:
    """Real and generated rows for the 12 most correlated pairs of columns. None for one column."""
    clouds = draw_clouds(model, data, seed, least=0)
    if len(clouds.columns) < 2:
        return None
    chosen = _related_pairs(clouds)
    figure, panels = grid(len(chosen), size=(3.0, 2.8) if len(chosen) > 1 else (5.0, 4.5))
    for axes, pair in zip(panels, chosen, strict=True):
        real, generated = _placed(clouds, pair)
        dots(axes, real, REAL, "real")
        dots(axes, generated, GENERATED, "generated")
        frame(axes, torch.cat([real, generated]), [clouds.columns[at] for at in pair])
    legend(panels[0])
    if len(chosen) < (total := len(clouds.columns) * (len(clouds.columns) - 1) // 2):
        figure.suptitle(f"{len(chosen)} strongly correlated pairs, of {total:,}")
    return figure


def _related_pairs(clouds: Clouds) -> list[list[int]]:
    """Pairs by their correlation in either cloud, so that a made-up dependence shows too."""
    kept = worst_columns(clouds, RANKED_COLUMNS)
    strengths = torch.maximum(*(_correlations(rows[:, kept]) for rows in clouds[1:3])).tolist()
    ranked = sorted(combinations(range(len(kept)), 2), key=lambda at: -strengths[at[0]][at[1]])
    return [[kept[first], kept[second]] for first, second in sorted(ranked[:MOST_PAIRS])]


def _correlations(rows: Tensor) -> Tensor:
    centred = (rows - rows.nanmean(0)).nan_to_num()
    return centred.T.corrcoef().abs().nan_to_num()
