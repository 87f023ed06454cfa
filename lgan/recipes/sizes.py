"""How much work a step and a fit do on images, so that time and memory stay bounded."""

import math
from collections.abc import Sequence

FEWEST_IN_BATCH = 8
BATCH_PIXELS = 64 * 64


def rows_within(shape: Sequence[int], values: int = 2**24, fewest: int = 256) -> int:
    """How many rows of this shape hold about so many values."""
    return max(fewest, values // math.prod(shape))


def most_judged(shape: Sequence[int]) -> int:
    """How many held-out images a check scores."""
    return rows_within(shape, 2**19, 32)


def image_batch_size(shape: Sequence[int], most: int) -> int:
    """`most` images of up to 64 x 64 pixels, and fewer of larger ones."""
    return max(FEWEST_IN_BATCH, min(most, most * BATCH_PIXELS // math.prod(shape[1:])))


def image_steps(rows: int) -> int:
    """The most steps of a stage. More images can teach more before they are memorised."""
    return int(min(max(35 * math.sqrt(rows), 600), 20_000))
