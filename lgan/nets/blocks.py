"""What the convolutional networks share: a pyramid of scales, and the way down it.

No block normalises, so each row's output depends on that row alone, as a gradient penalty needs,
and a map that should be linear can be.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# The finest maps are half the image's size, with each 2 x 2 patch of pixels in their channels.
# That is a quarter of the work, and loses nothing.
PATCH = 2
COARSEST_SIDE = 4
WIDEST = 4  # Times the finest scale's channels.
PLACE_CHANNELS = 4


class Scale(NamedTuple):
    """The shape of one level's maps."""

    channels: int
    height: int
    width: int


def is_image(shape: Sequence[int] | None) -> bool:
    """Whether rows of this shape are (channels, height, width)."""
    return shape is not None and len(shape) == 3


def pyramid(size: Sequence[int], width: int) -> list[Scale]:
    """The scales for images of this (height, width), finest first."""
    scales = [Scale(width, *(math.ceil(side / PATCH) for side in size))]
    while max(scales[-1][1:]) > COARSEST_SIDE:
        channels = width * min(len(scales) + 1, WIDEST)
        scales.append(Scale(channels, *(math.ceil(side / 2) for side in scales[-1][1:])))
    return scales


def to_patches(images: Tensor) -> Tensor:
    """Images as the finest scale's maps, in the layout that convolutions are fastest on."""
    height, width = images.shape[-2:]
    padded = functional.pad(images, (0, -width % PATCH, 0, -height % PATCH))
    return functional.pixel_unshuffle(padded, PATCH).contiguous(memory_format=torch.channels_last)


def from_patches(maps: Tensor, size: Sequence[int]) -> Tensor:
    return functional.pixel_shuffle(maps.contiguous(), PATCH)[..., : size[0], : size[1]]


def resized(images: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(images.shape[-2:]) == tuple(size):
        return images
    return functional.interpolate(images, tuple(size), mode="bilinear", antialias=True)


def convolution(
    inputs: int, outputs: int, side: int = 3, stride: int = 1, gain: float = 1.0
) -> nn.Conv2d:
    """A convolution that starts by multiplying the size of its input by `gain`."""
    layer = nn.Conv2d(inputs, outputs, side, stride, side // 2)
    nn.init.normal_(layer.weight, std=gain / math.sqrt(inputs * side**2))
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = convolution(channels, channels, gain=1.4)
        self.second = convolution(channels, channels, gain=0.3)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.second(functional.silu(self.first(maps)))


class Contraction(nn.Module):
    """From images (rows, channels, *size) down to the maps of every scale, and a summary.

    The maps know where they are, by a few learned channels, so nothing is assumed to be stationary.
    """

    def __init__(self, channels: int, size: Sequence[int], width: int, summary: int) -> None:
        super().__init__()
        scales = pyramid(size, width)
        self.places = nn.Parameter(0.1 * torch.randn(1, PLACE_CHANNELS, *scales[0][1:]))
        self.steps = nn.ModuleList([convolution(channels * PATCH**2 + PLACE_CHANNELS, width)])
        self.steps.extend(
            convolution(a.channels, b.channels, stride=2) for a, b in pairwise(scales)
        )
        self.blocks = nn.ModuleList(Residual(scale.channels) for scale in scales)
        self.summary = nn.Linear(math.prod(scales[-1]), summary)

    def forward(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        places = self.places.to(images.dtype).expand(images.shape[0], -1, -1, -1)
        maps = torch.cat([to_patches(images), places], 1).contiguous(
            memory_format=torch.channels_last
        )
        levels = []
        for step, block in zip(self.steps, self.blocks, strict=True):
            maps = block(step(maps))
            levels.append(maps)
        return levels, self.summary(functional.silu(maps).flatten(1))
