"""Notices rows that are plainly grouped: several columns recur together, as a person's details do.

Such rows fall on both sides of a random split, so held-out rows aren't new, and flatter the model.
"""

import math
from itertools import combinations
from typing import Any

import numpy as np

from lgan.data.raw import RawRows, column_names
from lgan.encoding.arrays import as_array
from lgan.encoding.tabular import is_table

# The first rows, and not random ones, which would part the groups of a long table.
MOST_ROWS, MOST_COLUMNS, PROBES = 10_000, 60, 150
FEWEST_GROUPS = 20
# Columns mark groups if this share of the rows has a twin in them, and chance would give few any.
TWINNED, BY_CHANCE = 0.5, 0.1
AGREEING, TOGETHER = 0.97, 0.85


def recurring_columns(rows: RawRows) -> list[str]:
    """The names of the columns that mark groups, if any do."""
    names, codes = _codes(rows)
    if len(codes) < 2 * FEWEST_GROUPS:
        return []
    counts = np.stack([np.bincount(column)[column] for column in codes.T], 1)
    chances = (counts - 1).clip(1) / (len(codes) - 1)  # That another row has this value.
    found = _shared_by_twins(codes, -np.log(chances)) or _constant_in_runs(codes, chances.mean(0))
    return [names[at] for at in found if chances[0, at] < 1]


def _shared_by_twins(codes: np.ndarray, surprise: np.ndarray) -> list[int]:
    """The columns in which rows equal the row that they match best, beyond all chance."""
    matches, scores = [], []
    for row in np.linspace(0, len(codes) - 1, min(PROBES, len(codes))).astype(int):
        equal = codes == codes[row]
        equal[row] = False
        shared = equal @ surprise[row]
        matches.append(equal[shared.argmax()])
        scores.append(shared.max())
    # Only the better half, as a group of one row has no twin.
    agree = np.array(matches)[np.array(scores) >= np.median(scores)].mean(0) >= AGREEING
    if agree.sum() < 2:
        return []
    _, of_row, sizes = np.unique(codes[:, agree], axis=0, return_inverse=True, return_counts=True)
    is_unlikely = surprise[:, agree].sum(1) > math.log(len(codes) / BY_CHANCE)
    twinned = ((sizes[of_row.ravel()] > 1) & is_unlikely).mean()
    are_groups = (sizes > 1).sum() >= FEWEST_GROUPS and twinned > TWINNED
    return agree.nonzero()[0].tolist() if are_groups else []


def _constant_in_runs(codes: np.ndarray, chances: np.ndarray) -> list[int]:
    """The columns that stay the same through runs of rows, if two varied ones change together."""
    changes = np.diff(codes, axis=0) != 0
    varied = ((chances < BY_CHANCE) & (changes.mean(0) < 1 - TWINNED)).nonzero()[0]
    for first, second in combinations(varied, 2):
        either, both = changes[:, [first, second]].any(1), changes[:, [first, second]].all(1)
        if both.sum() >= max(FEWEST_GROUPS, TOGETHER * either.sum()):
            return (changes[~either].mean(0) <= 1 - AGREEING).nonzero()[0].tolist()
    return []


def _codes(rows: RawRows) -> tuple[list[str], np.ndarray]:
    """The conditions' columns and then those of x, with each distinct value as a number."""
    import pandas as pd

    columns: list[tuple[Any, Any]] = []
    for letter, side in zip("yx", rows[::-1], strict=True):
        if is_table(side):
            table = pd.DataFrame(side.iloc[:MOST_ROWS])
            values = [table.iloc[:, at] for at in range(min(table.shape[1], MOST_COLUMNS))]
            columns += zip(column_names(side) or [letter], values, strict=False)
        elif side is not None and side.ndim <= 2:
            array = as_array(side[:MOST_ROWS])
            array = array.reshape(len(array), -1)[:, :MOST_COLUMNS]
            columns += [(f"{letter}{at}", values) for at, values in enumerate(array.T)]
    # As text, since cells such as lists can't be hashed.
    plain = (values.astype(str) if values.dtype == object else values for _, values in columns)
    codes = [pd.factorize(values)[0] + 1 for values in plain]
    return [str(name) for name, _ in columns], np.array(codes, dtype=int).T
