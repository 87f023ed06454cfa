"""Rows as the user gave them, before any encoding: arrays, tensors, Series or DataFrames."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from lgan.data.lazy import LazyArray
from lgan.encoding.arrays import as_array, refuse_masked
from lgan.encoding.tabular import is_table
from lgan.errors import InputError


class RawRows(NamedTuple):
    """What is generated, and its condition or None. Rows pair up by position, never by label."""

    x: Any
    y: Any

    def take(self, positions: Tensor) -> "RawRows":
        """The rows at `positions`, in the same kind of container."""
        return RawRows(*(_take(values, positions.numpy()) for values in self))

    def subset(self, positions: Tensor) -> "RawRows":
        """As `take`, but lazy rows stay unread."""
        at = positions.numpy()
        return RawRows(*(v.subset(at) if isinstance(v, LazyArray) else _take(v, at) for v in self))

    def digest(self) -> str:
        """A hash of the values, their order and the columns' names."""
        digest = hashlib.blake2b(digest_size=16)
        for values in self:
            digest.update(repr((np.shape(values), column_names(values))).encode())
            if values is not None:
                digest.update(_value_bytes(values))
        return digest.hexdigest()


def pair_rows(x: Any, y: Any = None) -> RawRows:
    """Check that x and y are sets of rows of one length."""
    rows = RawRows(_as_rows(x, "x"), None if y is None else _as_rows(y, "The condition"))
    if rows.y is not None and len(rows.x) != len(rows.y):
        raise InputError(
            f"x has {len(rows.x):,} rows but its condition has {len(rows.y):,}. "
            "Give one condition for each row."
        )
    return rows


def column_names(values: Any) -> list[Any]:
    """The labels of a DataFrame or a named Series. Anything else has none."""
    if hasattr(values, "columns"):
        return list(values.columns)
    return [values.name] if is_table(values) and values.name is not None else []


def _as_rows(values: Any, name: str) -> Any:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
    elif isinstance(values, Mapping):
        from lgan.encoding.series import as_frame

        values = as_frame(values)
    elif is_table(values):
        from lgan.encoding.arrow import with_usable_types

        values = with_usable_types(values)
    elif not isinstance(values, LazyArray):
        refuse_masked(values)
        try:
            values = values.data if np.ma.isMaskedArray(values) else np.asanyarray(values)
        except ValueError as error:
            raise InputError(f"{name} has rows of different shapes. Give them one.") from error
    if values.ndim == 0:
        raise InputError(f"{name} is a single value. Give an array, a tensor or a DataFrame.")
    return values


def _take(values: Any, positions: np.ndarray) -> Any:
    if values is None:
        return None
    return values.iloc[positions] if is_table(values) else values[positions]


def _value_bytes(values: Any) -> bytes:
    if isinstance(values, LazyArray):
        return values.digest()
    if isinstance(values, Tensor):  # NumPy has no bfloat16.
        values = as_array(values) if values.is_complex() else values.double().numpy()
    if is_table(values) or values.dtype == object:
        import pandas as pd

        table = values if is_table(values) else pd.Series(values.ravel())
        try:
            values = pd.util.hash_pandas_object(table, index=False).to_numpy()
        except TypeError:  # lists or other unhashable cells
            values = pd.util.hash_pandas_object(table.map(str), index=False).to_numpy()
    return values.tobytes()
