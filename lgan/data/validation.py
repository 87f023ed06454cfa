"""The validation rows that a user names: by a mask or positions, as more rows, or by a column."""

from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lgan.data.groups import refuse_other_index
from lgan.data.raw import RawRows, column_names, pair_rows
from lgan.data.splitting import FEWEST_HELD_OUT, MAX_TEST_ROWS, choose_test_rows
from lgan.encoding import find_column
from lgan.encoding.arrays import as_array
from lgan.encoding.tabular import is_table
from lgan.errors import InputError

LATEST_SHARE, MOST_LATER, MOSTLY = 0.1, 0.25, 0.5


class UserSplit(NamedTuple):
    """Masks of the rows that choose and calibrate the model, and of those that test it."""

    validation: Tensor
    test: Tensor
    time_column: Any = None


def are_more_rows(validation: Any, rows: RawRows) -> bool:
    """Whether it holds rows, and doesn't point at some."""
    if validation is None or isinstance(validation, str | slice):
        return False
    if isinstance(validation, Number):
        raise InputError(
            "validation names rows. For a share of random ones, set the module's "
            "validation_fraction."
        )
    if _is_pair(validation) or np.ndim(validation) > 1:
        return not (isinstance(validation, tuple) and len(validation) == 1)  # As np.where gives.
    if _is_index(validation) and is_table(rows.x):
        return False
    kind = np.asarray(validation).dtype.kind
    if rows.x.ndim == 1 and rows.y is None and kind == np.asarray(rows.x[:1]).dtype.kind != "f":
        raise InputError(
            "validation could be values of x, or point at its rows. Give x a second axis."
        )
    return kind not in "biu" and not _is_mask(validation, len(rows.x))


def _is_pair(values: Any) -> bool:
    return isinstance(values, tuple | list) and len(values) == 2 and hasattr(values[0], "shape")


def _is_index(values: Any) -> bool:
    return hasattr(values, "get_indexer") and values.dtype.kind != "b"


def _is_mask(values: Any, total: int) -> bool:
    """True and False, or ones and zeros, for every row."""
    return np.shape(values) == (total,) and all(value in (0, 1) for value in _distinct(values))


def _distinct(values: Any) -> list[Any]:
    import pandas as pd

    series = pd.Series(values if is_table(values) else np.asarray(values))
    return [None] if series.hasnans else series.unique()[:3].tolist()


