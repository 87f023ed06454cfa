"""The state of a search for rules: the columns so far, and which of them follow from others."""

from dataclasses import dataclass

import numpy as np
import torch

from lgan.rules.base import Rule

# A rule counts if chance alone would give it with a probability below exp(-SURPRISE).
SURPRISE = 14.0
# Nothing is kept of a value that fewer rows, or groups of rows, hold.
FEWEST_HOLDERS = 3


@dataclass
class Variable:
    """A column of the user's, or a hidden one.

    Attributes:
        kind: "number", "category", "date", "duration", "clock" for minutes of a day, "digits" for
            what only writes another column, "gap" for a difference, or else "hidden".
        unit: The seconds in a date's unit.
        needs: The columns that it is computed from, if it is.
        also_drawn: Whether it is drawn all the same, as it goes missing in a pattern of its own.
        is_input: Whether the model has cells for it, so that it can be a condition.
        is_flag: Whether it is a category of False and True, which add up as 0 and 1.
    """

    name: str
    kind: str
    values: np.ndarray
    unit: float = 1.0
    needs: list[int] | None = None
    also_drawn: bool = False
    is_input: bool = True
    is_flag: bool = False

    @property
    def is_drawn(self) -> bool:
        return self.needs is None or self.also_drawn

    @property
    def present(self) -> np.ndarray:
        return self.values[~np.isnan(self.values)]

    @property
    def spread(self) -> float:
        return float(np.ptp(np.quantile(self.present, [0.1, 0.9])))


class Search:
    """
    Args:
        holders: The group of each row.
        barred: Sets of column names among which the user wants no rule.

    Attributes:
        distinct: One row of each group. Only those are independent evidence.
    """

    def __init__(
        self, variables: list[Variable], holders: np.ndarray, barred: list[frozenset[str]]
    ) -> None:
        self.variables, self.holders, self.barred = variables, holders, barred
        self.distinct = np.unique(holders, return_index=True)[1]
        self.rules: list[Rule] = []
        self.unused_bars = set(barred)

    def __getitem__(self, column: int) -> Variable:
        return self.variables[column]

    def of_kind(self, *kinds: str) -> list[int]:
        """The columns of these kinds that vary."""
        return [
            at
            for at, each in enumerate(self.variables)
            if each.kind in kinds and len(present := each.present) and np.ptp(present) > 0
        ]

    def tensors(self) -> list[torch.Tensor]:
        return [torch.from_numpy(variable.values) for variable in self.variables]

    def holds(self, rule: Rule) -> np.ndarray:
        holds = rule.holds(self.tensors())
        assert holds is not None
        return holds.numpy()

    def is_barred(self, *columns: int) -> bool:
        names = frozenset(self[column].name for column in columns)
        self.unused_bars.discard(names)
        return names in self.barred

    def can_follow(self, target: int, needs: list[int]) -> bool:
        """Whether computing `target` from these would define nothing twice, or in a circle."""
        reached, waiting = set(), list(needs)
        while waiting:
            reached.add(column := waiting.pop())
            waiting += [other for other in self[column].needs or () if other not in reached]
        return self[target].needs is None and target not in reached

    def derive(self, rule: Rule, target: int) -> None:
        """Keep the rule by computing `target`."""
        needs = next(needs for column, needs in rule.solvers() if column == target)
        solved, variable = rule.solve(self.tensors(), target).numpy(), self[target]
        variable.needs = needs
        variable.also_drawn = bool((np.isnan(solved) != np.isnan(variable.values)).any())
        self.rules.append(rule)

    def hide(self, rule: Rule, name: str, kind: str = "hidden", **more: object) -> int:
        """Add the rule's next column that doesn't exist yet."""
        values = rule.solve(self.tensors(), len(self.variables)).numpy()
        self.variables.append(Variable(name, kind, values, **more))  # type: ignore[arg-type]
        return len(self.variables) - 1
