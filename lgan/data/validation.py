"""The validation rows that a user names: by a mask or positions, as more rows, or by a column."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lgan.data.raw import RawRows, column_names, pair_rows
from lgan.data.splitting import FEWEST_HELD_OUT, MAX_TEST_ROWS, choose_test_rows
from lgan.encoding import find_column
from lgan.encoding.tabular import is_table
from lgan.errors import InputError

LATEST_SHARE = 0.1


class UserSplit(NamedTuple):
    """Masks of the rows that choose and calibrate the model, and of those that test it."""

    validation: Tensor
    test: Tensor


def are_more_rows(validation: Any, rows: RawRows) -> bool:
    """Whether it holds rows, and doesn't point at some."""
    if validation is None or isinstance(validation, str | Path | slice):
        return False
    if isinstance(validation, tuple) or np.ndim(validation) > 1:
        return True
    kind = np.asarray(validation).dtype.kind
    if rows.x.ndim == 1 and rows.y is None and kind == np.asarray(rows.x[:1]).dtype.kind != "f":
        raise InputError(
            "validation could be values of x, or point at its rows. Give x a second axis."
        )
    return kind not in "biu"


def with_more_rows(rows: RawRows, more: Any) -> tuple[RawRows, np.ndarray]:
    """The rows followed by the validation rows, and a mask of those."""
    more = pair_rows(*more) if isinstance(more, tuple) and len(more) == 2 else pair_rows(more)
    if (more.y is None) != (rows.y is None):
        need = "rows of x alone" if rows.y is None else "the pair (x, given), as there is a given"
        raise InputError(f"validation must be {need}.")
    joined = RawRows(*map(_joined, rows, more))
    return joined, np.arange(len(joined.x)) >= len(rows.x)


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
    if isinstance(stated, str) and (column := _column(rows, stated)).dtype.kind != "b":
        split = _latest(_times(column, groups), tested)
    else:
        held = _mask(column if isinstance(stated, str) else stated, total)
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
    return isinstance(stated, str) and _column(rows, stated).dtype.kind == "b"


def _mask(stated: Any, total: int) -> Tensor:
    mask = np.zeros(total, dtype=bool)
    try:
        mask[stated if isinstance(stated, slice) else np.asarray(stated)] = True
    except IndexError as error:
        raise InputError(
            f"validation must be a mask of the {total:,} rows, or positions among them ({error})."
        ) from None
    return torch.from_numpy(mask)


def _times(column: Any, groups: Tensor | None) -> Tensor:
    """Each row's time. A group goes by its last row, so that no training row is later."""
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
    times = torch.tensor(values, dtype=torch.float64)
    if groups is None:
        return times
    last = torch.zeros_like(times).scatter_reduce(0, groups, times, "amax", include_self=False)
    return last[groups]


def _latest(times: Tensor, tested: int) -> UserSplit:
    """Rows of one time stay together."""

    def last(count: int, among: Tensor) -> Tensor:
        ordered = times[among].sort().values
        return among & (times >= ordered[-min(count, len(ordered))]) if count else among & False

    test = last(tested, torch.ones_like(times, dtype=torch.bool))
    count = max(FEWEST_HELD_OUT, round(LATEST_SHARE * len(times)))
    return UserSplit(last(count * bool((~test).any()), ~test), test)
