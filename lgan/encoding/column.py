"""What is learned about one column of a table. Primitives only: it is saved with the model."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from lgan.encoding.names import listing
from lgan.encoding.spec import NumberSpec

SECONDS_PER_DAY = 86_400
POOLED = "(rare)"


@dataclass
class Column:
    name: str | int
    kind: str
    """One of number, date, duration and category."""
    dtype: str
    """The pandas type in which samples are returned."""
    missing_share: float = 0.0
    number: NumberSpec | None = None
    seconds_per_unit: int = 1
    """Dates are counted from 1970 in days if they have no time of day, otherwise in seconds."""
    wall_clock: bool = False
    """Whether dates with a time zone are counted by its clocks, and not in UTC."""
    missing_flag: int | None = None
    """Which indicator marks a missing number. Columns that go missing together share one."""
    levels: list[Any] = field(default_factory=list)
    level_shares: list[float] = field(default_factory=list)
    declared_levels: list[Any] = field(default_factory=list)
    """All categories of a pandas Categorical, used or not."""
    ordered: bool = False
    pooled: bool = False
    """Whether the last level stands for all the rare ones."""
    note: str = ""

    @classmethod
    def restore(cls, description: dict[str, Any]) -> "Column":
        number = description["number"] and NumberSpec.restore(description["number"])
        return cls(**{**description, "number": number})

    @property
    def indicator_shares(self) -> list[float]:
        """A category's one-hot frequencies. Being missing is one more level, the last."""
        return self.level_shares + [self.missing_share] * (self.missing_share > 0)

    def show(self, value: float) -> str:
        if self.kind == "number":
            return f"{value:g}"
        span = timedelta(seconds=round(value * self.seconds_per_unit))
        if self.kind == "duration":
            return str(span)
        return str(datetime(1970, 1, 1) + span).removesuffix(" 00:00:00")

    def in_words(self) -> str:
        if self.number is None:
            is_boolean = all(isinstance(level, bool) for level in self.levels)
            count = f"{len(self.levels)} level{'s' * (len(self.levels) != 1)}"
            words = f"category, {count} ({listing(self.levels)})"
            words = "boolean" if is_boolean else words
        elif self.kind == "number":
            words = self.number.in_words()
        else:
            low, high = self.show(self.number.low.seen), self.show(self.number.high.seen)
            words = f"{self.kind}, {low} to {high}"
        missing = f", {100 * self.missing_share:.3g}% missing" if self.missing_share else ""
        return f"{self.name}: {words}{missing}{self.note}"
