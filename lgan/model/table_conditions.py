"""What a user gives a table's model: values of some columns, or rows with holes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lgan.encoding import CellEncoding, find_column
from lgan.encoding.arrow import with_usable_types
from lgan.encoding.identifiers import made_up
from lgan.encoding.names import Lookup, listing
from lgan.encoding.series import as_frame, cell_error, present_column, read_column
from lgan.errors import InputError
from lgan.randomness import stream_seed
from lgan.rules.base import Columns
from lgan.rules.relations import Levels

FIRST_SERIAL = 10**12
FEW_VALUES = 32
FAR = 1.0  # Of a column's range, which ends inside the real one.


@dataclass
class Given:
    """
    Attributes:
        values: Every column, the hidden ones too, or None where it is not given.
        known: The columns that every row has. With `has_holes`, NaN in another is to be drawn.
        first: The number of the first row among the user's.
    """

    frame: pd.DataFrame
    values: Columns
    known: set[int]
    rows: int
    has_holes: bool = False
    first: int = 0

    def take(self, rows: slice) -> "Given":
        values = [None if each is None else each[rows] for each in self.values]
        taken = range(self.rows)[rows]
        return replace(self, values=values, rows=len(taken), first=self.first + taken.start)

    def mask(self, encoding: CellEncoding) -> Tensor:
        """Which encoded columns each row has, (columns, rows)."""
        mask = torch.zeros(len(encoding.cells), self.rows, dtype=torch.bool)
        for at, cells in enumerate(encoding.cells):
            if (values := self.values[cells.column]) is not None:
                mask[at] = True if cells.column in self.known else ~values.isnan()
        return mask


def read_given(given: Any, encoding: CellEncoding) -> Given:
    """Conditions that the model can meet, or an error that says why it can't."""
    if isinstance(given, pd.Series) and given.index.dtype.kind == "O":
        given = given.to_dict()
    if not isinstance(given, Mapping | pd.DataFrame | pd.Series):
        raise InputError(
            f"given must name its columns, as {{{encoding.columns[0].name!r}: ...}} or a DataFrame."
        )
    frame, names = as_frame(given), [column.name for column in encoding.columns]
    others = [name for name in (*encoding.identifiers, *encoding.left_out) if name not in names]
    frame = frame.rename(columns=lambda name: find_column(name, names + others))
    frame = as_frame(frame)  # Two spellings of one name are an error.
    values: Columns = [None] * len(names)
    for at, column in enumerate(encoding.columns):
        if column.name in frame and len(frame):
            values[at] = _read(frame[column.name], encoding, at)
            _check_possible(frame[column.name], values[at].numpy(), encoding, at)
    if all(each is None for each in values):
        found = (
            "no rows" if len(frame.columns) and not len(frame) else "none of the model's columns"
        )
        raise InputError(f"given has {found}. The columns are {listing(names)}.")
    stated = {at for at, each in enumerate(values) if each is not None}
    values, known = encoding.rules.following(values, stated)
    # What a missing value leaves open is drawn after all.
    known -= {
        at for at in known.intersection(encoding.rules.drawn) - stated if values[at].isnan().any()
    }
    if broken := encoding.rules.first_broken(values, known):
        rule, row = broken
        raise InputError(
            f"Row {row + 1} of given is impossible, by this rule of the table: {rule.text}."
        )
    for at in known.intersection(encoding.rules.drawn):
        if (far := encoding.rules.ranges[at].excludes(values[at], FAR).numpy()).any():
            raise InputError(
                f"Row {far.argmax() + 1} of given is impossible: by the table's rules, it would "
                "put another column far outside its range."
            )
    return Given(frame, values, known, len(frame))


def _read(series: pd.Series, encoding: CellEncoding, at: int, lenient: bool = False) -> Tensor:
    column = encoding.columns[at]
    values = read_column(series, column, lenient).astype(float)
    return torch.tensor(
        values if column.number else np.where(values == len(column.levels), np.nan, values)
    )


def _check_possible(series: pd.Series, values: np.ndarray, encoding: CellEncoding, at: int) -> None:
    column, limits = encoding.columns[at], encoding.rules.ranges[at]
    if column.number is None:
        return
    cells = next((each for each in encoding.cells if each.column == at), None)
    if cells and cells.low == cells.high and 0 < len(cells.low) <= FEW_VALUES:
        wrong = ~np.isnan(values) & ~np.isclose(values[:, None], cells.low, 1e-7, 0).any(1)
        cause = f"is not one of the model's {', '.join(map(column.show, sorted(cells.low)))}"
    else:
        wrong = limits.excludes(torch.tensor(values), FAR).numpy()
        ends = map(column.show, (column.number.low.seen, column.number.high.seen))
        cause = "is past the bounds, or far outside the model's range, {} to {}".format(*ends)
        if not wrong.any() and pd.api.types.pandas_dtype(column.dtype).kind in "iu":
            wrong, cause = values % 1 > 0, "is not a whole number"
    if wrong.any():
        raise cell_error(series, wrong, cause)


