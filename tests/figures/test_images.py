import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch import nn

from lgan import figures
from lgan.data import ImageDataModule
from lgan.errors import InputError
from lgan.figures.style import render
from lgan.figures.tiles import Tiles
from lgan.latents import FixedLatent
from lgan.model import Model
from lgan.modules import ImageGAN
from lgan.report import fit_baseline

RNG = np.random.default_rng(0)


def fitted(images, given=None, measure=None, **options):
    data = ImageDataModule(images, given, **options)
    data.measure_with(measure)
    data.setup()
    return fit_baseline(data), data


def left_half(x, generator):
    return x * (torch.arange(x.shape[-1]) < x.shape[-1] // 2)


def sheet(axes):
    return np.asarray(axes.images[0].get_array())


def colour_at(axes, row, column):
    left, right, bottom, top = axes.images[0].get_extent()
    height, width, _ = sheet(axes).shape
    return sheet(axes)[
        int(height * (row - top) / (bottom - top)), int(width * (column - left) / (right - left))
    ]


def test_each_class_has_its_named_row_in_every_panel():
    shades = {"$a_{$": 0, "b": 255, "c": 100, "d": 180}
    labels = np.array(list(shades) * 10)
    images = np.array([np.full((1, 4, 4), shades[label], np.uint8) for label in labels])
    figure = figures.image_grid(*fitted(images, labels))
    assert render(figure, "png")
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()][1:] == ["b", "c", "d"]
    assert len(figure.axes) == 3
    for axes in figure.axes:
        found = [colour_at(axes, row, 2)[0] for row in range(4)]
        assert found == pytest.approx(list(shades.values()), abs=2)


def test_a_copy_is_shown_beside_its_original():
    _, data = fitted(RNG.integers(256, size=(30, 3, 40, 24), dtype=np.uint8))

    class Copier(nn.Module):
        def forward(self, z):
            return data.train.x[(1e3 * z[:, 0]).long() % len(data.train.x)]

    real, samples, nearest = map(
        sheet, figures.image_grid(Model(FixedLatent(1), Copier(), data.x_encoding), data).axes
    )
    assert np.abs(samples.astype(int) - nearest).max() <= 1
    assert not np.array_equal(real, samples)


def test_the_maps_are_bright_only_where_the_image_is_hidden():
    (axes,) = figures.image_posterior(
        *fitted(RNG.normal(size=(400, 1, 2, 2)), None, left_half)
    ).axes
    titles = [text.get_text() for text in axes.get_xticklabels()]
    assert titles[:2] == ["Truth", "Given"]
    for title in titles[-2:]:
        seen, hidden = (
            np.mean([colour_at(axes, row + 0.25, titles.index(title) + side) for row in range(6)])
            for side in (-0.25, 0.25)
        )
        assert seen < 10 < hidden / 3


def test_colours_share_a_scale_and_other_channels_have_their_own():
    ramp = torch.linspace(0, 1, 4).expand(1, 1, 4, 4)
    colour, field = torch.cat([ramp, ramp / 2, 0 * ramp], 1), torch.cat([ramp, 50 * ramp - 9], 1)
    assert Tiles.like(colour)(colour)[0, 0, :, 0, -1].tolist() == pytest.approx([1, 0.5, 0])
    assert torch.allclose(*Tiles.like(field)(field)[0], atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 2, 300), (2, 9, 5), (7, 6, 6), (3, 150, 140)])
def test_every_figure_takes_any_shape_in_bounded_size(shape):
    images = RNG.normal(size=(8, *shape)).astype("float32")
    generator, posterior = fitted(images), fitted(images, None, left_half, test_fraction=0)
    for figure in (figures.overview(*generator), figures.overview(*posterior)):
        assert sheet(figure.axes[0]).std() > 10
        assert max(figure.get_size_inches()) < 14
    assert len(figures.marginals(*generator).axes) == shape[0]


def test_the_latent_is_drawn_for_three_classes():
    module, data = ImageGAN(), ImageDataModule(RNG.random((80, 1, 8, 8)), np.arange(80) % 4)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    Trainer(max_steps=2, accelerator="cpu", **quiet).fit(module, data)
    labels = [line.get_label() for line in figures.latent(module.model, data).axes[0].lines]
    assert labels[:3] == ["condition 1", "condition 2", "condition 3"]


def test_a_figure_of_the_wrong_kind_is_refused():
    images = RNG.normal(size=(20, 1, 4, 4))
    with pytest.raises(InputError, match="no class"):
        figures.image_posterior(*fitted(images))
    with pytest.raises(InputError, match="classes or no condition"):
        figures.image_grid(*fitted(images, None, left_half))
