"""Divides one column's numbers into cells: often-repeated values, and intervals of equal mass.

No cell rests on fewer than three holders, who are rows or groups of rows, and an interval's ends
lie between real values. So the cells give away nobody's own number.
"""

from typing import NamedTuple

import numpy as np

from lgan.rules.search import FEWEST_HOLDERS

MOST_INTERVALS, FEWEST_IN_INTERVAL, FEWEST_REPEATS = 400, 8, 15
# A column is discrete if values with enough holders cover this share of its rows.
DISCRETE_SHARE, MOST_DISCRETE_VALUES = 0.97, 1_000
# No interval bridges a gap that is this many times the spacing of the values around it.
GAP, AROUND = 30, 5
# A spike is this many times as common as the cells around it, and has this share of the rows.
SPIKE, SPIKE_SHARE, MOST_SPIKES, FEW_VALUES = 2.5, 0.004, 24, 12


class Bins(NamedTuple):
    """Cells in ascending order. One with `low == high` is a single value."""

    low: np.ndarray
    high: np.ndarray


def fit_bins(
    values: np.ndarray, holders: np.ndarray | None, repeats: bool = True, is_needed: bool = True
) -> Bins:
    """The cells of finite values.

    Args:
        holders: Numbers each row's group, if rows have groups.
        repeats: Whether a repeated value may be a cell.
        is_needed: Whether there must be a cell even if there are too few holders for one.
    """
    if len(values if holders is None else np.unique(holders)) < FEWEST_HOLDERS and not is_needed:
        return Bins(np.empty(0), np.empty(0))
    if holders is not None:  # A group's repeats of a value count once.
        order = np.lexsort((holders, values))
        values, holders = values[order], holders[order]
        is_new = np.r_[True, (np.diff(values) != 0) | (np.diff(holders) != 0)]
        values, holders = values[is_new], holders[is_new]
    else:
        values, holders = np.sort(values), np.arange(len(values))
    distinct, counts = np.unique(values, return_counts=True)
    is_common = counts >= FEWEST_HOLDERS
    is_discrete = counts[is_common].sum() >= DISCRETE_SHARE * len(values)
    if len(distinct) == 1:
        return Bins(distinct, distinct)
    if repeats and is_discrete and is_common.sum() <= MOST_DISCRETE_VALUES:
        atoms = distinct[is_common]  # Rare values between them fall to the nearest.
        below, above = (
            fit_bins(values[side], holders[side], False, False)
            for side in (values < atoms[0], values > atoms[-1])
        )
        return Bins(np.r_[below.low, atoms, above.low], np.r_[below.high, atoms, above.high])
    low, high = _third(values, holders), _third(values[::-1], holders[::-1])
    if low == high and repeats and (values == low).sum() >= FEWEST_HOLDERS:
        return Bins(np.array([low]), np.array([low]))
    if low >= high:  # Too few rows to leave the extremes out: a little around the middle shows.
        middle = len(distinct) // 2
        gap = np.diff(distinct[middle - 1 : middle + 2]).min()
        step = 10 ** np.floor(np.log10(gap / 5))  # Rounded, or the two ends would give it away.
        return Bins(*((distinct[middle] - gap * np.array([[0.7], [0.2]])) / step).round() * step)
    size = max(FEWEST_IN_INTERVAL, len(values) / MOST_INTERVALS)
    is_atom = repeats & (counts >= max(FEWEST_REPEATS, size / 2))
    return _bins(values.clip(low, high), holders, distinct[is_atom], size)


def nearest_bin(bins: Bins, values: np.ndarray) -> np.ndarray:
    return np.searchsorted((bins.high[:-1] + bins.low[1:]) / 2, values)


def spikes_among(bins: Bins, values: np.ndarray) -> np.ndarray:
    """Which cells get a probability of their own, as no smooth density would suit them."""
    is_atom = bins.low == bins.high
    if len(is_atom) <= FEW_VALUES and (is_atom.all() or len(is_atom) < 3):
        return is_atom
    counts = np.bincount(nearest_bin(bins, values), minlength=len(is_atom))
    padded = np.pad(counts, 2, "reflect")
    usual = np.median([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]], 0)
    heights = counts * (is_atom & (counts > SPIKE * usual) & (counts > SPIKE_SHARE * len(values)))
    return (heights > 0) & ((-heights).argsort(stable=True).argsort() < MOST_SPIKES)


def _third(values: np.ndarray, holders: np.ndarray) -> float:
    """The value at which the third holder appears."""
    seen: set[int] = set()
    for value, holder in zip(values, holders, strict=True):
        seen.add(holder)
        if len(seen) == FEWEST_HOLDERS:
            return value
    return values[-1]


def _bins(values: np.ndarray, holders: np.ndarray, atoms: np.ndarray, size: float) -> Bins:
    distinct, counts = np.unique(values, return_counts=True)
    is_atom, gaps = np.isin(distinct, atoms), np.diff(distinct)
    light = np.where(is_atom, 0, counts).cumsum()
    # Tails get ever smaller intervals, or their mass would be spread evenly out to the end.
    inward = np.minimum(light, light[-1] + 1 - light).clip(FEWEST_IN_INTERVAL / 2, size)
    is_cut = (np.diff((light - 1) // size) != 0) | (np.diff(np.log2(inward).astype(int)) != 0)
    padded = np.pad(distinct, AROUND, "edge")
    spans = distinct[:-1] - padded[: len(gaps)] + padded[2 * AROUND + 1 :] - distinct[1:]
    is_cut |= is_atom[1:] | is_atom[:-1] | (gaps > GAP * spans / (2 * AROUND))
    first = np.r_[0, is_cut.nonzero()[0] + 1]
    last = np.r_[first[1:], len(distinct)] - 1
    interval = np.r_[0, is_cut.cumsum()]
    held = np.unique(np.repeat(interval, counts) * (holders.max() + 1) + holders)
    # The rows of any other interval fall to the nearest cell.
    is_kept = np.bincount(held // (holders.max() + 1)) >= FEWEST_HOLDERS
    if not is_kept.any():
        return Bins(distinct[:1] + gaps[0] / 4, distinct[-1:] - gaps[-1] / 4)
    spacing = 2 * _median_gaps(gaps, interval) * ~is_atom[first]
    before, after = (np.minimum(np.pad(gaps, 1, "edge")[at], spacing) for at in (first, last + 1))
    # The column's own ends move inwards, so that no sample passes the real range.
    before[0] /= -2
    after[-1] /= -2
    low, high = (distinct[first] - before / 2)[is_kept], (distinct[last] + after / 2)[is_kept]
    return Bins(low, np.maximum(low, high))


def _median_gaps(gaps: np.ndarray, interval: np.ndarray) -> np.ndarray:
    """For each interval, the median of the gaps inside it and at its ends."""
    is_between = interval[:-1] != interval[1:]
    owners, gaps = np.r_[interval[:-1], interval[1:][is_between]], np.r_[gaps, gaps[is_between]]
    ordered, sizes = gaps[np.lexsort((gaps, owners))], np.bincount(owners)
    starts = sizes.cumsum() - sizes
    return (ordered[starts + (sizes - 1) // 2] + ordered[starts + sizes // 2]) / 2
