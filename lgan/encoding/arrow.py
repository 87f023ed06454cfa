"""Columns that pandas keeps in Arrow's types, for many of which it lacks the usual methods."""

from typing import Any

import pandas as pd
import pyarrow as pa


def _arrow_type(dtype: Any) -> pa.DataType | None:
    return dtype.pyarrow_dtype if isinstance(dtype, pd.ArrowDtype) else None


def with_usable_types(table: Any) -> Any:
    """A DataFrame or a Series whose columns can be indexed, compared and hashed."""
    if table.ndim == 1:
        return numpy_backed(table) if _is_awkward(table.dtype) else table
    if awkward := [at for at, dtype in enumerate(table.dtypes) if _is_awkward(dtype)]:
        table = table.copy(deep=False)
        for at in awkward:
            table.isetitem(at, numpy_backed(table.iloc[:, at]))
    return table


def _is_awkward(dtype: Any) -> bool:
    if (kind := _arrow_type(dtype)) is None:
        return False
    is_usual = pa.types.is_primitive(kind) or pa.types.is_decimal(kind)
    return not (is_usual or kind in (pa.string(), pa.large_string()))


def numpy_backed(series: pd.Series) -> pd.Series:
    """The same values in the type that pandas would use without Arrow."""
    if _arrow_type(series.dtype) is None:
        return series
    values = pa.array(series).to_pandas(date_as_object=False)
    return values.set_axis(series.index).rename(series.name)


def is_time_of_day(dtype: Any) -> bool:
    return (kind := _arrow_type(dtype)) is not None and pa.types.is_time(kind)


def zone_of(dtype_name: str) -> Any:
    dtype = pd.api.types.pandas_dtype(dtype_name)
    return getattr(_arrow_type(dtype) or dtype, "tz", None)
