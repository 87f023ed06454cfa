"""Which rows are held out, for testing and for validation."""

from typing import NamedTuple

import torch
from torch import Tensor

from lgan.data.groups import shuffled_groups
from lgan.data.lazy import LazyArray
from lgan.data.raw import RawRows
from lgan.encoding import Encoding
from lgan.errors import InputError
from lgan.randomness import random_stream

Encodings = tuple[Encoding, Encoding | None]

MAX_TEST_ROWS = 5_000
MIN_TRAIN_ROWS = 10
FEWEST_HELD_OUT = 3


class Split(NamedTuple):
    """Training rows in a random order. Fold f is the f-th run of `held_out` of them."""

    order: Tensor
    held_out: int

    @property
    def held(self) -> Tensor:
        return self.order[: self.held_out]

    @property
    def rest(self) -> Tensor:
        return self.order[self.held_out :]

    def folds(self, count: int) -> Tensor:
        return self.order[: count * self.held_out].view(count, self.held_out)

    def fold_of(self, rows: Tensor, count: int) -> Tensor:
        """The fold that holds each row out, or 0 for a row that is in none."""
        inside = rows[:, None, None] == self.folds(count)[1:].to(rows.device)
        return (inside.any(2) * torch.arange(1, count, device=rows.device)).sum(1)

    def draw(self, size: int, random: torch.Generator, folds: int = 1, members: int = 1) -> Tensor:
        """`size` rows for each member of an ensemble in turn, from outside that member's fold."""
        places = torch.randint(len(self.order) - self.held_out, (size, members), generator=random)
        starts = torch.arange(members) // (members // folds) * self.held_out
        return self.order[places + self.held_out * (places >= starts)].flatten()


def choose_test_rows(
    total: int, fraction: float, seed: int, groups: Tensor | None, fewest_left: int = MIN_TRAIN_ROWS
) -> Tensor:
    """A random mask of test rows, which is empty if under `fewest_left` rows would be left."""
    spared = min(round(fraction * total), MAX_TEST_ROWS)
    if total - spared < fewest_left:
        spared = 0
    random = random_stream(seed, 0, "test split")
    if groups is None:
        return torch.randperm(total, generator=random) < spared
    order, spared = shuffled_groups(groups, spared, random)
    return order.argsort() < spared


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
