"""Simple models to compare with. They are Models too, so they are scored by the same code."""

import torch
from torch import Tensor, nn

from lgan.data import DataModule
from lgan.encoding import ImageEncoding
from lgan.latents import FixedLatent
from lgan.latents.embedding import principal_embedding
from lgan.metrics.features import map_images, thumbnails
from lgan.metrics.inputs import some_rows
from lgan.metrics.unconditional import MAX_READ_VALUES
from lgan.model import Model
from lgan.nets.trend import WIDEST_Y, LinearTrend

MOST_ROWS = 20_000
MOST_VALUES = 2_000_000
FEWEST_ROWS = 500
FEWEST_IMAGES, MOST_IMAGES = 16, 2_000


class _LinearGaussian(nn.Module):
    """A mean that is linear in y, plus correlated Gaussian noise."""

    def __init__(self, x: Tensor, y: Tensor | None) -> None:
        super().__init__()
        self.shape, self.trend = x.shape[1:], None
        residuals = x.flatten(1)
        if y is not None:
            self.trend = LinearTrend(x[0].numel(), y[0].numel())
            self.trend.fit(x, y)
            residuals = residuals - self.trend.mean(y.flatten(1))
            # Fitted residuals are too small. The trend's scale is that of left-out rows.
            residuals = residuals * self.trend.scale / residuals.std(0).clamp(min=1e-12)
        embedding = principal_embedding(residuals)
        self.centre = embedding.centre
        self.factors = embedding(residuals).std(0)[:, None] * embedding.axes

    def forward(self, z: Tensor, y: Tensor | None = None) -> Tensor:
        x = self.centre + z @ self.factors
        if self.trend is not None and y is not None:
            x = x + self.trend.mean(y.flatten(1))
        return x.reshape(-1, *self.shape)


class _Narrowed(nn.Module):
    """As much of a condition as the regression takes, which would drop a wider one altogether."""

    def forward(self, y: Tensor) -> Tensor:
        return (thumbnails(y, WIDEST_Y) if y.ndim == 4 else y).flatten(1)[:, :WIDEST_Y]


class _OnThumbnails(nn.Module):
    """A linear Gaussian model of shrunken images, whose samples are enlarged again."""

    def __init__(self, small: _LinearGaussian, size: tuple[int, ...]) -> None:
        super().__init__()
        self.small, self.size = small, size

    def forward(self, z: Tensor, y: Tensor | None = None) -> Tensor:
        return nn.functional.interpolate(self.small(z, y), self.size, mode="bilinear")


def fit_baseline(data: DataModule) -> Model:
    """One Gaussian, or a linear regression with Gaussian noise, on the encoded training rows.

    It therefore respects bounds and categories. With classes of images, it is one Gaussian around
    each class's mean. Images of over 1,024 values, generated or given, are averaged down to that
    many first, so on larger ones it is easy to beat.
    """
    x, y, _ = data.train
    width = x[0].numel() + (0 if y is None else y[0].numel())
    encoder = None if y is None else _Narrowed()
    if is_images := isinstance(data.x_encoding, ImageEncoding):
        count = min(MOST_IMAGES, max(FEWEST_IMAGES, MAX_READ_VALUES // width))
    else:
        count = max(FEWEST_ROWS, min(MOST_ROWS, MOST_VALUES // width))
    index = some_rows(x, count, 0, "baseline")
    with torch.no_grad():
        rows = map_images(thumbnails, x, index) if is_images else x[index]
        linear = _LinearGaussian(rows, None if encoder is None else map_images(encoder, y, index))
    generator = _OnThumbnails(linear, data.x_encoding.shape[1:]) if is_images else linear
    latent = FixedLatent(len(linear.factors))
    return Model(latent, generator, data.x_encoding, data.y_encoding, encoder)
