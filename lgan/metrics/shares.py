"""Checks each column alone: the share of its levels, spikes and ranges, and its tails."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lgan.encoding.column import Column
from lgan.metrics.chance import FALSE_ALARMS, MOST_FINDINGS, chance_of_gap
from lgan.metrics.tables import Tables, Values
from lgan.rules.search import FEWEST_HOLDERS

ENOUGH_ROWS = 20_000
QUANTILES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
SPIKE_SHARE, MOST_SPIKES = 0.02, 20
# A share matters if it is off by this much, or by this factor.
NOTABLE_GAP, NOTABLE_RATIO, SMALLEST_GAP = 0.05, 1.5, 0.003
# Past the real range, in units of it. A whole range past is so rare that less evidence will do.
FAR, ABSURD, FAR_ALARMS = 0.25, 100, 0.1


class Events(NamedTuple):
    """Things that a row may have, each with its share of the samples and of the real rows."""

    texts: list[str]
    ours: np.ndarray
    real: np.ndarray


def check_shares(tables: Tables) -> dict[str, float]:
    """`share/EVENT` and `share_real/EVENT` for the worst columns, and `tail/COLUMN ...`."""
    real, found = tables.real(ENOUGH_ROWS), []
    counts = len(tables.samples), real.independent
    results = {"checked_columns": float(len(tables.columns))}
    for column, ours, theirs in zip(tables.columns, tables.samples.T, real.rows.T, strict=True):
        kinds = [_values(column, ours, theirs)]
        kinds += [_ranges(column, ours, theirs)] if column.kind != "category" else []
        faults = (_worst(events, *counts, len(tables.columns) * len(kinds)) for events in kinds)
        found += sorted(filter(None, faults))[:1]
        if column.kind != "category" and len(results) <= MOST_FINDINGS:
            results |= _long_tails(column, ours, Values(theirs, real.groups), len(tables.columns))
    for _, text, share, real_share in sorted(found)[:MOST_FINDINGS]:
        results |= {f"share/{text}": share, f"share_real/{text}": real_share}
    return results | {"columns_off": float(len(found))}


def _worst(
    events: Events, samples: float, rows: float, checks: int
) -> tuple[float, str, float, float] | None:
    texts, ours, real = events
    chances, gaps = chance_of_gap(ours, samples, real, rows), np.abs(ours - real)
    rarer = np.minimum(np.minimum(ours, real), 1 - np.maximum(ours, real))
    matters = gaps > np.clip((NOTABLE_RATIO - 1) * rarer, SMALLEST_GAP, NOTABLE_GAP)
    # Many events are too alike to be separate chances of a false alarm: of two levels, both are.
    is_off = matters & (chances * len(texts) / 2 * checks < 3 * FALSE_ALARMS)
    if not is_off.any():
        return None
    # Of an event and its opposite, name the rarer. Distances between roots outlast tiny p-values.
    sizes = is_off * np.abs(np.sqrt(ours) - np.sqrt(real))
    at = int(sizes.argmax())
    return -sizes[at], texts[at], float(ours[at]), float(real[at])


def _values(column: Column, ours: np.ndarray, real: np.ndarray) -> Events:
    """Being missing, and each level or often-repeated number."""
    if column.kind == "category":
        # A model leaves rare levels out on purpose, so only an excess of them is a fault.
        values = np.arange(-int((ours < 0).any()), len(column.levels))
        shown = [repr(column.levels[at]) if at >= 0 else "a rare or new level" for at in values]
    else:
        values = np.union1d(_spikes(ours), _spikes(real))
        shown = list(map(column.show, values.tolist()))
    shares = (
        np.r_[np.isnan(side).mean(), _below(side, values, "right") - _below(side, values, "left")]
        for side in (ours, real)
    )
    events = Events([f"{column.name} is {text}" for text in ("missing", *shown)], *shares)
    occurs = (events.ours + events.real > 0).nonzero()[0]
    return Events([events.texts[at] for at in occurs], events.ours[occurs], events.real[occurs])


def _spikes(values: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    commonest = counts.argsort()[-MOST_SPIKES:]
    return distinct[commonest[counts[commonest] >= max(FEWEST_HOLDERS, SPIKE_SHARE * len(values))]]


def _ranges(column: Column, ours: np.ndarray, real: np.ndarray) -> Events:
    """Every run between two quantiles, so that a lost mode of any width shows."""
    present = real[~np.isnan(real)]
    if not len(present):
        return Events([], np.empty(0), np.empty(0))
    least, most = present.min(), present.max()
    inner = np.unique(np.quantile(present, QUANTILES))
    edges = np.r_[-np.inf, np.nextafter(least, -np.inf), inner[inner < most], most, np.inf]
    shown = ["", "", *(_rounded(column, edge, most - least) for edge in edges[2:-2]), "", ""]
    inside = [0, *range(2, len(edges) - 2), len(edges) - 1]
    pairs = [(0, 1), (len(edges) - 2, len(edges) - 1), *combinations(inside, 2)]

    def text(low: int, high: int) -> str:
        if high == 1 or low == len(edges) - 2:
            return f"{'below' if high == 1 else 'above'} the real range"
        ends = [f"over {shown[low]}"] * bool(shown[low]), [f"at most {shown[high]}"]
        return " and ".join(ends[0] + ends[1] * bool(shown[high])) or "present"

    shares = (np.diff(_below(side, edges, "right")[pairs])[:, 0] for side in (ours, real))
    return Events([f"{column.name} is {text(*pair)}" for pair in pairs], *shares)


def _below(values: np.ndarray, edges: np.ndarray, side: str) -> np.ndarray:
    return np.sort(values).searchsorted(edges, side) / len(values)  # type: ignore[call-overload]


def _rounded(column: Column, value: float, span: float) -> str:
    """To about three digits, as results are logged and shared, and this may be a row's value."""
    size = min(abs(value), span) or span or 1.0
    return column.show(round(value, 2 - int(np.floor(np.log10(size)))))


def _long_tails(
    column: Column, ours: np.ndarray, real: Values, checks: int
) -> Iterator[tuple[str, float]]:
    """Samples far past the real range. It takes several, as real tables have wild values too."""
    present = np.sort(real.rows[~np.isnan(real.rows)])
    if len(present) < FEWEST_HOLDERS or not (span := present[-1] - present[0]):
        return
    for sign, ordered in ((1, present), (-1, -present[::-1])):
        past = (sign * ours - ordered[-1]) / span
        share, far_share = (past > 0).mean(), (past > 1).mean()
        chance, far_chance = (
            chance_of_gap(each, len(ours), 0.0, real.independent) for each in (share, far_share)
        )
        is_long = (past > FAR).any() and chance * checks < FALSE_ALARMS
        if is_long or far_chance < FAR_ALARMS or (past > ABSURD).any():
            far, end = (
                _rounded(column, sign * value, span)
                for value in (np.nanmax(sign * ours), ordered[-FEWEST_HOLDERS])
            )
            yield f"tail/{column.name} reaches {far}, and real rows end near {end}", share