def imputed(frame: Any, encoding: CellEncoding, fill: Callable[[Given], Tensor]) -> pd.DataFrame:
    """`fill` draws the NaNs of rows that have the same holes in the columns that rules compute."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"impute takes a DataFrame, but got a {type(frame).__name__}.")
    table, encoding = as_frame(frame), encoding.on_cpu()
    lookup = Lookup(table.columns)
    places = {at: lookup.position(column.name) for at, column in enumerate(encoding.columns)}
    places = {at: place for at, place in places.items() if place >= 0}
    if not places:
        raise InputError(f"The table has none of the model's columns: {listing(encoding.names)}.")
    values = torch.full((len(table), len(encoding.columns)), torch.nan, dtype=torch.float64)
    holes = torch.zeros_like(values, dtype=torch.bool)
    for at, place in places.items():
        values[:, at] = _read(table.iloc[:, place], encoding, at, lenient=True)
        holes[:, at] = torch.tensor(table.iloc[:, place].isna().to_numpy()) & values[:, at].isnan()
        holes[:, at] &= encoding.columns[at].name not in encoding.identifiers
        if not encoding.columns[at].number:  # A level that the model lacks tells it nothing.
            values[values[:, at] < 0, at] = torch.nan
    solving = (r for r in encoding.rules.rules if r.solvers() and not isinstance(r, Levels))
    linked = sorted({c for rule in solving for c in rule.columns if c < len(encoding.columns)})
    rows = holes.any(1).nonzero()[:, 0]
    patterns = pd.DataFrame(values[rows][:, linked].isnan().numpy()).assign(all=True)
    for at_rows in patterns.groupby(list(patterns)).indices.values():
        own = values[rows[at_rows]]
        present = [c for c in linked if not own[0, c].isnan()]
        columns: Columns = [
            None if c in linked and c not in present else own[:, c] for c in range(own.shape[1])
        ]
        columns, known = encoding.rules.following(columns, present)
        if all(each is None for each in columns):
            columns[0] = own[:, 0]
        values[rows[at_rows]] = fill(Given(table, columns, known, len(own), has_holes=True))
    result = with_usable_types(frame).copy()
    for at, place in places.items():
        if (empty := holes[:, at].numpy()).any():
            drawn = present_column(values[empty, at].numpy(), encoding.columns[at])
            result.isetitem(place, _with_draws(result.iloc[:, place], empty, drawn))
    return result


def _with_draws(series: pd.Series, holes: np.ndarray, drawn: pd.Series) -> pd.Series:
    """In the column's own type, unless that can't hold the draws."""
    if holes.all():
        return drawn.set_axis(series.index)
    if isinstance(series.dtype, pd.CategoricalDtype):
        new = pd.Index(drawn.dropna().unique()).difference(series.cat.categories)
        series = series.cat.add_categories(new.tolist())
    is_whole = series.dtype.kind not in "iu" or not (drawn.dropna().to_numpy(float) % 1).any()
    series = series.copy() if is_whole else series.astype("Float64")
    series.iloc[holes.nonzero()[0]] = drawn.astype(series.dtype).array
    return series


class Identifiers:
    """Gives each sample new identifiers, or those of its condition, in the table's own order."""

    def __init__(
        self, encoding: CellEncoding, given: Given | None, n: int, seed: int | None
    ) -> None:
        self._encoding, self._given, self._n = encoding, given, n
        self._seed = torch.Generator().seed() if seed is None else seed

    def added(self, table: pd.DataFrame) -> pd.DataFrame:
        """`table` is indexed by the samples' numbers."""
        rows, columns = table.index.to_numpy(), dict(table.items())
        for name, form in self._encoding.identifiers.items():
            start = FIRST_SERIAL + stream_seed(self._seed, 0, str(name)) % FIRST_SERIAL
            values = pd.Series(made_up(form, start + rows)).set_axis(table.index)
            columns[name] = values.mask(table[name].isna()) if name in table else values
        if self._given is not None:
            for name, values in self._given.frame.items():
                if name not in table or name in self._encoding.identifiers:
                    columns[name] = values.iloc[rows // self._n].set_axis(table.index)
        order = dict.fromkeys([*self._encoding.layout, *columns])
        return pd.DataFrame({name: columns[name] for name in order}, copy=False)
