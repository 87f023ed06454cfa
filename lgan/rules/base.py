"""A rule works on a table's columns as float64 tensors, where missing is NaN.

Columns are numbered. The user's come first, and then the hidden ones that rules define.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Columns = list[Any]


@dataclass
class Rule:
    """Primitives only: it is saved with the model.

    Attributes:
        text: The rule in words, or "" for one that only defines a hidden column.
    """

    columns: list[int]
    text: str

    def solvers(self) -> list[tuple[int, list[int]]]:
        """Each column that the rule can compute, with the columns that it needs for that."""
        return []

    def solve(self, values: Columns, target: int) -> Tensor:
        raise NotImplementedError

    def holds(self, values: Columns) -> Tensor | None:
        """Which rows obey it. None if all do, as they do a definition."""
        return None


def comparable(values: Tensor) -> Tensor:
    """With missing as a value that equals itself, and sorts last."""
    return torch.where(values.isnan(), torch.inf, values)


def position_among(known: list[float], values: Tensor) -> Tensor:
    """Each value's position in the ascending list, or the list's length if it isn't there."""
    table, values = values.new_tensor([*known, torch.nan]), comparable(values)
    at = torch.searchsorted(table[:-1], values)
    return torch.where(table[at] == values, at, len(known))
