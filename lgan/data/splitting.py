"""Which rows are held out for testing."""

import torch
from torch import Tensor

from lgan.data.lazy import LazyArray
from lgan.data.raw import RawRows
from lgan.encoding import Encoding
from lgan.errors import InputError
from lgan.randomness import random_stream

Encodings = tuple[Encoding, Encoding | None]

MAX_TEST_ROWS = 5_000
MIN_TRAIN_ROWS = 10


def choose_test_rows(total: int, fraction: float, seed: int) -> Tensor:
    """A random mask of test rows, which is empty if too few rows would be left to train."""
    spared = min(round(fraction * total), MAX_TEST_ROWS)
    if total - spared < MIN_TRAIN_ROWS:
        spared = 0
    return torch.randperm(total, generator=random_stream(seed, 0, "test split")) < spared


def unencodable_rows(rows: RawRows, positions: Tensor, encodings: Encodings) -> list[int]:
    """Those of `positions` that an encoding refuses, found by halving. Usually it takes one try."""
    if not len(positions):
        return []
    try:
        for encoding, values in zip(encodings, rows.subset(positions), strict=True):
            if encoding is not None and not isinstance(values, LazyArray):
                encoding.encode(values)
    except InputError:
        if len(positions) == 1:
            return positions.tolist()
        return [
            row for half in positions.chunk(2) for row in unencodable_rows(rows, half, encodings)
        ]
    return []
