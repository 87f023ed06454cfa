"""The layout of an array of images, and where its values must stop."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lgan.encoding.base import row_blocks
from lgan.encoding.edges import checked_bounds
from lgan.errors import InputError

Range = tuple[float, float]
MOST_IMAGE_VALUES = 2**24
_SAMPLE_VALUES, _FEWEST_SAMPLED, _MOST_SAMPLED = 2**22, 4, 256
_COLOUR_CHANNELS = (1, 3, 4)


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Whether images of this shape are (H, W, C), as Pillow, OpenCV and Keras keep them."""
    return len(shape) == 3 and shape[2] in _COLOUR_CHANNELS and min(shape[:2]) > 4


def check_image_shape(shape: tuple[int, ...], name: str) -> None:
    if not 0 < math.prod(shape) <= MOST_IMAGE_VALUES:
        raise InputError(
            f"{name} gives an image of shape {tuple(shape)}, and one may hold from 1 to "
            f"{MOST_IMAGE_VALUES:,} values. Set a smaller size, which resizes and crops."
        )


def sample_positions(shape: tuple[int, ...]) -> np.ndarray:
    """A bounded number of rows, spread over all of them, as sorted data would need."""
    count = np.clip(_SAMPLE_VALUES // math.prod(shape[1:]), _FEWEST_SAMPLED, _MOST_SAMPLED)
    golden_steps = np.arange(count) * (5**0.5 - 1) / 2 % 1  # Even steps could alias with a cycle.
    return (
        np.arange(shape[0]) if count >= shape[0] else np.unique(np.int64(golden_steps * shape[0]))
    )


def finite_range(rows: np.ndarray, name: str, first_row: int = 0) -> Range:
    """The least and greatest value, or an error that names a row with NaN or infinity."""
    low, high = math.inf, -math.inf
    for block in row_blocks(len(rows), math.prod(rows.shape[1:])):
        least, most = float(rows[block].min()), float(rows[block].max())
        if not (math.isfinite(least) and math.isfinite(most)):
            finite = np.isfinite(rows[block]).reshape(len(rows[block]), -1).all(1)
            raise InputError(
                f"Row {first_row + block.start + int(finite.argmin())} (counting from 0) of {name} "
                "holds NaN or infinity. Drop it, or fill those values."
            )
        low, high = min(low, least), max(high, most)
    return low, high


def find_bounds(
    sample: np.ndarray, whole_range: Callable[[], Range | None], stated: Any
) -> tuple[Range, Range]:
    """The bounds of generated values, and the range to display.

    Args:
        sample: Some of the images.
        whole_range: The range of all the images, or None where reading them all is too dear. A
            bound is never taken from the sample alone, as it could cut what the sample missed.
        stated: The user's (low, high). None leaves a side, or both, to be found.
    """
    per_image = sample.reshape(len(sample), -1)
    ends = per_image.min(1), per_image.max(1)
    seen = float(ends[0].min()), float(ends[1].max())
    # Noise reaches its extreme in one image. A black background reaches it in many.
    many = max(min(5, len(sample)), 0.02 * len(sample))
    piled_up = [(end == extreme).sum() >= many for end, extreme in zip(ends, seen, strict=True)]
    bounds = list(_type_limits(sample.dtype))
    may_tighten = any(piled_up[side] and seen[side] != bounds[side] for side in (0, 1))
    whole = whole_range() if may_tighten or stated is not None else None
    wanted = checked_bounds(stated, whole or seen, "the image data")
    for side, outermost in enumerate((min, max)):
        if (bound := wanted[side]) is not None:
            bounds[side] = outermost(bound, (whole or seen)[side])
        elif piled_up[side] and whole is not None and whole[side] == seen[side]:
            bounds[side] = seen[side]
    low, high = bounds
    # Counts that use a sliver of their type would be drawn black.
    fills = high - low <= 4 * (seen[1] - seen[0])
    return (low, high), (low, high) if fills else seen


def _type_limits(dtype: np.dtype) -> Range:
    if dtype.kind in "iu":
        # The limits of 64-bit types would round to floats that they can't hold.
        return float(max(np.iinfo(dtype).min, -(2**53))), float(min(np.iinfo(dtype).max, 2**53))
    return (0.0, 1.0) if dtype.kind == "b" else (-math.inf, math.inf)
