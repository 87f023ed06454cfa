"""Between pandas columns and the numbers that stand for them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lgan.encoding.arrays import as_array, largest_float
from lgan.encoding.arrow import is_time_of_day, numpy_backed, with_usable_types, zone_of
from lgan.encoding.column import Column
from lgan.encoding.names import Lookup, suggestion
from lgan.errors import InputError
from lgan.tables.cells import TextColumn
from lgan.tables.options import Ambiguity


def as_frame(values: Any) -> pd.DataFrame:
    """A DataFrame, a Series, or a dict of lists or scalars, as a DataFrame with usable names."""
    if isinstance(values, pd.Series):
        values = values.to_frame("value" if values.name is None else values.name)
    elif isinstance(values, Mapping):
        values = _from_columns(values)
    names = pd.Index(
        [name if type(name) is int else str(name) for name in values.columns.tolist()], dtype=object
    )
    if names.has_duplicates:
        raise InputError(f"two columns are named {names[names.duplicated()][0]!r}: rename one")
    values = with_usable_types(values)
    sparse = {n: t.subtype for n, t in values.dtypes.items() if isinstance(t, pd.SparseDtype)}
    return (values.astype(sparse) if sparse else values).set_axis(names, axis="columns")


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    cells = {name: _as_cells(column) for name, column in columns.items()}
    lengths = {name: len(c) for name, c in cells.items() if pd.api.types.is_list_like(c)}
    if len(set(lengths.values())) > 1:
        raise InputError(f"the columns differ in length, {lengths}: give them one length")
    try:
        return pd.DataFrame(cells, index=range(max(lengths.values(), default=1)))
    except ValueError as error:
        raise InputError(f"each column must be one value or a flat list ({error})") from None


def _as_cells(column: Any) -> Any:
    if isinstance(column, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(column).array  # with its type, and by position, not aligned on an index
    if np.ma.isMaskedArray(column):
        return column.tolist()  # with None where it is masked
    return as_array(column)[()] if hasattr(column, "ndim") else column


def cell_error(series: pd.Series, bad: np.ndarray, cause: str) -> InputError:
    """An error about the first bad cell. A split of a table keeps the table's row numbers."""
    position = int(bad.argmax())
    row = series.index[position] if series.index.dtype.kind in "iu" else position
    cell = series.iloc[position]
    shown = "the value" if pd.isna(cell) is True else repr(str(cell)[:60])
    others = f" ({bad.sum() - 1:,} more in this column)" if bad.sum() > 1 else ""
    return InputError(f"data row {row + 1}, column {series.name!r}: {shown} {cause}{others}")


def as_text(series: pd.Series) -> TextColumn:
    if series.dtype == object and pd.api.types.infer_dtype(series) == "bytes":
        series = series.str.decode("utf-8", "backslashreplace")
    cells = pa.array(series.astype("string").fillna(""), pa.string())
    return TextColumn(
        str(series.name), pa.chunked_array(cells if hasattr(cells, "chunks") else [cells])
    )


def converted(
    series: pd.Series, kind: str, fix: str = "correct it", strict: bool = False
) -> pd.Series:
    """The column in a type of `kind` (number, date or duration), parsed if it is text.

    `strict` is for a kind that nobody stated: see `TextColumn.durations`.
    """
    wanted = {"number": "biuf", "date": "M", "duration": "m"}[kind]
    if series.dtype.kind in wanted:
        return series
    try:
        parsed = _parsed(series, kind, strict)
    except Ambiguity as doubt:  # No read option reaches a DataFrame, or text in a Parquet file.
        plain = "1234.5, or convert the column to numbers"
        plain = plain if kind == "number" else "2024-12-31, or convert the column to dates"
        raise InputError(f"{doubt.cause}: write it as {plain}") from None
    if parsed.dtype == object:
        strays = np.array([isinstance(cell, str) for cell in parsed])
        raise cell_error(series, strays, f"is not a {kind}: {fix}")
    return parsed.set_axis(series.index).rename(series.name)


def _parsed(series: pd.Series, kind: str, strict: bool) -> pd.Series:
    text = as_text(series)
    if kind != "number":
        return text.dates(None) if kind == "date" else text.durations(strict)
    # Floats and decimals were given their points just now.
    is_typed = pd.api.types.infer_dtype(series) not in ("string", "categorical", "bytes")
    return text.numbers(text.decimal_among({"."} if is_typed else set()))


