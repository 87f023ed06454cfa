"""One picture of a model: its data, its samples or predictions, and its latent."""

from matplotlib.figure import Figure

from lgan.data import DataModule
from lgan.figures.clouds import draw_clouds, draw_marginals, side_by_side
from lgan.figures.conditional import draw_predictions, panel_count
from lgan.figures.images import image_grid, image_posterior
from lgan.figures.latents import draw_latent
from lgan.figures.panels import suits_mosaic
from lgan.figures.style import grid
from lgan.figures.viewing import on_model_view
from lgan.metrics.held_out import is_generator, makes_images
from lgan.model import Model
from lgan.model.columns import decoded_columns

PANEL = (4.0, 3.6)
MOST_TARGETS = 12


def is_solid(model: Model) -> bool:
    """Whether rows are points in 3-D."""
    if makes_images(model):
        return False
    return [column.kind for column in decoded_columns(model.x_encoding)] == ["number"] * 3


@on_model_view
def samples(model: Model, data: DataModule, seed: int = 0) -> Figure:
    """The data beside samples: as they are up to 3-D, as images, or else on principal axes.

    It shows up to 2,000 rows. A model of images gets `image_grid` or `image_posterior`.
    """
    return _summary(model, data, seed, whole=False)


@on_model_view
def overview(model: Model, data: DataModule, seed: int = 0) -> Figure:
    """Data and samples, or a conditional model's predictions, and then the latent.

    Images get `image_grid` or `image_posterior`, which leave no room for the latent.
    """
    return _summary(model, data, seed, whole=True)


@on_model_view
def predictions(model: Model, data: DataModule, seed: int = 0) -> Figure:
    """Bands along a single condition, or else intervals against held-out truth, for 12 targets.

    A category gets its probabilities, and images get `image_grid` or `image_posterior`.
    """
    if makes_images(model) and model.conditional:
        return _images(model, data, seed, nearest=False)
    count = panel_count(model, MOST_TARGETS)
    figure, panels = grid(count, 3, (4.0, 3.5) if count > 1 else (6.5, 4.2))
    draw_predictions(panels, model, data, seed)
    if MOST_TARGETS == count < (total := len(model.x_encoding.names)):
        figure.suptitle(f"The first {count} of {total:,} targets")
    return figure


def _images(model: Model, data: DataModule, seed: int, nearest: bool) -> Figure:
    if is_generator(model, data):
        return image_grid(model, data, seed, nearest)
    return image_posterior(model, data, seed)


def _summary(model: Model, data: DataModule, seed: int, whole: bool) -> Figure:
    if makes_images(model):
        return _images(model, data, seed, nearest=whole)
    shape, width = model.x_encoding.shape, len(model.x_encoding.names)
    if model.conditional and whole:
        across = panel_count(model, 3) + 1
        figure, panels = grid(across, across, PANEL)
        draw_predictions(panels[:-1], model, data, seed)
    elif width == 1:
        across = 1 + whole
        figure, panels = grid(across, across, PANEL)
        draw_marginals(panels[:1], draw_clouds(model, data, seed))
    else:
        across, clouds = 2 + whole, draw_clouds(model, data, seed)
        solid = is_solid(model) * (across if model.latent.dim == 3 else 2)
        # A projection hides the columns themselves, so the worst of them go beneath it.
        beneath = across * (whole and width > 2 and not solid and not suits_mosaic(shape))
        figure, panels = grid(across + beneath, across, PANEL, solid)
        side_by_side(panels[0], panels[1], clouds, shape)
        if beneath:
            draw_marginals(panels[across:], clouds)
    if whole:
        draw_latent(panels[across - 1], model, data, seed)
    return figure
