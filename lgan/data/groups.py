"""Which rows belong together, as the visits of one patient do. A split keeps each group whole."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgan.data.raw import RawRows
from lgan.encoding import find_column
from lgan.encoding.identifiers import group_codes, is_identifier, repeated_identifier
from lgan.encoding.names import Lookup
from lgan.encoding.tabular import is_table
from lgan.errors import InputError

FEWEST_GROUPS = 3


def is_name(groups: Any) -> bool:
    return isinstance(groups, str | int)


def are_names(values: Any, names: list[Any]) -> bool:
    listed = values if isinstance(values, list | tuple) and values else [values]
    return all(isinstance(name, str) and name in names for name in listed)


def find_groups(rows: RawRows, stated: Any, kinds: Mapping[str, str] | None) -> Tensor | None:
    """Each row's group: as `stated` by columns' names or an array, or by a repeated identifier."""
    tables = [side for side in rows if hasattr(side, "columns")]
    if stated is None and not tables:
        return None
    import pandas as pd

    columns = [table.iloc[:, at] for table in tables for at in range(table.shape[1])]
    if is_name(stated):
        name = find_column(stated, [column.name for column in columns])
        found = [next(column for column in columns if column.name == name)]
    elif are_names(stated, [column.name for column in columns]):
        table = pd.concat([c.reset_index(drop=True) for c in columns if c.name in stated], axis=1)
        found = [table.groupby(list(table), dropna=False, sort=False).ngroup()]
    elif stated is not None:
        if np.ndim(stated) != 1 or len(stated) != len(rows.x):
            raise InputError(
                f"groups must name columns, or have a value for each of the {len(rows.x):,} rows."
            )
        refuse_other_index("groups", stated, rows.x)
        found = [pd.Series(np.asarray(stated))]
    else:
        lookup, chosen = Lookup(kinds or {}), [*(kinds or {}).values(), None]
        found = [
            column
            for column in columns
            if (kind := chosen[lookup.position(column.name)]) == "identifier"
            or (kind in (None, "ignore") and is_identifier(column))
        ]
    if (column := repeated_identifier(found)) is None:
        return None
    codes = group_codes(column)
    if codes.max() + 1 < FEWEST_GROUPS:
        raise InputError(f"The rows form {codes.max() + 1} group(s). At least 3 are needed.")
    return torch.from_numpy(codes)


def refuse_other_index(name: str, values: Any, x: Any) -> None:
    """A Series goes by position, which is wrong if the rows have been put in a new order."""
    is_comparable = is_table(values) and is_table(x) and len(values) == len(x)
    if is_comparable and not values.index.equals(x.index):
        raise InputError(
            f"{name} has another index than the rows. Reindex it to them, or pass its .to_numpy() "
            "to match by position."
        )


def shuffled_groups(groups: Tensor, held: int, random: torch.Generator) -> tuple[Tensor, int]:
    """The rows in a random order of their groups, and the whole groups' rows nearest to `held`."""
    places = torch.randperm(int(groups.max()) + 1, generator=random)[groups]
    # A group that holds much of the data must train.
    places += len(groups) * (groups.bincount()[groups] > max(2 * held, len(groups) / 4))
    shuffled = torch.randperm(len(groups), generator=random)
    order = shuffled[places[shuffled].argsort(stable=True)]
    ends = places[order].diff().nonzero()[:, 0] + 1
    ends = ends[ends <= len(groups) / 2]
    return order, int(ends[(ends - held).abs().argmin()]) if held and len(ends) else 0
