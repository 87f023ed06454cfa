"""Sums, orderings, lookups, and values that never occur together."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lgan.rules.base import Columns, Rule, comparable, position_among


@dataclass
class Linear(Rule):
    """The sum of weights[i] * columns[i], plus `constant`, is "=", ">=" or ">" zero.

    Attributes:
        tolerance: For rounding errors.
        period, clocks: An equation may hold only modulo a day. Its `clocks` are times of day.
    """

    weights: list[float]
    constant: float = 0.0
    relation: str = "="
    tolerance: float = 0.0
    period: float = 0.0
    clocks: list[int] = field(default_factory=list)

    def solvers(self) -> list[tuple[int, list[int]]]:
        targets = self.columns if self.relation == "=" else []
        return [(target, [c for c in self.columns if c != target]) for target in targets]

    def solve(self, values: Columns, target: int) -> Tensor:
        solved = -self._total(values, target) / self.weights[self.columns.index(target)]
        if not self.period:
            return solved
        return solved % self.period if target in self.clocks else self._wrapped(solved)

    def holds(self, values: Columns) -> Tensor:
        total = self._total(values)
        if self.relation == "=":
            return ~((self._wrapped(total) if self.period else total).abs() > self.tolerance)
        return ~(total <= self.tolerance if self.relation == ">" else total < -self.tolerance)

    def _total(self, values: Columns, without: int | None = None) -> Tensor:
        terms = zip(self.columns, self.weights, strict=True)
        return self.constant + sum(w * values[c] for c, w in terms if c != without)  # type: ignore[return-value]

    def _wrapped(self, values: Tensor) -> Tensor:
        return (values + self.period / 2) % self.period - self.period / 2


@dataclass
class Lookup(Rule):
    """The last column follows from the others, which take only the combinations in `keys`.

    Attributes:
        levels: The values of each of those others, ascending.
        keys: The combinations, as `key_of` numbers them, ascending.
    """

    levels: list[list[float]]
    keys: list[float]
    answers: list[float]

    def key_of(self, values: Columns) -> Tensor:
        key = torch.zeros_like(values[self.columns[0]])
        for column, levels in zip(self.columns, self.levels, strict=False):
            key = key * (len(levels) + 1) + position_among(levels, values[column])
        return key

    def solvers(self) -> list[tuple[int, list[int]]]:
        return [(self.columns[-1], self.columns[:-1])]

    def solve(self, values: Columns, target: int) -> Tensor:
        answers = self._answers(values)
        return torch.where(answers.isinf(), torch.nan, answers)

    def holds(self, values: Columns) -> Tensor:
        return self._answers(values) == comparable(values[self.columns[-1]])

    def _answers(self, values: Columns) -> Tensor:
        key = self.key_of(values)
        return key.new_tensor([*self.answers, math.nan])[position_among(self.keys, key)]


@dataclass
class Levels(Rule):
    """The second column is the first's position among `levels`, or one more for any other value."""

    levels: list[float]

    def solvers(self) -> list[tuple[int, list[int]]]:
        return [(self.columns[1], self.columns[:1])]

    def solve(self, values: Columns, target: int) -> Tensor:
        return position_among(self.levels, values[self.columns[0]]).double()


@dataclass
class Exclusion(Rule):
    """Two columns of `Levels` never take the pairs of positions in `pairs`."""

    sizes: list[int]
    pairs: list[list[int]]

    def __post_init__(self) -> None:
        self._allowed = torch.ones(self.sizes, dtype=torch.bool)
        self._allowed[*torch.tensor(self.pairs).T] = False

    def holds(self, values: Columns) -> Tensor:
        first, second = (values[column].long() for column in self.columns)
        return self._allowed.to(first.device)[first, second]


@dataclass
class OneOf(Rule):
    """A column takes only these values."""

    levels: list[float]

    def holds(self, values: Columns) -> Tensor:
        return position_among(self.levels, values[self.columns[0]]) < len(self.levels)
