"""How likely chance alone is to give a gap. Rows of one group count as less than one each."""

import numpy as np
from scipy.special import erfc, xlogy

# A check of many events raises a false alarm at most this often.
FALSE_ALARMS = 0.005
MOST_FINDINGS = 4


def independent_rows(rows: int, groups: np.ndarray | None) -> float:
    """What the rows are worth if those of a group are all alike (Kish's effective size)."""
    if groups is None:
        return rows
    return rows**2 / float((np.unique(groups, return_counts=True)[1] ** 2).sum())


def count_groups(groups: np.ndarray | None) -> dict[str, float]:
    """The results that tell a verdict how far the held-out rows' groups limit it."""
    if groups is None:
        return {}
    return {
        "groups": float(len(np.unique(groups))),
        "independent_rows": independent_rows(len(groups), groups),
    }


def chance_of_gap(
    first: np.ndarray | float, first_rows: float, second: np.ndarray | float, second_rows: float
) -> np.ndarray:
    """The p-value of two shares' difference, by a G-test with a continuity correction."""
    rows = first_rows + second_rows
    pooled = (first * first_rows + second * second_rows) / rows
    excess = (np.abs(first - pooled) * first_rows - 0.5).clip(0) * np.sign(first - pooled)
    surprise = sum(
        _divergence(pooled + sign * excess / count, pooled) * count
        for sign, count in ((1, first_rows), (-1, second_rows))
    )
    return erfc(np.sqrt(np.clip(surprise, 0, None)))


def chance_of_share(
    share: np.ndarray | float, rows: np.ndarray | float, expected: np.ndarray | float
) -> np.ndarray:
    """The p-value of a share where `expected` is due. It holds near 0 and 1."""
    return erfc(np.sqrt((rows * _divergence(share, expected)).clip(0)))


def _divergence(share: np.ndarray | float, expected: np.ndarray | float) -> np.ndarray:
    share, expected = np.clip(share, 0, 1), np.clip(expected, 1e-12, 1 - 1e-12)
    return xlogy(share, share / expected) + xlogy(1 - share, (1 - share) / (1 - expected))