def to_numbers(series: pd.Series, kind: str, seconds_per_unit: int = 1) -> np.ndarray:
    """Floats with NaN for missing values. float32 stays float32, which tells its precision."""
    series = converted(series, kind)
    if kind != "number":
        series = numpy_backed(series)
        if kind == "date" and series.dt.tz is not None:
            series = series.dt.tz_convert(None)
        spans = series.to_numpy() - np.datetime64(0, "s") if kind == "date" else series.to_numpy()
        return spans / np.timedelta64(seconds_per_unit, "s")
    is_single = series.dtype.kind == "f" and series.dtype.itemsize == 4
    numbers = series.to_numpy(dtype=np.float32 if is_single else np.float64, na_value=np.nan)
    if np.isinf(numbers).any():
        raise cell_error(series, np.isinf(numbers), "is infinite: correct it or leave it empty")
    return numbers


def factorize(series: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Codes (-1 for missing) and the distinct values, as primitives."""
    try:
        codes, distinct = pd.factorize(series)
    except TypeError:  # lists or other unhashable cells
        codes, distinct = pd.factorize(series.astype("string"))
    return codes, primitives(distinct.tolist())


def primitives(values: list[Any]) -> list[Any]:
    values = [
        value.item() if isinstance(value, np.number | np.bool_) else value for value in values
    ]
    return [value if type(value) in (bool, int, float) else str(value) for value in values]


def read_column(series: pd.Series, column: Column, rare_as_unknown: bool = False) -> np.ndarray:
    """A fitted column's numbers (NaN if missing), or its positions among the indicators.

    With `rare_as_unknown`, a level that the column lacks is -1. A pooled level takes it first.
    """
    if column.kind == "date" and series.dtype.kind != "m":
        series, zone = numpy_backed(converted(series, "date")), zone_of(column.dtype)
        if zone is not None and series.dt.tz is None:
            series = series.dt.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
        if column.wall_clock:
            series = series.dt.tz_convert(zone).dt.tz_localize(None)
    if column.number is not None:
        values = to_numbers(series, column.kind, column.seconds_per_unit)
        missing = np.isnan(values)
    else:
        values, missing = _positions(series, column, rare_as_unknown)
    if missing.any() and not (column.missing_share or rare_as_unknown):
        cause = "is missing, and the model saw no missing value there: fill it in"
        raise cell_error(series, missing, cause)
    return values


def _positions(series: pd.Series, column: Column, lenient: bool) -> tuple[np.ndarray, np.ndarray]:
    codes, distinct = factorize(series)
    if all(isinstance(level, bool) for level in column.levels):
        distinct = [bool(value) if value in (0, 1) else value for value in distinct]
    lookup = Lookup(column.levels)
    known = [lookup.position(value) for value in distinct]
    kinds = {series.dtype.kind, pd.api.types.pandas_dtype(column.dtype).kind}
    if -1 in known and kinds & {"m", "M"}:
        # One side has times as text, such as "9:00 AM", and the other has them parsed.
        with suppress(InputError):  # They are then reported as unseen.
            levels, times = (
                _parsed(
                    pd.Series(side, dtype=object), "date" if "M" in kinds else "duration", False
                )
                for side in (column.levels, distinct)
            )
            known = list(map(Lookup(levels).position, times))
    positions = np.array([*known, len(column.levels)], dtype=np.int16)[codes]
    if column.pooled or (lenient and not column.levels):
        positions[positions < 0] = len(column.levels) - column.pooled
    if (unseen := positions < 0).any() and not lenient:
        hint = suggestion(distinct[codes[unseen.argmax()]], column.levels)
        raise cell_error(series, unseen, f"is not a category seen in training: {hint}")
    return positions, codes < 0


def present_column(values: np.ndarray, column: Column) -> pd.Series:
    """Decoded numbers or codes in the column's own type."""
    if column.number is None:
        codes = np.nan_to_num(values, nan=-1).astype(np.int64)
        dtype: Any = column.dtype
        if dtype == "category":
            dtype = pd.CategoricalDtype(column.declared_levels, column.ordered)
        levels = pd.Series(column.levels, dtype=object).astype(dtype)
        return pd.Series(levels.array.take(codes, allow_fill=True), dtype=dtype, copy=False)
    if column.kind == "number":
        dtype = pd.api.types.pandas_dtype(column.dtype)
        numbers = values.copy()
        if dtype.kind in "iu":
            numbers = np.rint(values).clip(max=largest_float(getattr(dtype, "numpy_dtype", dtype)))
        series = pd.Series(numbers, copy=False)
        return series if dtype == numbers.dtype else series.astype(dtype)
    spans = np.rint(values * (column.seconds_per_unit * 1e6)).astype("timedelta64[us]")
    if column.kind == "duration" and not is_time_of_day(pd.api.types.pandas_dtype(column.dtype)):
        return pd.Series(spans).astype(column.dtype)
    moments = pd.Series(np.datetime64(0, "us") + spans)  # Arrow's times keep only the clock.
    if (zone := zone_of(column.dtype)) is not None:
        zone = zone if column.wall_clock else "UTC"
        moments = moments.dt.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
    return moments.astype(column.dtype)
