"""Finds sums, differences and orderings among numbers and dates."""

from itertools import combinations, permutations

import numpy as np

from lgan.rules.relations import Linear
from lgan.rules.search import SURPRISE, Search

QUANTITIES = ("number", "date", "duration", "clock")
PROBED_ROWS, MOST_TERMS = 2_000, 30
# Relative to the terms' size. Sums that were stored in float32 are within it.
ROUNDING = 1e-6
# A difference this much narrower than its column is modelled in the column's place.
NARROW, NEARLY_EQUAL = 0.3, 0.08
DAY_MINUTES = 1440.0


def find_sums(search: Search) -> None:
    """Each column that is a linear function of earlier ones, by least squares on complete rows."""
    columns = search.of_kind(*QUANTITIES) + [
        c for c in search.of_kind("category") if search[c].is_flag
    ]
    rows = search.distinct[:: len(search.distinct) // PROBED_ROWS + 1]
    table = np.stack([search[column].values[rows] for column in columns] or [rows], 1, dtype=float)
    basis: list[int] = []
    for at in np.isnan(table).sum(0).argsort(stable=True)[: len(columns)]:
        complete = table[:, [*basis, at]][~np.isnan(table[:, [*basis, at]]).any(1)]
        if len(complete) < len(basis) + SURPRISE:
            continue
        weights = _dependence(complete)
        if weights is None:
            basis.append(at)
        elif len(terms := weights.nonzero()[0]) <= MOST_TERMS:
            used = [columns[[*basis, at][term]] for term in terms]
            constant = -float(np.median(complete @ weights))
            constant = 0.0 if abs(constant) < _tolerance(search, used, weights[terms]) else constant
            rule = linear(search, used, weights[terms].tolist(), float(f"{constant:.10g}"), "=")
            if search.holds(rule).all() and not search.is_barred(*used):
                keep_equation(search, rule)


def _dependence(table: np.ndarray) -> np.ndarray | None:
    """Weights with which the columns add up to a constant, if the last follows from the others."""
    scales = table.std(0)
    if table.shape[1] < 2 or not scales[-1]:
        return None
    scaled = (table - table.mean(0)) / np.where(scales, scales, 1)
    # Two rows that happen to agree, such as the only two of a rare flag, are no evidence.
    if (scaled[:, -1] != np.median(scaled[:, -1])).sum() < SURPRISE / 2:
        return None
    fitted = np.linalg.lstsq(scaled[:, :-1], scaled[:, -1])[0]
    if np.abs(scaled[:, :-1] @ fitted - scaled[:, -1]).max() > 100 * ROUNDING:
        return None
    weights = np.where(np.abs(fitted) > 100 * ROUNDING, fitted, 0) * scales[-1]
    weights = np.r_[weights / np.where(scales[:-1], scales[:-1], 1), -1]
    whole = np.abs(weights - weights.round()) < 1e-5 * np.abs(weights)
    return np.where(whole, weights.round(), weights)


def _tolerance(search: Search, columns: list[int], weights: np.ndarray | list[float]) -> float:
    sizes = (np.abs(search[column].present).max() for column in columns)
    if all(not (search[column].present % 1).any() for column in columns):
        return 1e-3  # Whole numbers are exact, however large.
    return ROUNDING * float(np.abs(weights) @ np.fromiter(sizes, float)) / 4


def linear(
    search: Search, columns: list[int], weights: list[float], constant: float, relation: str
) -> Linear:
    """The rule, with the terms of positive weight on the left of its text."""

    def side(sign: int) -> str:
        terms = zip(columns, weights, strict=True)
        words = [_term(sign * w, search[c].name) for c, w in terms if sign * w > 0]
        return " + ".join(words + [f"{sign * constant:g}"] * (sign * constant > 0)) or "0"

    sides = [side(1), side(-1)]
    text = f" {relation} ".join(sorted(sides, key=lambda s: "+" in s) if relation == "=" else sides)
    tolerance = _tolerance(search, columns, weights) * (relation == "=" or len(columns) > 2)
    return Linear(columns, text, weights, constant, relation, tolerance)


def _term(weight: float, name: str) -> str:
    return name if weight == 1 else f"{weight:g} * {name}"


def keep_equation(search: Search, rule: Linear) -> None:
    """Compute its widest term, which the others' errors disturb least."""
    sizes = [
        abs(w) * search[c].present.std() for c, w in zip(rule.columns, rule.weights, strict=True)
    ]
    if rule.period:  # Of two times, the one with more values is the less likely to be planned.
        sizes = [(c in rule.clocks) * len(np.unique(search[c].values)) for c in rule.columns]
    for at in np.argsort(sizes)[::-1]:
        target = rule.columns[at]
        if search.can_follow(target, [column for column in rule.columns if column != target]):
            search.derive(rule, target)
            return
    search.rules.append(rule)


def find_delays(search: Search) -> None:
    """Times of day that are another time plus some minutes, past midnight too."""
    for later, earlier in permutations(search.of_kind("clock"), 2):
        for delay in search.of_kind("number", "duration"):
            columns, names = (
                [later, earlier, delay],
                (search[c].name for c in (later, earlier, delay)),
            )
            text = "{} = {} + {}, in minutes".format(*names)
            rule = Linear(columns, text, [1, -1, -1], 0, "=", 0, DAY_MINUTES, columns[:2])
            known = ~np.isnan(sum(search[column].values for column in columns))
            is_new = all(set(columns) != set(other.columns) for other in search.rules)
            is_obeyed = known[search.distinct].sum() > SURPRISE and search.holds(rule).all()
            if is_new and is_obeyed and not search.is_barred(*columns):
                keep_equation(search, rule)


def find_orderings(search: Search) -> None:
    """Pairs of columns of which one is never below the other, though their ranges overlap."""
    found = []
    for pair in combinations(search.of_kind(*QUANTITIES), 2):
        first, second = (search[column] for column in pair)
        is_alike = (first.kind, first.unit) == (second.kind, second.unit)
        if is_alike and not any(set(pair) <= set(rule.columns) for rule in search.rules):
            found += [each for each in (pair, pair[::-1]) if _is_above(search, *each)]
    complete = {c for pair in found for c in pair if not np.isnan(search[c].values).any()}
    pairs = set(found)
    for high, low in found:
        is_implied = any((high, c) in pairs and (c, low) in pairs for c in complete)
        if not (is_implied or search.is_barred(high, low)):
            has_ties = (search[high].values == search[low].values).any()
            keep_ordering(
                search, linear(search, [high, low], [1, -1], 0, ">=" if has_ties else ">")
            )


def _is_above(search: Search, high: int, low: int) -> bool:
    above, below = search[high].values, search[low].values
    if (above[:100] < below[:100]).any() or (above < below).any():
        return False
    rows = search.distinct[~np.isnan(above + below)[search.distinct]]
    by_chance = (
        np.sort(below[rows]).searchsorted(above[rows], "right").sum() / max(len(rows), 1) ** 2
    )
    return bool(len(rows) * np.log(max(by_chance, 1e-9)) < -SURPRISE)


def keep_ordering(search: Search, rule: Linear) -> None:
    """Rows that break it are drawn again. Few do if a narrow gap is drawn in a column's place."""
    search.rules.append(rule)
    if sorted(rule.weights) != [-1, 1]:
        return
    high, low = rule.columns[:: int(rule.weights[0])]
    _draw_gap(search, high, low, NARROW)


def find_near_copies(search: Search) -> None:
    """Cells are too coarse to show how two nearly equal columns differ, so their gap is drawn."""
    columns = search.of_kind(*QUANTITIES)
    rows = search.distinct[:: len(search.distinct) // PROBED_ROWS + 1]
    for at, column in enumerate(columns):
        own = search[column]
        alike = [
            c for c in columns[:at] if (search[c].kind, search[c].unit) == (own.kind, own.unit)
        ]
        if alike and own.needs is None and len(rows) > 2 * SURPRISE:
            gaps = np.abs(np.stack([search[c].values[rows] for c in alike]) - own.values[rows])
            _draw_gap(
                search,
                column,
                alike[np.median(np.nan_to_num(gaps, nan=np.inf), 1).argmin()],
                NEARLY_EQUAL,
            )


def _draw_gap(search: Search, high: int, low: int, widest: float) -> None:
    """Compute one of the two from the other and their difference, if that is narrow enough."""
    gaps = search[high].values - search[low].values
    if np.isnan(gaps).all() or not np.nanmax(gaps) > np.nanmin(gaps):
        return
    spread = np.ptp(np.nanquantile(gaps, [0.1, 0.9]))
    for target, other in ((high, low), (low, high)):
        variable = search[target]
        if not (spread < widest * variable.spread and search.can_follow(target, [other])):
            continue
        # The gap would lose a value that many rows have.
        if np.unique(variable.present, return_counts=True)[1].max() <= 0.05 * len(gaps) + 3:
            # It only defines the gap, and rounding the column to its own steps may move it.
            gap = Linear([high, low, len(search.variables)], "", [1, -1, -1], tolerance=np.inf)
            search.hide(gap, f"{search[high].name} - {search[low].name}", "gap")
            search.derive(gap, target)
            return
