"""Finds dates and times that are written as digits, parts of dates, and a date's calendar."""

from dataclasses import replace

import numpy as np
import torch

from lgan.rules.calendar import DAY, LAST_DAY, Calendar, Digits, Part, part_of
from lgan.rules.relations import OneOf
from lgan.rules.search import SURPRISE, Search

EARLIEST, LATEST = 1700_01_01, 9999_12_31
FEWEST_CLOCK_TIMES = 40
PARTS = ("year", "quarter", "month", "day", "weekday", "hour", "minute")
CALENDARS = {"weekday": ["week", "weekday"], "month_day": ["months", "month_day"]}
WORDS = {
    "weekday": "weekdays",
    "month_day": "days of the month",
    "month": "months",
    "time": "times of day",
}


def are_dates(digits: np.ndarray) -> bool:
    """Whether every number is a date as YYYYMMDD."""
    in_range = digits.min() >= EARLIEST and digits.max() <= LATEST
    return bool(in_range and Digits([0], "", "yyyymmdd").holds([torch.tensor(digits)]).all())


def find_digits(search: Search) -> None:
    for column in search.of_kind("number"):
        variable, columns = search[column], [column, len(search.variables)]
        distinct = np.unique(variable.present)
        if (distinct % 1).any():
            continue
        if are_dates(distinct):
            rule, kind = (
                Digits(columns, f"{variable.name} is a date as YYYYMMDD", "yyyymmdd"),
                "date",
            )
        elif _are_times(distinct):
            text, midnight = f"{variable.name} is a time as HHMM", 2400.0 * (distinct[-1] == 2400)
            rule, kind = Digits(columns, text, "hhmm", midnight), "clock"
        else:
            continue
        if not search.is_barred(column):
            search.hide(rule, variable.name, kind, unit=DAY)
            search.derive(rule, column)
            variable.kind, variable.is_input = "digits", False


def _are_times(distinct: np.ndarray) -> bool:
    in_day = distinct[0] >= 0 and distinct[-1] <= min(2400, distinct[0] + 2399)
    is_varied = len(np.unique(distinct // 100)) > 3 and len(np.unique(distinct % 100)) > 2
    return (
        in_day and is_varied and len(distinct) >= FEWEST_CLOCK_TIMES > (distinct % 100).max() - 20
    )


def find_parts(search: Search) -> None:
    """Columns that are the year, month, hour and so on of a date, perhaps in local time."""
    numbers = [c for c in search.of_kind("number") if not (search[c].present % 1).any()]
    for date in search.of_kind("date"):
        seconds = search[date].values * search[date].unit
        zones = (_time_zone(seconds, search[column].values) for column in numbers)
        for changes, shifts in [([], [0.0]), *filter(None, zones)]:
            for part in PARTS:
                unknown = Part([date, -1], "", part, search[date].unit, 0.0, changes, shifts)
                _match_part(search, unknown, numbers)


def _match_part(search: Search, unknown: Part, numbers: list[int]) -> None:
    date = unknown.columns[0]
    parts = unknown.solve(search.tensors(), -1).numpy()
    for column in numbers:
        offsets = np.unique((differences := search[column].values - parts)[~np.isnan(differences)])
        is_part = len(offsets) == 1 and (~np.isnan(differences[search.distinct])).sum() > SURPRISE
        if is_part and search.can_follow(column, [date]) and not search.is_barred(date, column):
            text = f"{search[column].name} is the {unknown.part} of {search[date].name}"
            found = replace(unknown, columns=[date, column], text=text, offset=float(offsets[0]))
            search.derive(found, column)


def _time_zone(seconds: np.ndarray, hours: np.ndarray) -> tuple[list[float], list[float]] | None:
    """The zone in which these are the moments' hours, if they are. Its clocks may change."""
    known = ~np.isnan(seconds + hours)
    if known.sum() < SURPRISE or not 0 <= hours[known].min() < hours[known].max() < 24:
        return None
    order = seconds[known].argsort()
    seconds, hours = seconds[known][order], hours[known][order]
    leads = (hours - seconds % DAY // 3600 + 11) % 24 - 11
    (at,) = np.diff(leads).nonzero()
    if np.ptp(leads) > 1 or len(at) > min(2 * np.ptp(seconds) / (365 * DAY) + 2, len(leads) / 10):
        return None
    changes = (seconds[at] + seconds[at + 1]) / 2
    return changes.tolist(), (3600 * leads[np.r_[0, at + 1]]).tolist()


def find_calendars(search: Search) -> None:
    """Model each date by the parts in which it is uneven, such as its week and its weekday."""
    for date in search.of_kind("date"):
        variable = search[date]
        seconds = torch.from_numpy(variable.present * variable.unit)
        days = (seconds // DAY).unique() * DAY
        surprises = {part: _unevenness(days, part) for part in CALENDARS}
        best = max(surprises, key=lambda part: surprises[part])
        parts = CALENDARS[best] if surprises[best] > SURPRISE else ["date"]
        if parts[0] == "months" and _unevenness(days, "month") > SURPRISE:
            parts = ["year", "month_day", "month"]
        parts = parts + ["time"] * bool((seconds % DAY).any())
        if parts == ["date"] or search.is_barred(date):
            continue
        kept = " and ".join(WORDS[part] for part in parts if part in WORDS)
        if variable.needs is None:
            first = len(search.variables)
            columns = [date, *range(first, first + len(parts))]
            rule = Calendar(columns, f"{variable.name} keeps its {kept}", parts, variable.unit)
            for part in parts:
                search.hide(rule, f"{variable.name}'s {part}")
            search.derive(rule, date)
            variable.is_input = False
        elif len(parts) > 1 and parts[1] in CALENDARS:  # It is another date plus a gap.
            own = Part([date, len(search.variables)], "", parts[1], variable.unit)
            column = search.hide(own, f"{variable.name}'s {parts[1]}", is_input=False)
            search.derive(own, column)
            levels = np.unique(np.nan_to_num(search[column].values, nan=np.inf)).tolist()
            search.rules.append(
                OneOf([column], f"{variable.name} keeps its {WORDS[parts[1]]}", levels)
            )


def _unevenness(days: torch.Tensor, part: str) -> float:
    """The log-likelihood ratio of the part's own shares to even ones, less what chance gives."""
    size = {"weekday": 7, "month": 12, "month_day": LAST_DAY}[part]
    counts = part_of(days, part).long().bincount().double()
    return float(torch.xlogy(counts, counts * size / len(days)).sum()) - size / 2
