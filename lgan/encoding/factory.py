"""Choosing an encoding for the user's values, and rebuilding a saved one."""

from collections.abc import Callable, Mapping
from typing import Any

from lgan.encoding.arrays import ArrayEncoding, as_array
from lgan.encoding.base import Encoding
from lgan.encoding.cells import CellEncoding
from lgan.encoding.images import ImageEncoding
from lgan.encoding.labels import LabelEncoding, are_labels
from lgan.encoding.table import TableEncoding
from lgan.encoding.tabular import is_table
from lgan.errors import InputError

_RESTORERS: dict[str, Callable[[dict[str, Any]], Encoding]] = {
    "array": ArrayEncoding.restore,
    "cells": CellEncoding.restore,
    "image": ImageEncoding.restore,
    "labels": LabelEncoding.restore,
    "table": TableEncoding.restore,
}


def fit_encoding(
    values: Any,
    *,
    given: bool = False,
    kinds: Mapping[str, str] | None = None,
    bounds: Any = None,
) -> Encoding:
    """Learn how to encode an array, tensor, list, DataFrame, Series or dict of columns.

    Args:
        values: One row for each example.
        given: Whether these are conditions, which get neither noise nor bounds.
        kinds: Column name to "real", "integer", "category", "date", "duration" or "ignore".
        bounds: Column name to (low, high), where None leaves a side to be inferred. Arrays also
            take one pair for all columns, or a list of pairs.
    """
    if is_table(values):
        return TableEncoding.fit(values, given, kinds, bounds)
    array = as_array(values)
    n_rows = len(array) if array.ndim else 1
    if n_rows < 2 or array.size == 0:
        raise InputError(f"fitting needs at least 2 rows of data, got shape {array.shape}")
    if array.ndim == 4 or (given and array.ndim > 1 and array.dtype.kind == "c"):
        if kinds:
            raise InputError("Images have no columns to give kinds to. Leave kinds out.")
        return ImageEncoding.fit(values, given, bounds)
    if given and not kinds and are_labels(array):
        return LabelEncoding.fit(values)
    return ArrayEncoding.fit(values, given, kinds, bounds)


def restore_encoding(description: dict[str, Any]) -> Encoding:
    """The encoding whose `describe()` gave `description`."""
    try:
        return _RESTORERS[description["type"]](description)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"the saved column encoding is damaged or from another version of lgan ({error!r})"
        ) from error
