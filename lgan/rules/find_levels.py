"""Finds rules among columns with few values: lookups, and values that never occur together."""

from itertools import combinations

import numpy as np

from lgan.rules.relations import Exclusion, Levels, Lookup
from lgan.rules.search import FEWEST_HOLDERS, SURPRISE, Search

PROBED_ROWS, MOST_PAIRED, MOST_LEVELS = 3_000, 30, 128
# A lookup may leave out this share of the rows, as too few hold their keys. It may misread a far
# smaller share of those that don't have the commonest answer, as real tables have slips.
UNCOVERED, MISREAD = 0.02, 0.001
LevelLists = dict[int, list[float]]


def _codes(search: Search, column: int, levels: list[float]) -> np.ndarray:
    return Levels([column, -1], "", levels).solve(search.tensors(), -1).long().numpy()


def find_lookups(search: Search, levels: LevelLists) -> None:
    """Columns that follow from one or two others. `levels` has the values of discrete columns."""
    columns = sorted((c for c in levels if len(levels[c]) > 1), key=lambda c: -len(levels[c]))
    if len(columns) < 2:
        return
    rows = search.distinct[:: len(search.distinct) // PROBED_ROWS + 1]
    codes = np.stack([_codes(search, column, levels[column])[rows] for column in columns], 1)
    chances = np.array([((np.bincount(each) / len(rows)) ** 2).sum() for each in codes.T])
    singles = [(at,) for at in range(len(columns))]
    pairs = combinations(range(len(columns))[-MOST_PAIRED:], 2)
    for keys in singles + sorted(pairs, key=lambda at: -chances[at[0]] * chances[at[1]]):
        key = codes[:, keys[0]] * (codes.max() + 1) + codes[:, keys[-1]]
        order = key.argsort(stable=True)
        repeats = np.diff(key[order]) == 0
        changes = (np.diff(codes[order], axis=0)[repeats] != 0).sum(0)
        expected = repeats.sum() * (1 - chances)
        for at in ((changes <= 0.02 * expected) & (expected > 2 * SURPRISE)).nonzero()[0]:
            used = [columns[each] for each in (*keys, at)]
            if at not in keys and search.can_follow(used[-1], used[:-1]):
                rule = lookup(search, used, levels, UNCOVERED, MISREAD)
                if rule and not search.is_barred(*used):
                    search.derive(rule, used[-1])
                    search[used[-1]].also_drawn = False


def lookup(
    search: Search, columns: list[int], levels: LevelLists, uncovered: float, misread: float
) -> Lookup | None:
    """The last column's commonest value for each key, if those are right nearly always."""
    *keys, target = columns
    text = f"{search[target].name} follows from {' and '.join(search[c].name for c in keys)}"
    rule = Lookup(columns, text, [levels[column] for column in keys], [], [])
    known = np.all([_codes(search, c, levels[c]) < len(levels[c]) for c in columns], 0)
    answers, size = _codes(search, target, levels[target])[known], len(levels[target])
    pairs, of_row, counts = np.unique(
        rule.key_of(search.tensors()).long().numpy()[known] * size + answers,
        return_inverse=True,
        return_counts=True,
    )
    holders = np.bincount(np.unique(search.holders[known] * len(pairs) + of_row) % len(pairs))
    order = np.lexsort((-counts, pairs // size))
    commonest = order[np.r_[True, np.diff(pairs[order] // size) > 0]]
    kept = commonest[holders[commonest] >= FEWEST_HOLDERS]
    unusual = len(answers) - np.bincount(answers).max()
    if counts[kept].sum() < (1 - uncovered) * len(known):
        return None
    if len(answers) - counts[commonest].sum() > misread * unusual:
        return None
    rule.keys = (pairs[kept] // size).astype(float).tolist()
    rule.answers = [levels[target][answer] for answer in pairs[kept] % size]
    return rule


def find_exclusions(search: Search, levels: LevelLists) -> None:
    """Pairs of values that no row has, though chance would have given several."""
    levels = {c: each for c, each in levels.items() if 0 < len(each) <= MOST_LEVELS}
    codes = {column: _codes(search, column, each) for column, each in levels.items()}
    hidden: dict[int, int] = {}
    for pair in combinations(levels, 2):
        sizes = [len(levels[column]) + 1 for column in pair]
        joint = codes[pair[0]] * sizes[1] + codes[pair[1]]
        seen, counts = (
            np.bincount(each, minlength=sizes[0] * sizes[1]).reshape(sizes)
            for each in (joint, joint[search.distinct])
        )
        never = _excluded(seen, counts) | _excluded(seen.T, counts.T).T
        if not never.any() or search.is_barred(*pair):
            continue
        for column in set(pair) - hidden.keys():
            definition = Levels([column, len(search.variables)], "", levels[column])
            hidden[column] = search.hide(definition, search[column].name, is_input=False)
            search.derive(definition, hidden[column])
        first, second = (search[column].name for column in pair)
        text = f"{never.sum()} pair{'s' * int(never.sum() > 1)} of {first} and {second} never occur"
        columns, pairs = [hidden[column] for column in pair], np.argwhere(never).tolist()
        search.rules.append(Exclusion(columns, text, sizes, pairs))


def _excluded(seen: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The pairs that a row's value rules out: one by one, or all but the one that it implies."""
    rows, shares = counts.sum(1, keepdims=True), (counts.sum(0) / counts.sum()).clip(1e-9, 1 - 1e-9)
    implied = (rows - 1) * np.log(shares[seen.argmax(1), None]) < -SURPRISE
    implies = implied & ((seen > 0).sum(1, keepdims=True) == 1) & (rows >= FEWEST_HOLDERS)
    is_real = (seen.sum(0) > 0) & (seen.sum(1, keepdims=True) > 0)
    return (seen == 0) & is_real & (implies | (rows * np.log1p(-shares) < -SURPRISE))
