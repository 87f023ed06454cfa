"""Keeps a table's rules: computes the columns that follow from others, and finds broken rows."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from lgan.rules.base import Columns, Rule
from lgan.rules.calendar import Calendar, Digits, Part
from lgan.rules.relations import Exclusion, Levels, Linear, Lookup, OneOf

KINDS = {
    kind.__name__: kind
    for kind in (Linear, Lookup, Levels, Exclusion, OneOf, Calendar, Part, Digits)
}


# A range ends inside the real one, so what follows from a real row's values may lie past it.
GIVEN_SLACK = 0.1


@dataclass
class Range:
    """Where a column's values lie: from `low` to `high`, at multiples of grid / 10**decimals."""

    low: float
    high: float
    grid: float = 0.0
    decimals: int = 0
    can_be_missing: bool = True
    bounds: list[float] = field(default_factory=lambda: [-math.inf, math.inf])

    def excludes(self, values: Tensor, slack: float = 0.0) -> Tensor:
        """With `slack`, a share of the range, it reaches further, but not past zero or `bounds`."""
        margin = slack and slack * (self.high - self.low)
        low = max(self.low - margin, self.bounds[0], 0 if self.low >= 0 else -math.inf)
        return (values < low) | (values > min(self.high + margin, self.bounds[1]))

    def rounded(self, values: Tensor) -> Tensor:
        scale = 10**self.decimals
        return (values * scale / self.grid).round() * self.grid / scale if self.grid else values


class Rules:
    """
    Args:
        ranges: One for each column, the hidden ones too.
        drawn: The columns that a model draws. Where given values leave a choice, the first of
            these are kept, and the last are computed.
    """

    def __init__(self, rules: list[Rule], ranges: list[Range], drawn: list[int]) -> None:
        self.rules, self.ranges, self.drawn = rules, ranges, drawn
        self._solvers = [(rule, *solver) for rule in rules for solver in rule.solvers()]
        self.involved = sorted({column for rule in rules for column in rule.columns})

    @classmethod
    def restore(cls, description: dict[str, Any]) -> "Rules":
        rules: list[Rule] = [KINDS[kind](**arguments) for kind, arguments in description["rules"]]
        return cls(rules, [Range(**each) for each in description["ranges"]], description["drawn"])

    def describe(self) -> dict[str, Any]:
        return {
            "rules": [[type(rule).__name__, asdict(rule)] for rule in self.rules],
            "ranges": list(map(asdict, self.ranges)),
            "drawn": self.drawn,
        }

    def following(self, values: Columns, given: Iterable[int]) -> tuple[Columns, set[int]]:
        """The values with all that follows from the given columns, and which are then known."""
        values, known = [*values, *[None] * (len(self.ranges) - len(values))], set(given)
        for rule, target in self._steps(known):
            values[target] = self.ranges[target].rounded(rule.solve(values, target))
        return values, known

    def complete(self, values: Columns, known: set[int]) -> tuple[Columns, Tensor]:
        """Every column, from the known and the drawn ones, and which rows are valid."""
        values, settled, from_given = list(values), set(known), set(known)
        valid = torch.ones_like(values[self.drawn[0]], dtype=torch.bool)
        for column in filter(set(self.involved).__contains__, self.drawn):
            settled.add(column)
            for rule, target in self._steps(settled):
                limits, drawn = self.ranges[target], values[target]
                solved = limits.rounded(rule.solve(values, target))
                from_given |= {target} if from_given.intersection(rule.columns) else set()
                valid = valid & ~limits.excludes(solved, GIVEN_SLACK * (target in from_given))
                if drawn is not None:  # It goes missing in a pattern of its own.
                    solved = torch.where(solved.isnan() | drawn.isnan(), drawn, solved)
                values[target] = solved
                valid = valid if limits.can_be_missing else valid & ~solved.isnan()
        for rule in self.rules:
            if not known.issuperset(rule.columns) and (holds := rule.holds(values)) is not None:
                valid = valid & holds
        return values, valid

    def first_broken(self, values: Columns, known: set[int]) -> tuple[Rule, int] | None:
        """A rule that the known columns alone break, and the row where they do."""
        for rule in self.rules:
            holds = rule.holds(values) if known.issuperset(rule.columns) else None
            if holds is not None and not holds.all():
                return rule, int(holds.int().argmin())
        return None

    def _steps(self, known: set[int]) -> list[tuple[Rule, int]]:
        """What can be computed in turn. It is added to `known`."""
        steps: list[tuple[Rule, int]] = []
        while True:
            before = len(steps)
            for rule, target, needs in self._solvers:
                if target not in known and known.issuperset(needs):
                    known.add(target)
                    steps.append((rule, target))
            if len(steps) == before:
                return steps
