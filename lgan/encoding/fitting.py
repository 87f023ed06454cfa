"""Choosing the map for one numeric column from its values."""

import math

import numpy as np

from lgan.encoding.atoms import find_atoms, find_grid
from lgan.encoding.edges import Bounds, set_bounds
from lgan.encoding.spec import Edge, NumberSpec
from lgan.errors import InputError

_MOST_VALUES = 2_000_000
_BULK_WIDTH = 5.0  # the central 99% of a Gaussian, in standard deviations
_KNEE_DISTANCE = 2.5


def fit_number(
    values: np.ndarray,
    name: str,
    *,
    given: bool,
    in_table: bool = False,
    kind: str | None = None,
    bounds: Bounds | None = None,
    bend: bool = False,
) -> NumberSpec:
    """The map for finite `values`. `kind` is "real", "integer", or None to tell from them."""
    precision = float(np.finfo(values.dtype if values.dtype.kind == "f" else float).eps)
    ordered = _order_statistics(values, most=values.size if in_table else _MOST_VALUES)
    low, high = float(ordered[0]), float(ordered[-1])
    if not math.isfinite((high - low) * len(ordered)):
        raise InputError(f"column {name!r} runs from {low:g} to {high:g}, too wide: rescale it")
    spec = NumberSpec(Edge(low, -math.inf, -math.inf), Edge(high, math.inf, math.inf), low, 1.0)
    whole = bool((ordered == np.rint(ordered)).all())
    if kind == "integer" and not whole:
        fraction = ordered[ordered != np.rint(ordered)][0]
        raise InputError(f"column {name!r} holds {fraction:g}, so its kind can't be 'integer'")
    if not spec.is_constant:
        smooth_part = ordered
        if not given and kind != "real":
            spec.grid = float(whole and max(-low, high) <= 2**53)
            if in_table:
                smooth_part = _set_discreteness(spec, ordered, precision)
        if bend and spec.between_atoms > 0:
            spec.bend_origin, spec.bend_width = _choose_bend(smooth_part)
        _set_scale(spec, smooth_part)
    if not given:
        set_bounds(spec, ordered, bounds, name)
    return spec


def is_long_tailed(values: np.ndarray) -> bool:
    """Whether a column is clearly skewed or heavy-tailed, and not just wide or multimodal."""
    ordered = _order_statistics(values)
    if len(ordered) < 30:
        return False
    # A pile of zeros, or of any one value, says nothing about the tail.
    median = ordered[len(ordered) // 2]
    if (ordered == median).mean() > 0.3:
        ordered = ordered[ordered != median]
    return len(ordered) >= 30 and (_is_skewed(ordered) or _is_heavy_tailed(ordered))


def _order_statistics(values: np.ndarray, most: int = _MOST_VALUES) -> np.ndarray:
    """Sorted, in float64, and evenly thinned: a channel of images has too many values."""
    ordered = np.sort(values, axis=None)
    if len(ordered) > most:
        ordered = ordered[np.linspace(0, len(ordered) - 1, most).astype(np.int64)]
    return ordered.astype(np.float64, copy=False)


def _quantiles(ordered: np.ndarray, *levels: float) -> list[float]:
    """Never the very extremes, unless rows are few: one wild value must not move them."""
    last, skipped = len(ordered) - 1, int(len(ordered) >= 8)
    return [float(ordered[min(max(round(p * last), skipped), last - skipped)]) for p in levels]


def _is_skewed(ordered: np.ndarray) -> bool:
    q01, median, q90, q99 = _quantiles(ordered, 0.01, 0.5, 0.9, 0.99)
    lopsided = q99 - median > 3 * (median - q01) and q99 > 3 * median > 0
    return bool(ordered[0] >= 0) and lopsided and q99 - median > 1.4 * (q90 - median)


def _is_heavy_tailed(ordered: np.ndarray) -> bool:
    q01, q10, q25, q75, q90, q99 = _quantiles(ordered, 0.01, 0.1, 0.25, 0.75, 0.9, 0.99)
    return q99 - q01 > max(10 * (q75 - q25), 2.5 * (q90 - q10)) and q75 > q25


def _choose_bend(ordered: np.ndarray) -> tuple[float, float]:
    """(origin, width). Both scale with the data, so proportional columns bend alike."""
    q25, median, q75 = _quantiles(ordered, 0.25, 0.5, 0.75)
    if ordered[0] >= 0 and q75 > 1.2 * q25:
        positive = ordered[ordered > 0]
        return 0.0, _quantiles(positive, 0.1)[0]
    return median, q75 - q25


def _set_discreteness(spec: NumberSpec, ordered: np.ndarray, precision: float) -> np.ndarray:
    """Find the grid and the atoms. Returns the values that the smooth map should fit."""
    distinct, counts = np.unique(ordered, return_counts=True)
    spec.grid, spec.decimals = find_grid(distinct, precision)
    is_atom = find_atoms(distinct, counts, precision)
    spec.atoms = distinct[is_atom].tolist()
    spec.atom_shares = (counts[is_atom] / len(ordered)).tolist()
    others = np.where(is_atom, 0, counts)
    spec.shares_above = ((others.sum() - others.cumsum())[is_atom] / len(ordered)).tolist()
    spec.between_atoms = float(counts[~is_atom].sum() / len(ordered))
    return ordered if is_atom.all() else np.repeat(distinct[~is_atom], counts[~is_atom])


def _set_scale(spec: NumberSpec, ordered: np.ndarray) -> None:
    extremes = np.array([spec.low.seen, spec.high.seen])
    if spec.bend_width:
        ordered, extremes = (
            np.arcsinh((part - spec.bend_origin) / spec.bend_width) for part in (ordered, extremes)
        )
    start, end = _quantiles(ordered, 0.005, 0.995)
    if start == end:
        start, end = float(ordered[0]), float(ordered[-1])
    # Spreading a discrete value over its step widens the bulk by that step.
    spec.scale = (end - start + (0 if spec.bend_width else spec.step)) / _BULK_WIDTH
    spec.centre = start + float((ordered.clip(start, end) - start).mean())
    reach = _KNEE_DISTANCE * spec.scale
    if extremes[0] < start - reach:
        spec.low.knee = (start - reach - spec.centre) / spec.scale
    if extremes[1] > end + reach:
        spec.high.knee = (end + reach - spec.centre) / spec.scale
