"""Condition encoders: each maps y (rows, *y_shape) to features (rows, size)."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from lgan.errors import InputError
from lgan.nets.blocks import Contraction, is_image
from lgan.nets.mlp import mlp


class LabelEncoder(nn.Module):
    """A learned vector for each class, from the indicators (rows, classes) of a category."""

    def __init__(self, y_shape: Sequence[int], size: int = 32) -> None:
        super().__init__()
        self.config = {"y_shape": list(y_shape), "size": size}
        if len(y_shape) != 1 or y_shape[0] < 2:
            raise InputError(
                f"LabelEncoder needs a category, but y has shape {tuple(y_shape)}. Give labels as "
                'text, or as a table\'s column with kinds={NAME: "category"}.'
            )
        self.vectors = nn.Embedding(y_shape[0], size)

    def forward(self, y: Tensor) -> Tensor:
        return self.vectors(y.argmax(1))


class Standardizer(nn.Module):
    """Centres and scales each value of y, for conditions that come in units of their own."""

    centre: Tensor
    scale: Tensor

    def __init__(self, y_shape: Sequence[int]) -> None:
        super().__init__()
        self.config = {"y_shape": list(y_shape)}
        self.register_buffer("centre", torch.zeros(*y_shape))
        self.register_buffer("scale", torch.ones(*y_shape))

    def fit(self, y: Tensor) -> Self:
        scale = y.std(0)
        self.centre.copy_(y.mean(0))
        self.scale.copy_(scale.where(scale > 0, 1))
        return self

    def forward(self, y: Tensor) -> Tensor:
        return (y - self.centre) / self.scale


class VectorEncoder(nn.Module):
    """An MLP on y, flattened."""

    def __init__(self, y_shape: Sequence[int], size: int = 32, width: int = 128) -> None:
        super().__init__()
        self.config = {"y_shape": list(y_shape), "size": size, "width": width}
        self.layers = mlp(math.prod(y_shape), size, [width, width])

    def forward(self, y: Tensor) -> Tensor:
        return self.layers(y.flatten(1))


class SetEncoder(nn.Module):
    """For y of shape (observations, ...), whose order means nothing (Zaheer et al., 2017)."""

    def __init__(self, y_shape: Sequence[int], size: int = 32, width: int = 64) -> None:
        super().__init__()
        self.config = {"y_shape": list(y_shape), "size": size, "width": width}
        values = math.prod(y_shape[1:])
        self.each = mlp(values, width, [width])
        # The mean observation is often most of what matters, so it has a path of its own.
        self.together = mlp(width + values, size, [width])
        self.direct = nn.Linear(values, size)

    def forward(self, y: Tensor) -> Tensor:
        observations = y[..., None].flatten(2)
        mean = observations.mean(1)
        pooled = torch.cat([self.each(observations).mean(1), mean], 1)
        return self.together(pooled) + self.direct(mean)


class ImageEncoder(nn.Module):
    """A convolutional summary of y (channels, height, width)."""

    def __init__(self, y_shape: Sequence[int], size: int = 64, width: int = 16) -> None:
        super().__init__()
        self.config = {"y_shape": list(y_shape), "size": size, "width": width}
        if not is_image(y_shape):
            raise InputError(f"ImageEncoder needs (C, H, W), but y has shape {tuple(y_shape)}.")
        self.contraction = Contraction(y_shape[0], y_shape[1:], width, size)

    def forward(self, y: Tensor) -> Tensor:
        return self.contraction(y)[1]
