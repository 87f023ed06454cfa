"""Brings images of any size to one size, without stretching them."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
import torch
from torch.nn.functional import interpolate

from lgan.encoding.pixels import check_image_shape
from lgan.errors import InputError

Size = tuple[int, int]


def checked_size(size: int | Sequence[int] | None) -> Size | None:
    """(height, width), from that pair or the side of a square."""
    if size is None:
        return None
    sides = list(size) if isinstance(size, Sequence | np.ndarray) else [size]
    if len(sides) not in (1, 2) or not all(isinstance(s, Integral) and int(s) > 0 for s in sides):
        raise InputError(f"size must be a number of pixels, or (height, width), but got {size!r}.")
    check_image_shape((int(sides[0]), int(sides[-1])), "That size")
    return int(sides[0]), int(sides[-1])


def size_error(name: str, size: Sequence[int], usual: Sequence[int]) -> InputError:
    return InputError(
        f"{name} is {size[0]} high and {size[1]} wide, but other images are {usual[0]} high and "
        f"{usual[1]} wide. Set size, which resizes and crops them all."
    )


def resized(images: np.ndarray, size: Size | None) -> np.ndarray:
    """The largest centred crop of images (n, C, H, W) that has the shape of `size`, scaled to it.

    The type is kept. The filter has no negative weights, so values stay within their range.
    Pillow's ImageOps.fit gives other values, and a Dataset's fingerprint hashes these.
    """
    if size is None or images.shape[2:] == size:
        return images
    if not len(images):
        return np.empty((*images.shape[:2], *size), images.dtype)
    zoom = min(have / want for have, want in zip(images.shape[2:], size, strict=True))
    height, width = (max(1, round(side * zoom)) for side in size)
    top, left = (images.shape[2] - height) // 2, (images.shape[3] - width) // 2
    crop = images[..., top : top + height, left : left + width]
    exact = torch.from_numpy(crop.astype(np.promote_types(images.dtype, np.float32)))
    scaled = interpolate(exact, size, mode="bilinear", antialias=True)
    # Weights sum to 1 only up to rounding, which could lift white past its bound.
    scaled = scaled.clamp(exact.amin((2, 3), keepdim=True), exact.amax((2, 3), keepdim=True))
    return (scaled if images.dtype.kind == "f" else scaled.round()).numpy().astype(images.dtype)
