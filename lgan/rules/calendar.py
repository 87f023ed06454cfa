"""Dates and times of day, taken apart and put together. It is pure torch, so it can be exported."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from lgan.rules.base import Columns, Rule

DAY = 86_400
# Days in 400 years, and from 1 March of the year 0 to 1970. Years that start in March end in the
# leap day, and their months have 153 days in every five.
ERA, EPOCH = 146_097, 719_468
LAST_DAY = 31


def days_of(months: Tensor) -> Tensor:
    """The first day of each month. Months count from the year 0, and days from 1970."""
    year, month = (months - 2) // 12, (months - 2) % 12
    leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * month + 2) // 5 - EPOCH


def months_of(days: Tensor) -> Tensor:
    guess = ((days + EPOCH) * 4800 / ERA).floor() + 2
    return guess - (days_of(guess) > days).double() + (days_of(guess + 1) <= days).double()


def part_of(seconds: Tensor, part: str) -> Tensor:
    """A part of each moment. In a "month_day", every month's last day is the 31st."""
    days, time = seconds // DAY, seconds % DAY
    if part in ("time", "hour", "minute"):
        return time if part == "time" else time // 3600 if part == "hour" else time // 60 % 60
    if part in ("date", "week", "weekday"):
        return days if part == "date" else (days + 3) // 7 if part == "week" else (days + 3) % 7
    months = months_of(days)
    day = days - days_of(months) + 1
    return {
        "months": months,
        "year": months // 12,
        "quarter": months % 12 // 3 + 1,
        "month": months % 12 + 1,
        "day": day,
        "month_day": torch.where(days + 1 == days_of(months + 1), LAST_DAY, day),
    }[part]


@dataclass
class Calendar(Rule):
    """The first column is a date, in units of `unit` seconds, and the others are its `parts`."""

    parts: list[str]
    unit: float

    def solvers(self) -> list[tuple[int, list[int]]]:
        date, *parts = self.columns
        return [(date, parts), *((part, [date]) for part in parts)]

    def solve(self, values: Columns, target: int) -> Tensor:
        date, *columns = self.columns
        if target != date:
            return part_of(values[date] * self.unit, self.parts[columns.index(target)])
        parts = {name: values[column] for name, column in zip(self.parts, columns, strict=True)}
        if "week" in parts:
            days = 7 * parts["week"] + parts["weekday"] - 3
        elif "month_day" in parts:
            months = (
                parts["months"] if "months" in parts else 12 * parts["year"] + parts["month"] - 1
            )
            first, after = days_of(months), days_of(months + 1)
            days = torch.minimum(first + parts["month_day"], after) - 1
        else:
            days = parts["date"]
        return (days * DAY + parts.get("time", 0)) / self.unit


@dataclass
class Part(Rule):
    """The second column is `part` of the first, a date in units of `unit` seconds, plus `offset`.

    Attributes:
        changes, shifts: The part may be in another time zone, whose lead in seconds is shifts[i]
            after i of the moments in `changes`.
    """

    part: str
    unit: float
    offset: float = 0.0
    changes: list[float] = field(default_factory=list)
    shifts: list[float] = field(default_factory=lambda: [0.0])

    def solvers(self) -> list[tuple[int, list[int]]]:
        return [(self.columns[1], self.columns[:1])]

    def solve(self, values: Columns, target: int) -> Tensor:
        seconds = values[self.columns[0]] * self.unit
        passed = (seconds[:, None] >= seconds.new_tensor(self.changes)).sum(1)
        return part_of(seconds + seconds.new_tensor(self.shifts)[passed], self.part) + self.offset

    def holds(self, values: Columns) -> Tensor:
        return ~((self.solve(values, self.columns[1]) - values[self.columns[1]]).abs() > 0)


@dataclass
class Digits(Rule):
    """The first column writes the second in digits: days as "yyyymmdd", or minutes as "hhmm".

    Attributes:
        midnight: 0 or 2400.
    """

    form: str
    midnight: float = 0.0

    def solvers(self) -> list[tuple[int, list[int]]]:
        return [(self.columns[0], self.columns[1:]), (self.columns[1], self.columns[:1])]

    def solve(self, values: Columns, target: int) -> Tensor:
        if target == self.columns[1]:
            return self.read(values[self.columns[0]])
        return self.write(values[self.columns[1]])

    def holds(self, values: Columns) -> Tensor:
        digits = values[self.columns[0]]
        return ~((self.write(self.read(digits)) - digits).abs() > 0)

    def read(self, digits: Tensor) -> Tensor:
        if self.form == "hhmm":
            return (digits // 100 * 60 + digits % 100) % 1440
        return days_of(digits // 10_000 * 12 + digits // 100 % 100 - 1) + digits % 100 - 1

    def write(self, counts: Tensor) -> Tensor:
        if self.form == "hhmm":
            return torch.where(counts == 0, self.midnight, counts // 60 * 100 + counts % 60)
        year, month, day = (part_of(counts * DAY, part) for part in ("year", "month", "day"))
        return 10_000 * year + 100 * month + day
