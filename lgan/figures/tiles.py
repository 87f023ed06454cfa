"""Images of any size and number of channels as coloured tiles, and tiles as one sheet."""

from typing import NamedTuple

import matplotlib
import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

TILE_SIDE = 128
MOST_ELONGATED = 4
MOST_CHANNELS = 3
GAP, GAP_COLOUR = 4, (0.78, 0.85, 0.91)
HEAT = "magma"
CLIPPED = 0.001


class Tiles(NamedTuple):
    """Makes tiles (..., planes, 3, height, width) of images (..., C, H, W), all on one scale.

    One channel is a grey plane, and three are a coloured one. Of any other number, the first
    channels get a grey plane and a scale each.
    """

    low: Tensor
    high: Tensor
    size: tuple[int, int]

    @classmethod
    def like(cls, real: Tensor, size: tuple[int, int] | None = None) -> "Tiles":
        """Black and white are the extremes of real images (rows, C, H, W), bar wild pixels."""
        values = _shown_channels(real).transpose(0, 1).flatten(1).numpy()
        values = values.reshape(planes(real.shape[1]), -1)
        least, low, high, most = np.quantile(values, [0, CLIPPED, 1 - CLIPPED, 1], axis=1)
        low, high = np.where(high > low, [low, high], [least, most])
        limits = torch.tensor(np.array([low, np.where(high > low, high, low + 1)]))
        black, white = limits[..., None, None, None].float()
        return cls(black, white, size or tile_size(*real.shape[2:]))

    def __call__(self, images: Tensor) -> Tensor:
        shades = (self._planes(images) - self.low) / (self.high - self.low)
        return shades.clamp(0, 1).expand(*shades.shape[:-3], 3, *self.size)

    def sizes(self, deviations: Tensor) -> Tensor:
        """(..., planes, height, width): the root mean square over a plane's colours and pixels."""
        return self._planes(deviations.square()).mean(-3).sqrt()

    def _planes(self, images: Tensor) -> Tensor:
        shown = _shown_channels(images).float()
        resized = adaptive_avg_pool2d(shown.flatten(0, -3), self.size)
        return resized.reshape(*shown.shape[:-3], len(self.low), -1, *self.size)


def planes(channels: int) -> int:
    return 1 if channels == 3 else min(channels, MOST_CHANNELS)


def channel_note(channels: int) -> str:
    """What a reader needs to know when one image takes several tiles."""
    if (shown := planes(channels)) == 1:
        return ""
    which = f"its {channels}" if shown == channels else f"the first {shown} of its {channels:,}"
    return f"Each image is a stack of {which} channels"


def tile_size(height: int, width: int) -> tuple[int, int]:
    """Small images grow by a whole factor, so that their pixels stay sharp."""
    longest = max(height, width)
    factor = TILE_SIDE // longest or TILE_SIDE / longest
    shortest = round(longest * factor / MOST_ELONGATED)
    return max(shortest, round(height * factor)), max(shortest, round(width * factor))


def heat(values: Tensor, top: float) -> Tensor:
    """Sizes (..., planes, height, width) as tiles, from dark at zero to bright at `top`."""
    colours = matplotlib.colormaps[HEAT]((values / top).numpy())[..., :3]
    return torch.from_numpy(colours).float().movedim(-1, -3)


def draw_sheet(axes: Axes, tiles: Tensor) -> None:
    """Show tiles (down, across, planes, 3, height, width). Tile (i, j) is centred at (j, i)."""
    down, across, count, _, height, width = tiles.shape
    # Gaps between an image's planes are thinner than those between images.
    margin = GAP if count == 1 else 5 * GAP
    stack = count * (height + GAP) - GAP + margin
    sheet = torch.tensor(GAP_COLOUR).repeat(down, stack, across, width + GAP, 1)
    for at, plane in enumerate(tiles.unbind(2)):
        top = margin // 2 + at * (height + GAP)
        inside = sheet[:, top : top + height, :, GAP // 2 : GAP // 2 + width]
        plane = plane.permute(0, 3, 1, 4, 2)
        inside.copy_(plane.where(plane.isfinite(), inside))
    axes.imshow(
        (255 * sheet.flatten(2, 3).flatten(0, 1)).round().byte().numpy(),
        extent=(-0.5, across - 0.5, down - 0.5, -0.5),
        aspect=stack / (width + GAP),
    )
    axes.set(xticks=[], yticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _shown_channels(images: Tensor) -> Tensor:
    return images[..., :MOST_CHANNELS, :, :]
