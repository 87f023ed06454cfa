"""Finds the rules of a table, after those that its user states."""

from collections.abc import Callable, Sequence

import numpy as np

from lgan.errors import InputError
from lgan.rules import find_dates, find_levels, find_numbers
from lgan.rules.parsing import Stated, parse
from lgan.rules.search import Search, Variable

MOST_SEARCHED_COLUMNS = 200
# A stated rule is kept even if some rows break it, as they may be slips.
MOST_BROKEN = 0.2
# A column's values if they are few, and otherwise those that many rows have. Missing is infinity.
LevelsOf = Callable[[Variable], tuple[list[float], bool]]


def find_rules(
    variables: list[Variable],
    holders: np.ndarray,
    stated: Sequence[str] | bool,
    levels_of: LevelsOf,
) -> Search:
    """`stated` is the user's `rules`: texts to add or remove, or False to look for none."""
    if not isinstance(stated, bool | list | tuple):
        raise InputError(f'rules is a list, such as ["leave >= admit"], or False, not {stated!r}.')
    names = [variable.name for variable in variables]
    parsed = [] if isinstance(stated, bool) else [parse(text, names) for text in stated]
    bars = {frozenset(rule.names): rule.text for rule in parsed if rule.relation == "not"}
    search = Search(variables, holders, list(bars))
    looks = stated is not False and len(variables) <= MOST_SEARCHED_COLUMNS
    if looks:
        find_dates.find_digits(search)
    for rule in parsed:
        if rule.relation != "not":
            _keep_stated(search, rule, levels_of)
    if looks:
        find_dates.find_parts(search)
        find_numbers.find_sums(search)
        find_numbers.find_delays(search)
        found = {c: levels_of(search[c]) for c in range(len(names)) if search[c].is_input}
        find_levels.find_lookups(search, {c: each for c, (each, few) in found.items() if few})
        find_numbers.find_orderings(search)
        find_numbers.find_near_copies(search)
        find_dates.find_calendars(search)
        drawn = (c for c, each in enumerate(variables) if each.is_input and each.is_drawn)
        find_levels.find_exclusions(search, {c: levels_of(search[c])[0] for c in drawn})
    for bar in search.unused_bars:
        raise InputError(f"{bars[bar]!r} removes nothing: no rule was found among those columns.")
    return search


def _keep_stated(search: Search, stated: Stated, levels_of: LevelsOf) -> None:
    # A date that is written in digits has the name of the hidden column that counts its days.
    by_name = {each.name: at for at, each in enumerate(search.variables)}
    columns = [by_name[name] for name in stated.names]
    if stated.relation == "->":
        levels = {column: levels_of(search[column]) for column in columns}
        few = {column: each for column, (each, is_few) in levels.items() if is_few}
        is_possible = len(few) == len(columns) and search.can_follow(columns[-1], columns[:-1])
        found = is_possible and find_levels.lookup(search, columns, few, MOST_BROKEN, MOST_BROKEN)
        if not found:
            raise InputError(
                f"The rows don't bear out {stated.text!r}. A lookup needs columns whose values "
                "each occur three times, and one usual answer for each key."
            )
        search.derive(found, columns[-1])
    else:
        if any(
            search[column].kind == "category" and not search[column].is_flag for column in columns
        ):
            raise InputError(f"The rule {stated.text!r} does arithmetic on a category.")
        units = [search[c].unit if search[c].kind in ("date", "duration") else 0 for c in columns]
        weights = [
            w * (u / max(units) if u else 1) for w, u in zip(stated.weights, units, strict=True)
        ]
        rule = find_numbers.linear(search, columns, weights, stated.constant, stated.relation)
        rule.text = stated.text
        if (broken := 1 - search.holds(rule).mean()) > MOST_BROKEN:
            raise InputError(f"{broken:.0%} of the rows break the rule {stated.text!r}. Check it.")
        keep = find_numbers.keep_equation if rule.relation == "=" else find_numbers.keep_ordering
        keep(search, rule)
    search.barred.append(frozenset(stated.names))  # Or it would be found again.
