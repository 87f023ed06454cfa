"""An image model's samples: grids beside real images, and posteriors with their uncertainty."""

import math

import torch
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from torch import Tensor

from lgan.data import DataModule
from lgan.errors import InputError
from lgan.figures.style import grid, plain
from lgan.figures.tiles import HEAT, Tiles, channel_note, draw_sheet, heat, planes, tile_size
from lgan.figures.viewing import on_model_view
from lgan.metrics.features import thumbnails
from lgan.metrics.held_out import ImageField, classes_of, is_image_posterior, makes_images
from lgan.metrics.inputs import some_rows
from lgan.metrics.neighbours import nearest_rows
from lgan.metrics.unconditional import searched_rows
from lgan.model import Model

# A picture generates about this many values at most, so large images get fewer tiles.
MOST_VALUES = 5_000_000
ACROSS, MOST_CLASSES = 6, 10
CASES, DRAWS, SHOWN_DRAWS = 6, 16, 4
GRID_INCHES, POSTERIOR_INCHES = 3.9, 10.0


@on_model_view
def image_grid(model: Model, data: DataModule, seed: int = 0, nearest: bool = True) -> Figure:
    """Real images beside samples, with a row for each of the 10 commonest classes, if any.

    `nearest` adds each sample's nearest training image, and takes a search of those.

    One channel is drawn in grey and three in colour. Of any other number, up to three are stacked,
    each on its own scale. Black and white are the extremes of the real images shown, so unbounded
    fields need no settings. Tiles are at most 128 pixels long, and one that is over four times as
    long as it is wide is stretched.
    """
    if not makes_images(model) or is_image_posterior(model, data):
        raise InputError("A grid needs a model of images, with classes or no condition.")
    field = ImageField(model, data, seed)
    encoding = field.encoding
    across = max(2, min(ACROSS, math.isqrt(MOST_VALUES // math.prod(encoding.shape))))
    if data.classes:
        index, names = _rows_by_class(data, across, seed)
        assert data.train.y is not None
        samples = field.draws(across, data.train.y[index[:, 0]])
    else:
        down = max(2, min(2 * across, round(across / _tallness(encoding.shape))))
        rows = some_rows(data.train.x, down * across, seed, "grid")
        index, names = _filled(rows, down * across).view(down, across), []
        samples = field.draws(down * across, None)[0].unflatten(0, index.shape)
    real = encoding.to_units(data.train.x[index.clamp(min=0)])
    tiles = Tiles.like(real.flatten(0, 1))
    sheets = {"Training images": tiles(real.where(index[..., None, None, None] >= 0, torch.nan))}
    sheets["Samples"] = tiles(samples)
    if nearest and samples.isfinite().all():
        searched, known = searched_rows(data.train.x, field.read, seed)
        found = nearest_rows(thumbnails(encoding.from_units(samples.flatten(0, 1))), known)
        among = f" (of {len(searched):,})" * (len(searched) < len(data.train.x))
        images = encoding.to_units(data.train.x[searched[found].view_as(index)])
        sheets[f"Each sample's nearest training image{among}"] = tiles(images)

    width = min(GRID_INCHES, 3 * GRID_INCHES * across / len(index) / _tallness(encoding.shape))
    height = width * len(index) / across * _tallness(encoding.shape)
    figure, panels = grid(len(sheets), size=(max(width, 3.2) + 0.2 * bool(names), height + 0.5))
    for axes, (title, sheet) in zip(panels, sheets.items(), strict=True):
        draw_sheet(axes, sheet)
        axes.set_title(title, fontsize=10)
    panels[0].set_yticks(range(len(names)), names)
    some = f"The {MOST_CLASSES} commonest of {data.classes:,} classes" * (
        data.classes > MOST_CLASSES
    )
    _add_notes(figure, some, channel_note(encoding.shape[0]))
    return figure


@on_model_view
def image_posterior(model: Model, data: DataModule, seed: int = 0) -> Figure:
    """A row for each of 2 to 6 held-out cases, drawn as in `image_grid`.

    It shows the truth, the measurement if that has an image form, four samples, and the mean,
    standard deviation and absolute error of 16.
    """
    if not is_image_posterior(model, data):
        raise InputError("A posterior needs a model of images, with a condition that is no class.")
    field = ImageField(model, data, seed)
    encoding = field.encoding
    x, y, _ = data.test if len(data.test.x) else data.train
    assert y is not None
    fitting = min(
        MOST_VALUES / DRAWS / math.prod(encoding.shape), CASES / _tallness(encoding.shape)
    )
    index = some_rows(x, max(2, min(CASES, round(fitting))), seed, "pictured rows")
    truth, given = encoding.to_units(x[index]), y[index]
    samples = field.draws(DRAWS, given)
    mean, tiles = samples.mean(1), Tiles.like(truth)
    maps = tiles.sizes(torch.stack([samples.std(1), mean - truth]))
    top = float(maps.nan_to_num(0, 0).quantile(0.995)) or float(maps.nan_to_num(0, 0).max()) or 1.0
    columns = {
        "Truth": tiles(truth),
        **_condition(field, given, tiles),
        **{f"Sample {at + 1}": tiles(samples[:, at]) for at in range(SHOWN_DRAWS)},
        f"Mean of {DRAWS}": tiles(mean),
        "Standard\ndeviation": heat(maps[0], top),
        "Error of\nthe mean": heat(maps[1], top),
    }
    height = POSTERIOR_INCHES * len(index) / len(columns) * _tallness(encoding.shape)
    shrink = min(1, POSTERIOR_INCHES / height)
    size = max(7.5, POSTERIOR_INCHES * shrink) + 0.8, height * shrink + 0.7
    figure, (axes,) = grid(1, size=size)
    draw_sheet(axes, torch.stack(list(columns.values()), dim=1))
    axes.set_xticks(range(len(columns)), list(columns))
    axes.tick_params(labeltop=True, labelbottom=False, labelsize=9)
    axes.set_ylabel("Held-out images" if len(data.test.x) else "Training images", fontsize=9)
    bar = figure.colorbar(
        ScalarMappable(Normalize(0, top), HEAT), axes.inset_axes((1.015, 0, 0.015, 1))
    )
    bar.ax.tick_params(labelsize=8)
    _add_notes(figure, channel_note(encoding.shape[0]))
    return figure


def _condition(field: ImageField, y: Tensor, tiles: Tiles) -> dict[str, Tensor]:
    """The column that shows the condition, if anything can."""
    model = field.model
    with torch.no_grad():
        projected = model.back_project(y.to(model.latent.temperature.device))
    # A condition that no operator made may be in any units, so it gets a scale of its own.
    if projected is not None and model.measure is not None:
        return {"Measured": tiles(field.encoding.to_units(projected.cpu().float()))}
    if y.ndim != 4:
        return {}
    given = model.decode(y, model.y_encoding).float()
    if planes(given.shape[1]) != len(tiles.low):
        given = given[:, :1]
    shown = Tiles.like(given, tiles.size)(given)
    blank = torch.full_like(shown, torch.nan)
    return {"Given": torch.cat([shown, *[blank] * (len(tiles.low) - shown.shape[1])], dim=1)}


def _rows_by_class(data: DataModule, across: int, seed: int) -> tuple[Tensor, list[str]]:
    """Training rows (down, across) of the commonest classes, and the name of each row's class."""
    order = some_rows(data.train.x, len(data.train.x), seed, "grid")
    classes = classes_of(data.train.y)[order]
    found, counts = classes.unique(return_counts=True)
    shown = found[counts.argsort(descending=True, stable=True)[:MOST_CLASSES]].sort().values
    count = across * max(1, across // len(shown))  # A few classes get several rows each.
    index = torch.cat([_filled(order[classes == each], count) for each in shown]).view(-1, across)
    index = index[index[:, 0] >= 0]
    assert data.train.y is not None
    assert data.y_encoding is not None
    encoding = data.y_encoding.on_cpu()
    labels = encoding.present(encoding.decode(data.train.y[index[:, 0]]))
    return index, [plain(label, 16) for label in labels.reshape(-1).tolist()]


def _filled(rows: Tensor, count: int) -> Tensor:
    """The first rows, with -1 for each that is lacking."""
    return torch.nn.functional.pad(rows[:count], (0, max(0, count - len(rows))), value=-1)


def _tallness(shape: tuple[int, ...]) -> float:
    """The height of an image's stack of tiles over its width."""
    height, width = tile_size(*shape[1:])
    return planes(shape[0]) * height / width


def _add_notes(figure: Figure, *notes: str) -> None:
    if any(notes):
        figure.supxlabel(". ".join(filter(None, notes)), fontsize=9)
        figure.set_figheight(figure.get_figheight() + 0.25)
