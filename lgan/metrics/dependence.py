"""Checks the correlation of each pair of columns. A pair shows what many trees would dilute."""

import numpy as np
from scipy.special import erfc

from lgan.metrics.chance import FALSE_ALARMS
from lgan.metrics.tables import Tables, ranks

ENOUGH_ROWS, FEWEST_ROWS = 5_000, 100
MOST_LEVELS, MOST_FEATURES = 6, 300
# Products of rarer indicators are far from normal.
LEAST_SHARE, FEWEST_HOLDING = 0.03, 30
NOTABLE_GAP, MOST_NAMED = 0.1, 3


def check_dependence(tables: Tables) -> dict[str, float]:
    """`correlation/PAIR` and `correlation_real/PAIR`, first for the column with the most faults."""
    real, samples = tables.real(ENOUGH_ROWS), tables.samples[:ENOUGH_ROWS]
    if min(real.independent, len(samples)) < FEWEST_ROWS:
        return {}
    owners, features = _features(tables, np.r_[samples, real.rows], real.rows, real.independent)
    (ours, our_noise), (theirs, their_noise) = map(
        _correlations, np.split(features, [len(samples)])
    )
    errors = np.sqrt(our_noise / len(samples) + their_noise / real.independent) + 1e-9
    gaps, are_apart = np.abs(ours - theirs), owners[:, None] != owners
    is_clear = erfc(gaps / errors / np.sqrt(2)) * are_apart.sum() / 2 < FALSE_ALARMS
    gaps *= are_apart & is_clear & (gaps > NOTABLE_GAP)
    results: dict[str, float] = {}
    while gaps.any() and len(results) < 2 * MOST_NAMED:
        is_worst = owners == np.bincount(owners, gaps.sum(1)).argmax()
        pair = np.unravel_index((gaps * is_worst[:, None]).argmax(), gaps.shape)
        text = " and ".join(str(tables.columns[owners[at]].name) for at in pair)
        results[f"correlation/{text}"] = float(ours[pair])
        results[f"correlation_real/{text}"] = float(theirs[pair])
        gaps[is_worst] = gaps[:, is_worst] = 0
    return results


def _features(
    tables: Tables, rows: np.ndarray, real: np.ndarray, independent: float
) -> tuple[np.ndarray, np.ndarray]:
    """The ranks of numbers, and indicators of common levels and of missing, with their columns."""
    least, found = max(LEAST_SHARE, FEWEST_HOLDING / independent), []
    for at, column in enumerate(tables.columns):
        own, flags = rows[:, at], [np.isnan(rows[:, at])]
        if column.kind == "category":
            levels, counts = np.unique(real[real[:, at] >= 0, at], return_counts=True)
            flags += [own == level for level in levels[counts.argsort()[::-1][:MOST_LEVELS]]]
        else:
            numbers = np.nan_to_num(ranks(own, real[:, at]), nan=0.5)
            found += [(at, numbers)] * bool(numbers.var() > least / 4)
        found += [(at, flag) for flag in flags if least < flag.mean() < 1 - least]
    found = found[:MOST_FEATURES]
    features = np.array([values for _, values in found], dtype=float).reshape(-1, len(rows))
    return np.array([at for at, _ in found], dtype=int), features.T


def _correlations(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With each one's variance in one row, which assumes no law. It is at least the normal one."""
    z = (features - features.mean(0)) / (features.std(0) + 1e-12)
    r, squares, cubes = ((a.T @ b) / len(z) for a, b in ((z, z), (z**2, z**2), (z**3, z)))
    fourth = squares.diagonal()
    noise = squares - r * (cubes + cubes.T) + r**2 * (fourth[:, None] + fourth + 2 * squares) / 4
    return r, np.maximum(noise, (1 - r**2) ** 2)
