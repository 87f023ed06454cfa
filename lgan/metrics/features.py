"""Short descriptions of images: features for the Frechet distance, and thumbnails for searches."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, conv2d, pad

from lgan.errors import InputError
from lgan.model.blocks import gather
from lgan.randomness import random_stream

Features = Callable[[Tensor], Tensor]

VALUES_PER_BATCH = 2**17
THUMBNAIL_VALUES = 1024
WIDTHS = (16, 32, 64)
LAST_SIDE, LAYOUT_SIDE = 8, 2
LAYOUT_FEATURES = 128
REFERENCE_IMAGES, REFERENCE_VALUES = 256, 4_000_000


class RandomFeatures(nn.Module):
    """An untrained convolutional network, whose weights depend on the images' shape alone.

    Each layer halves the image. The first layers' averages describe texture, and a projection of
    the last one the layout. It needs no download, and no model was trained against it. Distances
    between its features can't be compared with published FID.

    It sees blur, noise and large gaps in the classes, but knows nothing of objects, and one class
    missing in ten can stay within the noise of 500 held-out images. Compare its figures only on
    the same held-out images and at the same sample size.

    Args:
        reference: Real images (rows, C, H, W). A few of them set the units, so that the features
            have a total variance of about 1 whatever the data's scale.
    """

    def __init__(self, reference: Any) -> None:
        super().__init__()
        check_images(2, reference=reference)
        channels, height, width = reference.shape[1:]
        depth = max(len(WIDTHS), 1 + math.ceil(math.log2(max(height, width) / LAST_SIDE)))
        widths = [channels, *WIDTHS, *WIDTHS[-1:] * (depth - len(WIDTHS))]
        random = random_stream(0, 0, "random features")

        def weights(*shape: int) -> nn.Parameter:
            values = torch.randn(shape, generator=random, dtype=torch.float32, device="cpu")
            return nn.Parameter(values * (2 / values[0].numel()) ** 0.5, requires_grad=False)

        self.kernels = nn.ParameterList(
            weights(widths[at + 1], widths[at], 3, 3) for at in range(depth)
        )
        # Half of the first filters see only edges, or brightness would drown out blur and noise.
        edges = self.kernels[0].data[::2]
        edges -= edges.mean((2, 3), keepdim=True)
        self.projection = weights(LAYOUT_FEATURES, widths[-1] * LAYOUT_SIDE**2)
        count = min(REFERENCE_IMAGES, max(16, REFERENCE_VALUES // (channels * height * width)))
        index = torch.linspace(0, len(reference) - 1, count).long().unique()
        images = map_images(torch.clone, reference, index)
        self.shift = images.mean((0, 2, 3), keepdim=True)
        self.scale = float((images - self.shift).std()) or 1.0
        sizes = [*WIDTHS, LAYOUT_FEATURES]
        groups = map_images(self._unscaled, images).split(sizes, dim=1)
        # Texture and layout count alike. Scaling single features would blow up the flat ones.
        shares = [0.5 / len(WIDTHS)] * len(WIDTHS) + [0.5]
        spreads = [
            math.sqrt(group.var(0).sum() / share) or 1.0
            for group, share in zip(groups, shares, strict=True)
        ]
        self.spreads = torch.tensor(spreads).repeat_interleave(torch.tensor(sizes))

    def forward(self, images: Tensor) -> Tensor:
        return self._unscaled(images) / self.spreads

    def _unscaled(self, images: Tensor) -> Tensor:
        hidden, textures = (images - self.shift) / self.scale, []
        for at, kernel in enumerate(self.kernels):
            hidden = avg_pool2d(hidden, 2, ceil_mode=True) if at else hidden
            hidden = conv2d(pad(hidden, (1, 1, 1, 1), "replicate"), kernel).relu_()
            textures.append(hidden.mean((2, 3)).sqrt())
        layout = adaptive_avg_pool2d(hidden, LAYOUT_SIDE).flatten(1) @ self.projection.T
        return torch.cat([*textures[: len(WIDTHS)], layout], dim=1)


def thumbnails(images: Tensor, most_values: int = THUMBNAIL_VALUES) -> Tensor:
    """Images (rows, C, H, W), averaged down to `most_values` values each if they have more."""
    channels, *sides = images.shape[1:]
    pixels = max(1, most_values // channels)
    if (shrink := math.sqrt(pixels / math.prod(sides))) >= 1:
        return images
    height, width = (min(pixels, max(1, int(side * shrink))) for side in sides)
    return adaptive_avg_pool2d(images, (height, width))


@torch.no_grad()
def map_images(function: Features, images: Any, index: Tensor | None = None) -> Tensor:
    """Apply a function to float32 batches of the images at `index`, which may be read lazily."""
    index = torch.arange(len(images)) if index is None else index
    parts = index.split(max(1, VALUES_PER_BATCH // math.prod(images.shape[1:])))
    batches = (read_rows(images, part).to("cpu", torch.float32) for part in parts)
    with torch.autocast("cpu", enabled=False):
        # A list of small results would fragment the heap, and keep each batch's memory.
        return gather((function(batch).cpu() for batch in batches), len(index))


def read_rows(rows: Any, index: Tensor) -> Tensor:
    # NumPy would take a tensor of one row for an integer, and drop the first axis.
    return torch.as_tensor(rows[index]).reshape(len(index), *rows.shape[1:])


def read_thumbnails(images: Any, index: Tensor) -> Tensor:
    return map_images(thumbnails, images, index)


def check_images(min_rows: int, **sets: Any) -> None:
    """Refuse sets that aren't (rows, C, H, W) of one image shape. No image is read."""
    shapes = {name: tuple(images.shape) for name, images in sets.items()}
    for name, shape in shapes.items():
        if len(shape) != 4:
            raise InputError(f"{name} must be (rows, channels, height, width), but is {shape}.")
        if shape[0] < min_rows:
            raise InputError(f"{name} has {shape[0]} images, and this metric needs {min_rows}.")
    if len({shape[1:] for shape in shapes.values()}) > 1:
        found = ", ".join(f"{name} has {shape[1:]}" for name, shape in shapes.items())
        raise InputError(f"The images must have one shape, but {found}.")
