"""Deciding what each column of a table is, and which columns aren't data."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lgan.encoding.arrays import are_long_codes
from lgan.encoding.arrow import is_time_of_day
from lgan.encoding.column import POOLED, SECONDS_PER_DAY, Column
from lgan.encoding.fitting import fit_number, is_long_tailed
from lgan.encoding.identifiers import IDENTIFIER, is_identifier, plain_name
from lgan.encoding.labels import MOST_CATEGORIES
from lgan.encoding.lookalikes import refuse_lookalikes
from lgan.encoding.names import by_column, listing, merge_alike, spelling
from lgan.encoding.series import as_text, converted, factorize, primitives, to_numbers
from lgan.errors import InputError
from lgan.rules.find_dates import are_dates
from lgan.rules.search import FEWEST_HOLDERS
from lgan.tables import patterns
from lgan.tables.cells import TextColumn

KINDS = ("real", "integer", "category", "date", "duration", "identifier", "ignore")
_TOO_MANY = "values are too many for a category"
_MOST_INFERRED_CATEGORIES = 300
_INDEX_NAME = re.compile(r"unnamed: 0(\.\d+)?|row ?(names?|num(ber)?|id)|level 0|")
_IDENTIFIER_NAME = re.compile(r"(.*[ .-])?(id|uuid|key)|index|idx|row|no|nr|#|serial( number)?")
_NUMBER_WITH_UNIT = re.compile(r"[$€£¥] ?-?[\d.,]+|-?\d[\d.,]*( ?[%$€£¥]| ?°\w?| [^\d\s]{1,8})")
_CODE = re.compile(r"[A-Za-z\d][A-Za-z\d_-]*")


def infer_columns(
    frame: pd.DataFrame, given: bool, kinds: Mapping[str, str] | None, bounds: Any
) -> tuple[list[Column], dict[Any, str]]:
    """The fitted columns in the table's order, and the reason for each one left out."""
    if not (bounds is None or isinstance(bounds, Mapping)):
        raise InputError("bounds for a table must map column names to (low, high)")
    names = frame.columns.tolist()
    stated_kinds, stated_bounds = by_column(kinds, names), by_column(bounds, names)
    kept: dict[Any, tuple[pd.Series, str]] = {}
    left_out = {}
    for name in names:
        stated = stated_kinds.get(name)
        if stated not in (None, *KINDS):
            raise InputError(f"the kind of {name!r} is {stated!r}: choose from {listing(KINDS)}")
        if stated == "ignore" or frame[name].isna().all():
            left_out[name] = "as asked" if stated == "ignore" else "it is empty"
            continue
        if stated == "identifier":
            left_out[name] = IDENTIFIER
            continue
        series, kind = _with_kind(frame[name], stated)
        may_count_rows = name == names[0] and len(names) > 1
        if not stated and (reason := _why_not_data(series, kind, may_count_rows)):
            left_out[name] = reason
        else:
            kept[name] = series, kind
    if not kept:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in list(left_out.items())[:5])
        raise InputError(f"no column is usable ({reasons}): set a column's kind to keep it")
    bent = _long_tailed({name: s for name, (s, kind) in kept.items() if kind == "number"})
    columns = []
    flags: dict[Any, int] = {}
    for name, (series, kind) in kept.items():
        if kind == "category":
            if name in stated_bounds:
                raise InputError(f"column {name!r} is a category, so it can't have bounds")
            column = _fit_category(series)
            columns.append(_pooled(column, len(series)) if given else column)
            continue
        column = _fit_numeric(
            series, kind, given, stated_kinds.get(name), stated_bounds.get(name), name in bent
        )
        if is_time_of_day(frame[name].dtype):
            column.dtype = str(frame[name].dtype)
        if column.missing_share:
            # New conditions may be missing in new patterns, so each keeps its own flag.
            pattern = name if given else hashlib.sha256(series.isna().to_numpy().tobytes()).digest()
            column.missing_flag = flags.setdefault(pattern, len(flags))
        columns.append(column)
    return columns, left_out


def _with_kind(series: pd.Series, stated: str | None) -> tuple[pd.Series, str]:
    if stated in ("real", "integer"):
        return converted(series, "number"), "number"
    if (
        stated == "date"
        and series.dtype.kind in "iuf"
        and are_dates(to_numbers(series.dropna(), "number"))
    ):
        return series, "number"  # Samples keep the form YYYYMMDD, which a rule looks after.
    if stated in ("date", "duration"):
        return converted(series, stated), stated
    if stated == "category" or series.dtype.kind == "b":
        return series, "category"
    if series.dtype.kind == "c":
        raise InputError(f"column {series.name!r} is complex: split it into two real columns")
    if series.dtype.kind not in "iufMm":
        text = as_text(series)
        if (kind := _kind_of_text(text, series)) == "category":
            return series, kind
        fix = (
            f"correct or empty the cell, or set the column's kind to {_other_kinds(len(text.text))}"
        )
        series = converted(series, kind, fix, strict=text.is_durations)
    if series.dtype.kind in "iu" and are_long_codes(series.dropna().to_numpy()):
        return series, "category"
    return series, {"M": "date", "m": "duration"}.get(series.dtype.kind, "number")


