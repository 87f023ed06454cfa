"""Dates whose fields could be in several orders, or whose year lacks its century.

pandas parses them once they are unambiguous. It can't be left to guess: it finds no format for a
two-digit year, and it swaps day and month in whichever cells don't fit the order it was given.
"""

from collections.abc import Callable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lgan.errors import InputError
from lgan.tables import patterns
from lgan.tables.options import Ambiguity, ReadOptions

Describe = Callable[[int], str]
"""From an index label to the cell's row, column and text, for a message."""

# POSIX reads 69 as 1969 and 68 as 2068, but the later of those years are more often births.
_FIRST_YEAR, _LAST_LIKELY_YEAR = 1969, 2035
_FIELDS = r"^(?P<date>(?P<a>\d\d?)\W+(?P<b>\d\d?|[A-Za-z]+)\W+(?P<c>\d+))(?P<time>.*)"


def parse_dates(text: pd.Series, options: ReadOptions, describe: Describe) -> pd.Series:
    """`text` holds matches of `patterns.DATE`, or missing values. An impossible date gives NaT."""
    found = pc.extract_regex(pa.array(text, pa.string()), _FIELDS)
    if found.null_count < len(found):
        fields = pa.table(found.flatten(), names=[f.name for f in found.type]).to_pandas().dropna()
        distinct = fields.drop_duplicates("date")
        iso = _as_iso(distinct, options, describe).set_axis(distinct["date"])
        text = text.mask(text.index.isin(fields.index), fields["date"].map(iso) + fields["time"])
    text = text.str.replace(r"(:\d\d),(?=\d)", r"\1.", regex=True)  # pandas 2 drops what follows.
    zoned = text.str.contains(rf"[:T][\d.,]+ ?{patterns.ZONE}$", na=False).any()
    is_iso = not text.str.contains("[A-Za-z]{2}|,|  ", na=False).any()
    style = "ISO8601" if is_iso else "mixed"
    return pd.to_datetime(text, format=style, errors="coerce", utc=bool(zoned))


def parse_periods(text: pd.Series) -> pd.Series:
    """The first day of each month or quarter. `text` holds matches of `patterns.PERIOD`."""
    months = text.str.replace(r"[- ]?Q(\d)", lambda q: f"-{3 * int(q[1]) - 2:02}", regex=True)
    return pd.to_datetime(months, format="mixed", errors="coerce")


def _as_iso(fields: pd.DataFrame, options: ReadOptions, describe: Describe) -> pd.Series:
    a, b, c = fields["a"], fields["b"], fields["c"]
    numeric = b.str.isdigit()
    b = b.where(numeric, b.str.lower().map(patterns.MONTHS))
    if _is_year_first(a, b, c, options, describe):
        year, month, day = a, b, c
    elif _is_day_first(fields[numeric], options.day_first, describe):
        year, month, day = c, b, a
    else:
        year, month, day = c, a.where(numeric, b), b.where(numeric, a)
    year = _with_century(year, options.earliest_year, describe)
    return _calendar(year, month, day).dt.strftime("%Y-%m-%d")


def _calendar(year: pd.Series, month: pd.Series, day: pd.Series) -> pd.Series:
    """The dates that exist. Any century will do to tell that."""
    year = year.where(year.str.len() != 2, "20" + year)
    return pd.to_datetime(year + "-" + month + "-" + day, format="%Y-%m-%d", errors="coerce")


def _is_year_first(
    a: pd.Series, b: pd.Series, c: pd.Series, options: ReadOptions, describe: Describe
) -> bool:
    if (a.str.len() != 2).any() or (c.str.len() > 2).any():
        return False
    if options.year_first is not None or options.day_first is not None:
        return bool(options.year_first)
    dates = _calendar(a, b, c).dropna()
    lead = len(dates) - max(_calendar(c, b, a).count(), _calendar(c, a, b).count())
    first, last = a.astype(int), c.astype(int)
    # Nearly any 15/03/21 could be in 2015, so it takes a sign: days vary more than years do.
    is_monthly = dates.dt.is_month_start.all() or dates.dt.is_month_end.all()
    is_likely = is_monthly or first.max() - first.min() < last.max() - last.min()
    if lead > 0 or (lead == 0 and len(dates) > 1 and is_likely):
        raise Ambiguity(
            f"{describe(dates.index[0])} could start or end with the year",
            "set year_first (true or false)",
        )
    return False


def _is_day_first(fields: pd.DataFrame, stated: bool | None, describe: Describe) -> bool:
    a, b, c = fields["a"], fields["b"], fields["c"]
    as_day, as_month = _calendar(c, b, a).notna(), _calendar(c, a, b).notna()
    only_day, only_month = fields.index[as_day & ~as_month], fields.index[as_month & ~as_day]
    if len(only_day) and len(only_month):
        raise InputError(
            f"{describe(only_day[0])} has the day first, but {describe(only_month[0])} has the "
            "month first: write the column in one order"
        )
    if stated is not None:
        if len(against := only_month if stated else only_day):
            raise InputError(f"{describe(against[0])} contradicts day_first: correct one of them")
        return stated
    if len(only_day) or len(only_month):
        return len(only_day) > 0
    doubtful = fields.index[as_day & (a.astype(int) != b.astype(int))]
    # Nobody writes the month first with dots.
    if len(doubtful) and not fields["date"].str.contains(".", regex=False).any():
        raise Ambiguity(
            f"{describe(doubtful[0])} could be day first or month first",
            "set day_first (true or false)",
        )
    return True


def _with_century(year: pd.Series, earliest_year: int, describe: Describe) -> pd.Series:
    short = year[year.str.len() == 2].astype(int)
    start = earliest_year or _FIRST_YEAR
    full = start + (short - start) % 100
    if not earliest_year and len(late := full[full > _LAST_LIKELY_YEAR]):
        raise Ambiguity(
            f"{describe(late.index[0])} could be in {late.iloc[0] - 100} or {late.iloc[0]}",
            "write the century, or set earliest_year (such as 1930)",
        )
    return year.mask(year.index.isin(short.index), full.astype(str))
