"""Looks for real rows, and rare combinations of real values, among the samples.

New real rows match training rows too, so each share is set beside theirs.
"""

from itertools import combinations
from typing import Any

import numpy as np
import torch

from lgan.metrics import neighbours
from lgan.metrics.chance import FALSE_ALARMS, chance_of_gap
from lgan.metrics.tables import Tables, ranks
from lgan.rules.search import FEWEST_HOLDERS

MOST_QUERIES = 3_000
# A copy is as near to a training row as only this share of real rows are.
NEAREST_SHARE = 0.01
COMBINED_COLUMNS, LARGEST_COMBINATION = 6, 3
NOTABLE_EXCESS, NOTABLE_RATIO = 0.02, 1.5


def check_leaks(tables: Tables) -> dict[str, float]:
    """`copies` and `copies_real` if rows come back, or else `combination/COLUMNS` if those do."""
    if not tables.are_alike and tables.train.groups is None:  # Later rows would match too seldom.
        tables = tables._replace(test=tables.test.first(0))
    return _copied_rows(tables) or _rare_combinations(tables)


def check_unmodelled(name: Any, samples: Any, train: Any, test: Any) -> dict[str, float]:
    """An identifier or free text, as Series. Any real value of one is a leak."""
    known = train.dropna().astype(str)
    ours, honest = (each.astype(str).isin(known).to_numpy() for each in (samples, test))
    if not _is_excess(ours, honest, len(honest)):
        return {}
    return {f"text/{name}": float(ours.mean()), f"text_real/{name}": float(honest.mean())}


def _leaks(ours: np.ndarray, honest: np.ndarray, tables: Tables, checks: int = 1) -> bool:
    # Training rows stand in for new ones, each against the others, so a match counts twice.
    rows = tables.test.independent + (len(honest) - len(tables.test.rows)) / 2
    return _is_excess(ours, honest, rows, checks)


def _is_excess(ours: np.ndarray, honest: np.ndarray, rows: float, checks: int = 1) -> bool:
    share, real = ours.mean(), honest.mean()
    matters = share > max(real + NOTABLE_EXCESS, real * NOTABLE_RATIO)
    return matters and chance_of_gap(share, len(ours), real, rows) * checks < 2 * FALSE_ALARMS


def _copied_rows(tables: Tables) -> dict[str, float]:
    known = tables.train.rows
    count = min(MOST_QUERIES, neighbours.query_limit(*known.shape))
    tables = tables._replace(test=tables.test.first(count))

    def points(rows: np.ndarray) -> torch.Tensor:
        # Only the smallest distances count, so it is enough that unequal levels are far apart.
        places = (
            own if column.kind == "category" else ranks(own, real)
            for column, own, real in zip(tables.columns, rows.T, known.T, strict=True)
        )
        return torch.from_numpy(np.nan_to_num(np.stack(list(places), 1), nan=-2.0))

    sets = tables.samples[:count], tables.test.rows, known
    samples, test, train = points(np.concatenate(sets)).split(list(map(len, sets)))
    nearest = neighbours.nearest_squared(torch.cat([samples, test]), train).numpy()
    ours, honest = np.split(nearest, [len(samples)])
    if tables.train.groups is None and len(train) > 1:
        honest = np.r_[honest, neighbours.radii(train, 1, count).numpy()]
    rounding = 1e3 * neighbours.TIE_TOLERANCE * float(train.square().sum(1).max())
    limit = np.quantile(honest, NEAREST_SHARE, method="higher") + rounding
    if not _leaks(ours <= limit, honest <= limit, tables):
        return {}
    return {"copies": (ours <= limit).mean(), "copies_real": (honest <= limit).mean()}


def _rare_combinations(tables: Tables) -> dict[str, float]:
    sets = tables.samples, tables.test.rows, tables.train.rows
    variety = [len(np.unique(column)) for column in sets[2][:MOST_QUERIES].T]
    chosen = sorted(np.argsort(variety, stable=True)[-COMBINED_COLUMNS:])
    codes = {
        at: np.unique(np.concatenate([rows[:, at] for rows in sets]), return_inverse=True)[1]
        for at in chosen
    }
    sizes = range(1, LARGEST_COMBINATION + 1)
    subsets = [subset for size in sizes for subset in combinations(chosen, size)]
    groups, found = tables.train.groups, []
    for subset in subsets:
        key = np.zeros_like(codes[subset[0]])
        for at in subset:
            key = key * len(key) + codes[at]
        key = np.unique(key, return_inverse=True)[1]
        samples, test, train = np.split(key, np.cumsum([len(sets[0]), len(sets[1])]))
        held = train if groups is None else np.unique(groups * len(key) + train) % len(key)
        holders = np.bincount(held, minlength=len(key))
        honest = np.r_[holders[test], holders[train] - 1] if groups is None else holders[test]
        ours, honest = ((each > 0) & (each < FEWEST_HOLDERS) for each in (holders[samples], honest))
        if _leaks(ours, honest, tables, len(subsets)):
            found.append(
                (round(ours.mean() - honest.mean(), 2), subset, ours.mean(), honest.mean())
            )
    if not found:
        return {}
    _, subset, share, real = max(found, key=lambda each: (each[0], len(each[1])))
    text = ", ".join(str(tables.columns[at].name) for at in subset)
    return {f"combination/{text}": share, f"combination_real/{text}": real}