def _kind_of_text(text: TextColumn, series: pd.Series) -> str:
    """What could be labels, as months, hours or a Categorical could, stays so while it has few."""
    levels, rows = len(text.text) - series.hasnans, series.count()
    are_many = levels > _MOST_INFERRED_CATEGORIES or _is_varied(levels, rows)
    if series.dtype == "category" and (not are_many or text.share(r"\d+") == 1):
        return "category"
    if text.is_numeric:
        return "number"
    if text.is_dates or (are_many and text.share(patterns.PERIOD) > 0.5):
        return "date"
    if text.is_durations:
        return "duration"
    # As minutes and seconds, 13:45 would hardly stay under 24:00 while spreading over the day.
    is_clock = are_many and text.share(patterns.HOURS_AND_MINUTES) == 1
    spans_noon = is_clock and 0 < text.share(r"(?:0?\d|1[01]):\d\d") < 0.9
    return "duration" if spans_noon else "category"


def _is_varied(levels: int, rows: int) -> bool:
    return levels > max(rows / 2, 9) or levels == rows > 4


def _other_kinds(levels: int) -> str:
    return "'category' or " * (levels <= MOST_CATEGORIES) + "'ignore'"


def _why_not_data(series: pd.Series, kind: str, may_count_rows: bool) -> str | None:
    name, present = plain_name(series.name), series.dropna()
    if is_identifier(series) and not _INDEX_NAME.fullmatch(name):
        return IDENTIFIER
    if kind == "category":
        return _why_not_category(present, name)
    if kind != "number" or (to_numbers(present.iloc[:1000], kind) % 1).any():
        return None
    if _INDEX_NAME.fullmatch(name):
        return "it is a row index"
    if _IDENTIFIER_NAME.fullmatch(name) and present.is_unique:
        return IDENTIFIER
    return "it numbers the rows" if may_count_rows and _counts_rows(series, name) else None


def _counts_rows(series: pd.Series, name: str) -> bool:
    """1, 2, 3... under a name that says nothing. Under "day" or "dose" it is a measurement."""
    if not re.fullmatch(r"x0|0|i|obs\w*|case|sample|subject|record|number|num", name):
        return False
    values = np.sort(to_numbers(series, "number"))
    return len(values) >= 10 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _why_not_category(present: pd.Series, name: str) -> str | None:
    levels = factorize(present)[1]
    if len(levels) == len(present) and _INDEX_NAME.fullmatch(name):
        return "it is a row index"
    if len(levels) == len(present) and _IDENTIFIER_NAME.fullmatch(name):
        return IDENTIFIER
    if len(levels) > 10 and all(_NUMBER_WITH_UNIT.fullmatch(str(level)) for level in levels):
        raise InputError(
            f"column {present.name!r} holds numbers with a unit, such as {levels[0]!r}: remove "
            f"the unit, or set the column's kind to {_other_kinds(len(levels))}"
        )
    is_varied = _is_varied(len(levels), len(present))
    if (is_varied or len(levels) > _MOST_INFERRED_CATEGORIES) and present.dtype.kind not in "iu":
        refuse_lookalikes(present, _other_kinds(len(levels)))
    are_codes = not isinstance(present.dtype, pd.PeriodDtype) and all(
        _CODE.fullmatch(str(level)) for level in levels[:1000]
    )
    if are_codes and (is_varied or len(levels) > MOST_CATEGORIES):
        return IDENTIFIER
    if is_varied:
        return f"it is an identifier or free text ({len(levels):,} values in {len(present):,} rows)"
    if len(levels) > _MOST_INFERRED_CATEGORIES:
        return f"its {len(levels):,} {_TOO_MANY}"
    return None


def many_levels(series: pd.Series, reason: str) -> Column | None:
    """A category that was left out only because indicators for its levels would be too wide."""
    is_possible = reason.endswith(_TOO_MANY) and len(factorize(series)[1]) <= MOST_CATEGORIES
    return _fit_category(series) if is_possible else None


