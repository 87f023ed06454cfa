"""Convolutional networks that judge images: a critic, and features for a transport cost."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from lgan.nets.blocks import PATCH, Contraction, convolution, is_image, pyramid, resized, to_patches
from lgan.nets.mlp import mlp


class ConvCritic(nn.Module):
    """One number for each image and its condition. It uses no batch statistics.

    Args:
        x_shape: (channels, height, width), with the channels of both samples for a pair.
        feature_shape: The shape of one condition. An image is seen beside x, at x's size.
        width: Channels at the finest scale.
    """

    def __init__(
        self, x_shape: Sequence[int], feature_shape: Sequence[int], width: int = 16
    ) -> None:
        super().__init__()
        hidden, beside = 8 * width, feature_shape[0] if is_image(feature_shape) else 0
        self.contraction = Contraction(x_shape[0] + beside, x_shape[1:], width, hidden)
        self.context = None if beside else mlp(math.prod(feature_shape), 2 * hidden, [hidden])
        self.head = mlp(hidden, 1, [hidden])

    def forward(self, x: Tensor, features: Tensor) -> Tensor:
        if self.context is None:
            summary = self.contraction(torch.cat([x, resized(features, x.shape[2:])], 1))[1]
        else:
            shift, gate = self.context(features.flatten(1)).chunk(2, 1)
            summary = torch.addcmul(shift, self.contraction(x)[1], 1 + gate)
        return self.head(summary)[:, 0]


class ConvFeatures(nn.Module):
    """The activations of a small convolutional network, at every scale, as one row an image.

    Even untrained, they tell edges and textures apart, which pixel distances hardly do.
    """

    def __init__(self, x_shape: Sequence[int], width: int = 16) -> None:
        super().__init__()
        scales = pyramid(x_shape[1:], width)
        self.steps = nn.ModuleList([convolution(x_shape[0] * PATCH**2, width, gain=1.4)])
        self.steps.extend(
            convolution(a.channels, b.channels, stride=2, gain=1.4) for a, b in pairwise(scales)
        )
        self.grid = scales[-1][1:]

    def forward(self, x: Tensor) -> Tensor:
        maps, levels = to_patches(x), []
        for step in self.steps:
            maps = functional.leaky_relu(step(maps), 0.1)
            levels.append(functional.adaptive_avg_pool2d(maps, self.grid).flatten(1))
        return torch.cat(levels, 1)
