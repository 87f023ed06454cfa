"""Counts the samples that break a rule which the real rows obey."""

from contextlib import suppress
from typing import Any

from lgan.encoding import CellEncoding
from lgan.errors import InputError
from lgan.metrics.chance import FALSE_ALARMS, MOST_FINDINGS, chance_of_gap
from lgan.metrics.tables import Tables, cells_of

NOTABLE_SHARE, NOTABLE_RATIO = 0.005, 3
MOST_SEARCHED_COLUMNS, ENOUGH_ROWS = 40, 5_000


def check_array_rules(tables: Tables) -> dict[str, float]:
    import pandas as pd

    names = [column.name for column in tables.columns]
    sides = tables.samples, tables.real(ENOUGH_ROWS).rows
    return check_rules(*(pd.DataFrame(rows, columns=names) for rows in sides))


def check_rules(samples: Any, real: Any, cells: CellEncoding | None = None) -> dict[str, float]:
    """`rule/TEXT` and `rule_real/TEXT` for the most broken rules, of two DataFrames.

    The rules are those of `cells`, or else those that a search of the real rows finds.
    """
    samples, real = (frame.iloc[:: len(frame) // ENOUGH_ROWS + 1] for frame in (samples, real))
    if cells is None and 1 < real.shape[1] <= MOST_SEARCHED_COLUMNS:
        with suppress(InputError):  # The rows are too few, or no column is usable.
            cells = cells_of(real)
    if cells is None or not cells.rule_texts:
        return {}
    rules, found = [rule for rule in cells.rules.rules if rule.text], []
    read = (list(cells.read(frame).T) for frame in (samples, real))
    sides = [cells.rules.following(columns, range(len(columns)))[0] for columns in read]
    for rule in rules:
        ours, theirs = (rule.holds(columns) for columns in sides)
        if ours is None or theirs is None:
            continue
        share, real_share = (float((~holds).double().mean()) for holds in (ours, theirs))
        chance = chance_of_gap(share, len(ours), real_share, len(theirs)) * len(rules)
        if share > max(NOTABLE_SHARE, NOTABLE_RATIO * real_share) and chance < FALSE_ALARMS:
            found.append((share, real_share, rule.text))
    results = {"checked_rules": float(len(rules))}
    for share, real_share, text in sorted(found, reverse=True)[:MOST_FINDINGS]:
        results |= {f"rule/{text}": share, f"rule_real/{text}": real_share}
    return results
