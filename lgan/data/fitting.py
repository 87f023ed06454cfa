"""Fits encodings to raw rows, which may be lazy."""

from collections.abc import Mapping
from typing import Any

from lgan.data.lazy import LazyArray
from lgan.encoding import Encoding, ImageEncoding, LabelEncoding, fit_encoding
from lgan.encoding.labels import are_classes
from lgan.encoding.pixels import sample_positions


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