def _long_tailed(numeric: dict[Any, pd.Series]) -> set[Any]:
    """Columns to bend. Near-proportional columns bend together, so that lines stay straight."""
    step = max((len(series) for series in numeric.values()), default=0) // 50_000 + 1
    samples = {name: to_numbers(s.iloc[::step], "number") for name, s in numeric.items()}
    bent = {name for name, values in samples.items() if is_long_tailed(values[~np.isnan(values)])}
    if not bent:
        return bent
    table = pd.DataFrame(samples)
    table = table.iloc[:: len(table) // 2000 + 1].fillna(table.median())
    # Clipped, so that one wild row can't make two columns look proportional.
    rows = table.clip(table.quantile(0.01), table.quantile(0.99), axis="columns").to_numpy()
    with np.errstate(all="ignore"):  # a column of zeros has no direction, and no twin
        directions = rows / np.linalg.norm(rows, axis=0)
        cosines = directions.T @ directions[:, table.columns.isin(bent)]
    return bent | set(table.columns[(cosines > 0.99).any(axis=1)])


def _fit_numeric(
    series: pd.Series, kind: str, given: bool, stated: str | None, bounds: Any, bend: bool
) -> Column:
    name: Any = series.name
    values = to_numbers(series, kind)
    present = values[~np.isnan(values)]
    if not len(present):
        raise InputError(f"column {name!r} holds no {kind}: set its kind to 'ignore'")
    is_float = stated == "real" and series.dtype.kind != "f"
    column = Column(name, kind, "float64" if is_float else _dtype_name(series))
    column.missing_share = 1 - len(present) / len(values)
    if kind != "number":
        column.seconds_per_unit = 1 if (present % SECONDS_PER_DAY).any() else SECONDS_PER_DAY
        present = present / column.seconds_per_unit
        if bounds is not None:
            limits = to_numbers(pd.Series(list(bounds), name=name), kind, column.seconds_per_unit)
            bounds = [None if np.isnan(limit) else limit for limit in limits]
    column.number = fit_number(
        present, name, given=given, in_table=True, kind=stated, bounds=bounds, bend=bend
    )
    if series.dtype.kind in "iu" and not (given or is_float):
        column.number.limit_to(np.dtype(getattr(series.dtype, "numpy_dtype", series.dtype)))
    if len(present) > 4 * FEWEST_HOLDERS and not column.number.is_constant:
        ends = np.partition(present, [FEWEST_HOLDERS - 1, -FEWEST_HOLDERS])
        low, high = float(ends[FEWEST_HOLDERS - 1]), float(ends[-FEWEST_HOLDERS])
        if low < high:  # A model file must not give away anyone's extreme.
            column.number.low.seen, column.number.high.seen = low, high
    return column


def _pooled(column: Column, rows: int) -> Column:
    """A condition with one level in place of all text that few rows hold."""
    shares = dict(zip(column.levels, column.level_shares, strict=True))
    rare = {level for level in shares if round(shares[level] * rows) < FEWEST_HOLDERS}
    column.declared_levels = [level for level in column.declared_levels if level in shares]
    if not rare or len(rare) == len(shares) or not all(isinstance(level, str) for level in rare):
        return column
    kept = {level: share for level, share in shares.items() if level not in rare}
    kept[POOLED] = kept.pop(POOLED, 0) + sum(shares[level] for level in rare)
    declared = [level for level in column.declared_levels if level not in {*rare, POOLED}]
    column.levels, column.level_shares, column.pooled = list(kept), list(kept.values()), True
    column.declared_levels = declared and [*declared, POOLED]
    return column


def _dtype_name(series: pd.Series) -> str:
    """A name that pandas can turn back into a type. Not every time zone has one."""
    try:
        pd.api.types.pandas_dtype(str(series.dtype))
    except (TypeError, NotImplementedError):
        return "datetime64[us, UTC]" if series.dtype.kind == "M" else "object"
    return str(series.dtype)


def _fit_category(series: pd.Series) -> Column:
    name: Any = series.name
    codes, levels = factorize(series)
    if len(levels) > MOST_CATEGORIES:
        raise InputError(
            f"column {name!r} has {len(levels):,} categories and the limit is {MOST_CATEGORIES:,}: "
            "group them, or set its kind to 'ignore'"
        )
    counts = dict(zip(levels, np.bincount(codes[codes >= 0]).tolist(), strict=True))
    merge_alike(counts)
    column = Column(name, "category", _dtype_name(series), float((codes < 0).mean()))
    if isinstance(series.dtype, pd.PeriodDtype | pd.IntervalDtype):
        column.dtype = "object"  # their levels are stored as text
    elif isinstance(series.dtype, pd.CategoricalDtype):
        merged = set(levels) - set(counts)
        declared = primitives(series.dtype.categories.tolist())
        column.declared_levels = [level for level in declared if level not in merged]
        column.ordered = bool(series.dtype.ordered)
    elif slips := _merge_slips(counts):
        column.note = f"; {listing(slips, 3)} read as the usual spelling"
    column.levels = sorted(counts, key=lambda level: (isinstance(level, str), level))
    column.level_shares = [counts[level] / len(codes) for level in column.levels]
    return column


def _merge_slips(counts: dict[Any, int]) -> list[str]:
    """Fold a rare respelling ("dream" among "Dream") into the usual one. "Aa" and "AA" stay."""
    groups: dict[str, list[str]] = {}
    for level in counts:
        if isinstance(level, str) and len(level) > 2:
            groups.setdefault(spelling(level), []).append(level)
    slips = []
    for usual, *others in (sorted(g, key=lambda level: -counts[level]) for g in groups.values()):
        if sum(counts[other] for other in others) <= counts[usual] / 10:
            counts[usual] += sum(counts.pop(other) for other in others)
            slips += others
    return slips
