"""Convolutional generators, with noise at every scale."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from lgan.nets.blocks import (
    PATCH,
    Contraction,
    Residual,
    Scale,
    convolution,
    from_patches,
    is_image,
    pyramid,
    resized,
    to_patches,
)

CODE_DIM = 32
NOISE_CHANNELS = 4
HIDDEN = 8  # The width of the fully connected layers, in multiples of `width`.


def _noise_scales(x_shape: Sequence[int]) -> list[Scale]:
    """The noise maps, finest first. The finest has one number for each value of the image."""
    finest, *others = pyramid(x_shape[1:], 1)
    return [
        finest._replace(channels=x_shape[0] * PATCH**2),
        *(scale._replace(channels=NOISE_CHANNELS) for scale in others),
    ]


def noise_size(x_shape: Sequence[int]) -> int:
    """The latent dimension that gives a generator of such images noise at every scale."""
    return CODE_DIM + sum(map(math.prod, _noise_scales(x_shape)))


class UNetGenerator(nn.Module):
    """Makes images from z and a condition, from the coarsest scale to the finest.

    An image as the condition goes down the other side of the U, once for all the draws that share
    it. Any other condition is flattened, and there may be none.

    Args:
        latent_dim: With `noise_size(x_shape)` or more, z ends in a map of noise for each scale. The
            rest of z, or all of a shorter one, is a code for the image as a whole.
        x_shape: (channels, height, width).
        feature_shape: The shape of one condition. An image is resized to x's height and width.
        width: Channels at the finest scale.
        rescaled: Whether the pixels have units of their own, which `rescale` sets.
    """

    broadcasts = True
    units: Tensor

    def __init__(
        self,
        latent_dim: int,
        x_shape: Sequence[int],
        feature_shape: Sequence[int] | None = None,
        width: int = 16,
        rescaled: bool = False,
    ) -> None:
        super().__init__()
        self.config = {
            "latent_dim": latent_dim,
            "x_shape": list(x_shape),
            "feature_shape": None if feature_shape is None else list(feature_shape),
            "width": width,
            "rescaled": rescaled,
        }
        self.size, self.scales = tuple(x_shape[1:]), pyramid(x_shape[1:], width)
        self.noises = _noise_scales(x_shape) if latent_dim >= noise_size(x_shape) else []
        maps = list(map(math.prod, self.noises))
        self.parts = [latent_dim - sum(maps), *maps]
        hidden, outputs = HIDDEN * width, x_shape[0] * PATCH**2
        self.contraction = self.context = self.direct = None
        if feature_shape is not None and is_image(feature_shape):
            self.contraction = Contraction(feature_shape[0], self.size, width, hidden)
            self.direct = convolution(feature_shape[0] * PATCH**2, outputs, gain=0.0)
        elif feature_shape is not None:
            self.context = nn.Linear(math.prod(feature_shape), hidden)
        self.code = nn.Linear(self.parts[0], hidden)
        self.whole = nn.Sequential(
            nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, hidden)
        )
        self.spread = nn.Linear(hidden, math.prod(self.scales[-1]))
        self.steps = nn.ModuleList(
            convolution(b.channels, a.channels, 1) for a, b in pairwise(self.scales)
        )
        self.blocks = nn.ModuleList(Residual(scale.channels) for scale in self.scales)
        self.injections = nn.ModuleList(
            convolution(noise.channels, scale.channels, 1, gain=0.2)
            for noise, scale in zip(self.noises, self.scales, strict=False)
        )
        self.gates = nn.ModuleList(
            convolution(scale.channels, noise.channels, 1, gain=0.3)
            for noise, scale in zip(self.noises, self.scales, strict=False)
        )
        self.last = convolution(width, outputs, gain=0.2)
        if rescaled:
            self.register_buffer("units", torch.tensor([0.0, 1.0]))

    def rescale(self, centre: Tensor, scale: float) -> None:
        """Give pixels of this centre and scale."""
        self.units.copy_(torch.tensor([centre.mean(), scale]))

    def start_at_condition(self) -> None:
        """Begin by passing the condition's first channels through, as an estimate of the image."""
        assert self.direct is not None
        nn.init.dirac_(self.direct.weight)

    def forward(self, z: Tensor, features: Tensor | None = None) -> Tensor:
        """(rows, draws, *x_shape) from z (rows, draws, latent_dim). `draws` may be absent."""
        if z.ndim == 2:
            return self.forward(z[:, None], features)[:, 0]
        draws = z.shape[:2]

        def plus_shared(maps: Tensor, shared: Tensor) -> Tensor:
            last = maps.movedim(1, -1).unflatten(0, draws) + shared.movedim(1, -1)[:, None]
            return last.flatten(0, 1).movedim(-1, 1)

        code, *noises = z.flatten(0, 1).split(self.parts, 1)
        code, skips = self.code(code), []
        if features is not None and self.contraction is not None:
            features = resized(features, self.size)
            skips, summary = self.contraction(features)
            code = plus_shared(code, summary)
        elif features is not None and self.context is not None:
            code = plus_shared(code, self.context(features.flatten(1)))
        maps = _as_maps(self.spread(code + self.whole(code)), self.scales[-1])
        for level in reversed(range(len(self.scales))):
            if level < len(self.steps):
                maps = functional.interpolate(self.steps[level](maps), self.scales[level][1:])
            if skips:
                maps = plus_shared(maps, skips[level])
            if noises:
                # The gate lets noise in only where the image is still uncertain.
                noise = _as_maps(noises[level], self.noises[level]) * self.gates[level](maps)
                maps = maps + self.injections[level](noise)
            maps = self.blocks[level](maps)
        maps = self.last(maps)
        if features is not None and self.direct is not None:
            maps = plus_shared(maps, self.direct(to_patches(features)))
        x = from_patches(maps, self.size).unflatten(0, draws)
        return self.units[0] + self.units[1] * x if self.config["rescaled"] else x


def _as_maps(values: Tensor, scale: Scale) -> Tensor:
    return values.unflatten(1, (*scale[1:], scale.channels)).movedim(-1, 1)
