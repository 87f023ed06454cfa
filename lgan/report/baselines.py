"""Simple models to compare with. They are Models too, so they are scored by the same code."""

import torch
from torch import Tensor, nn

from lgan.data import DataModule
from lgan.latents import FixedLatent
from lgan.latents.embedding import principal_embedding
from lgan.metrics.inputs import subsample
from lgan.model import Model
from lgan.nets import LinearTrend

MOST_ROWS = 20_000
MOST_VALUES = 2_000_000
FEWEST_ROWS = 500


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


def fit_baseline(data: DataModule) -> Model:
    """One Gaussian, or a linear regression with Gaussian noise, on the encoded training rows."""
    x, y, index = data.train
    width = x[0].numel() + (0 if y is None else y[0].numel())
    index = subsample(index, max(FEWEST_ROWS, min(MOST_ROWS, MOST_VALUES // width)), 0, "baseline")
    with torch.no_grad():
        generator = _LinearGaussian(x[index], None if y is None else y[index])
    return Model(FixedLatent(len(generator.factors)), generator, data.x_encoding, data.y_encoding)
