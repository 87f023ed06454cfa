"""Fits encodings to raw rows, which may be lazy."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from lgan.data.lazy import LazyArray
from lgan.data.raw import RawRows
from lgan.encoding import ArrayEncoding, Encoding, ImageEncoding, LabelEncoding, fit_encoding
from lgan.encoding.arrays import as_numbers
from lgan.encoding.images import UNBOUNDED
from lgan.encoding.labels import are_classes
from lgan.encoding.pixels import sample_positions
from lgan.encoding.spec import Edge, NumberSpec
from lgan.encoding.tabular import is_table
from lgan.errors import InputError


def fit_values(values: Any, given: bool = False, bounds: Any = None) -> Encoding:
    """Lazy rows are images or measurements, and only a sample of them is read."""
    if not isinstance(values, LazyArray):
        return fit_encoding(values, given=given, bounds=bounds)
    sample = values.read(sample_positions(values.shape))
    bounds = values.bounds if bounds is None else bounds
    return ImageEncoding.fit_sample(sample, values.whole_range, given, bounds, values.is_tensor)


def fit_condition(y: Any, x: Encoding, kinds: Mapping[str, str] | None = None) -> Encoding | None:
    """The encoding of the conditions of x, if it has any. The labels of images are classes."""
    if y is None:
        return None
    if isinstance(y, LazyArray):
        return fit_values(y, given=True)
    if isinstance(x, ImageEncoding) and not kinds and not hasattr(y, "columns") and are_classes(y):
        return LabelEncoding.fit(y, categorical=True)
    return fit_encoding(y, given=True, kinds=kinds)


def identity_encodings(rows: RawRows) -> tuple[Encoding, Encoding | None]:
    """Encodings that change no value. The classes of images still become indicators."""
    x = _identity(rows.x, given=False)
    if rows.y is None or (isinstance(x, ImageEncoding) and are_classes(rows.y)):
        return x, fit_condition(rows.y, x)
    return x, _identity(rows.y, given=True)


def _identity(values: Any, given: bool) -> Encoding:
    if is_table(values):
        raise InputError("A table's columns are always encoded. Give standardize=False an array.")
    is_lazy = isinstance(values, LazyArray)
    array = as_numbers(values.read(sample_positions(values.shape)) if is_lazy else values)
    is_tensor = values.is_tensor if is_lazy else isinstance(values, Tensor)
    shape, dtype = array.shape[1:], "float64" if array.dtype == float else "float32"
    if len(shape) == 3:
        seen = float(array.min()), float(array.max())
        return ImageEncoding(shape, [0.0], [1.0], UNBOUNDED, seen, dtype, is_tensor, given)
    columns = array.reshape(len(array), -1).astype(float, copy=False)
    specs = [
        NumberSpec(Edge(low, -math.inf, -math.inf), Edge(high, math.inf, math.inf), 0.0, 1.0)
        for low, high in zip(columns.min(0).tolist(), columns.max(0).tolist(), strict=True)
    ]
    return ArrayEncoding(specs, shape, dtype, is_tensor, given)