def with_more_rows(rows: RawRows, more: Any) -> tuple[RawRows, np.ndarray]:
    """The rows followed by the validation rows, and a mask of those."""
    import pandas as pd

    more = pair_rows(*more) if _is_pair(more) else pair_rows(more)
    if (more.y is None) != (rows.y is None):
        need = "rows of x alone" if rows.y is None else "the pair (x, given), as there is a given"
        raise InputError(f"validation must be {need}.")
    joined, count = RawRows(*map(_joined, rows, more)), len(rows.x)
    tables = (
        pd.DataFrame(side if is_table(side) else as_array(side).reshape(len(side), -1))
        for side in joined
        if side is not None
    )
    repeats = pd.concat(tables, axis=1, ignore_index=True).duplicated().to_numpy()
    if repeats[count:].mean() > MOSTLY + repeats[count // 2 : count].mean():
        raise InputError(
            "The validation rows are among those to train on too. Take them out of those, or "
            "give a mask of them."
        )
    return joined, np.arange(len(joined.x)) >= count


def _joined(first: Any, second: Any) -> Any:
    if first is None:
        return None
    forms = [sorted(map(str, column_names(v))) or tuple(v.shape[1:]) for v in (first, second)]
    if forms[0] != forms[1]:
        raise InputError(f"The validation rows have {forms[1]}, but the others have {forms[0]}.")
    if is_table(first):
        import pandas as pd

        return pd.concat([first, second], ignore_index=True)
    if isinstance(first, Tensor):
        return torch.cat([first, torch.as_tensor(second).to(first)])
    return np.concatenate([first, second])


def split_as_stated(
    rows: RawRows, stated: Any, groups: Tensor | None, test_fraction: float, seed: int
) -> UserSplit:
    """The test takes its rows from those that are stated, and at most half of them.

    `groups` are those that the user stated too, so that both must hold.
    """
    total = len(rows.x)
    tested = min(round(test_fraction * total), MAX_TEST_ROWS)
    if isinstance(stated, str) and not is_marking_column(rows, stated):
        split = _latest(_column(rows, stated), groups, tested)
    else:
        held = _mask(_column(rows, stated) if isinstance(stated, str) else stated, rows.x)
        if groups is not None and (both := torch.isin(groups[held], groups[~held])).any():
            raise InputError(
                f"Row {int(held.nonzero()[both.int().argmax()]) + 1} is a validation row, but "
                "others of its group are not. Keep each group on one side, or leave groups out."
            )
        count, test = int(held.sum()), torch.zeros_like(held)
        share, own = min(0.5, tested / max(1, count)), None if groups is None else groups[held]
        test[held] = choose_test_rows(count, share, seed, own, FEWEST_HELD_OUT)
        split = UserSplit(held & ~test, test)
    count, left = int(split.validation.sum()), int((~(split.validation | split.test)).sum())
    if min(count, left) < FEWEST_HELD_OUT:
        raise InputError(
            f"validation leaves {count:,} rows to validate on and {left:,} to train on. Each "
            f"needs at least {FEWEST_HELD_OUT}."
        )
    return split


def _column(rows: RawRows, name: str) -> Any:
    name = find_column(name, [each for side in rows for each in column_names(side)])
    side = next(side for side in rows if name in column_names(side))
    return side[name] if side.ndim == 2 else side


def is_marking_column(rows: RawRows, stated: Any) -> bool:
    """Whether `stated` names a column that only marks the validation rows, and is no feature."""
    return isinstance(stated, str) and _is_mask(_column(rows, stated), len(rows.x))


def _mask(stated: Any, x: Any) -> Tensor:
    if _is_index(stated) and is_table(x):  # It holds labels, and not positions.
        if not stated.isin(x.index).all():
            raise InputError("validation is an index with labels that the rows don't have.")
        return torch.tensor(x.index.isin(stated))
    if _is_mask(stated, len(x)):
        refuse_other_index("validation", stated, x)
        return torch.tensor(np.asarray(stated, dtype=bool))
    mask = np.zeros(len(x), dtype=bool)
    try:
        mask[stated if isinstance(stated, slice) else np.ravel(stated)] = True
    except IndexError as error:
        raise InputError(
            f"validation must be a mask of the {len(x):,} rows, or positions among them ({error})."
        ) from None
    return torch.from_numpy(mask)


def _times(column: Any) -> Tensor:
    from lgan.encoding.series import as_text, cell_error, to_numbers

    if column.dtype.kind in "iufMm":
        kind = {"M": "date", "m": "duration"}.get(column.dtype.kind, "number")
    elif as_text(column).is_dates:
        kind = "date"
    else:
        raise InputError(
            f"validation names {column.name!r}, which holds neither times, numbers, nor True and "
            "False."
        )
    values = to_numbers(column, kind)
    if np.isnan(values).any():
        raise cell_error(column, np.isnan(values), "is missing, so the row has no place in time")
    return torch.tensor(values, dtype=torch.float64)


def _latest(column: Any, groups: Tensor | None, tested: int) -> UserSplit:
    """Rows of one time stay together, and a group goes by its first row."""
    starts = times = _times(column)
    if groups is not None:
        starts = times.scatter_reduce(0, groups, times, "amin", include_self=False)[groups]

    def last(count: int, among: Tensor) -> Tensor:
        ordered = starts[among].sort().values[-count:]
        return among & (starts >= ordered[0]) if count and len(ordered) else among & False

    test = last(tested, torch.ones_like(times, dtype=torch.bool))
    held = last(max(FEWEST_HELD_OUT, round(LATEST_SHARE * len(times))), ~test)
    is_later = ~(held | test) & (times > times[held | test].min())
    if groups is not None and ((held | test).all() or is_later.double().mean() > MOST_LATER):
        raise InputError(
            f"The groups run side by side in {column.name}, so held-out rows can't be both later "
            "and of new groups. Leave out groups or validation."
        )
    return UserSplit(held, test, column.name)
