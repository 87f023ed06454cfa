"""DataModules for data in memory and in files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lgan.data.base import DataModule
from lgan.data.fitting import fit_condition
from lgan.data.groups import are_names, is_name
from lgan.data.raw import RawRows, column_names, pair_rows
from lgan.data.splitting import Encodings
from lgan.data.validation import are_more_rows, is_marking_column, with_more_rows
from lgan.encoding import Tabular, find_column, fit_encoding
from lgan.encoding.names import Lookup
from lgan.encoding.tabular import is_table
from lgan.errors import InputError
from lgan.tables import ReadOptions, read_table

Rules = list[str] | bool
Target = str | int | list[str | int] | None


class _ColumnsDataModule(DataModule):
    """What the two share: choosing the target, and handing each column's settings to its side."""

    def __init__(
        self,
        target: Target,
        kinds: dict[str, str] | None,
        bounds: Any,
        test_fraction: float,
        seed: int,
        standardize: bool,
        groups: Any,
        rules: Rules,
        validation: Any,
    ) -> None:
        super().__init__(test_fraction, seed, standardize)
        self.target = target
        self.kinds = kinds
        self.bounds = bounds
        self.groups = groups
        self.rules = rules
        self.validation = validation

    def _prepared(self, rows: RawRows, read: ReadOptions | None = None) -> RawRows:
        """With any validation rows added, and the target split from the other columns."""
        stated = self.validation
        if is_file(stated):
            stated = read_table(stated, read)
        if are_more_rows(stated, rows):
            rows, stated = with_more_rows(rows, stated)
        self.validation_rows = stated
        return rows if self.target is None else _split_target(rows.x, self.target)

    def fit_encodings(self, rows: RawRows) -> Encodings:
        grouping = {self.groups: "identifier"} if is_name(self.groups) else {}
        if is_marking_column(rows, self.validation_rows):
            grouping[self.validation_rows] = "ignore"
        x_kinds, y_kinds = _by_side((self.kinds or {}) | grouping, rows)
        bounds = self.bounds
        if isinstance(bounds, Mapping):
            bounds, misplaced = _by_side(bounds, rows)
            if misplaced:
                raise InputError(
                    f"{next(iter(misplaced))!r} is a condition. Only generated columns take bounds."
                )
        x = fit_encoding(rows.x, kinds=x_kinds, bounds=bounds)
        if self.target is not None and isinstance(x, Tabular):
            x.refuse_lost_targets(x_kinds)
        return x, fit_condition(rows.y, x, y_kinds)


class ArrayDataModule(_ColumnsDataModule):
    """An array, a tensor or a DataFrame, with one example in each row.

    Args:
        x: What to generate.
        given: The condition of each row of x, matched by position and never by index.
        target: Generate these columns of x given the others. An array's are numbered from 0.
        kinds: Column name to real, integer, category, date, duration, identifier or ignore.
        bounds: Column name to the (low, high) that samples never leave, or one pair for an array.
        test_fraction: The share of rows that training never sees, up to 5,000 rows.
        seed: Seeds the split.
        standardize: False keeps an array in its own units, as a sphere or a point set needs.
        groups: The column, or an array, that says which rows belong together, as one patient's
            do. It is never a feature. By default a repeated identifier does. A list of columns
            groups the rows that agree in all of them, and those stay features.
        rules: Rules of a table to keep beside those that are found, such as "leave >= admit",
            "total = net + tax" or "city -> country". "not a, b" removes the rule that is found
            among those columns, and False looks for none.
        validation: The rows that stop and calibrate training, in place of random ones. Give a mask
            or positions of x's rows, more rows (a pair, with `given`), or a column: of True and
            False, or of times, whose latest tenth is taken. The test rows are then the latest of
            all, or up to half of those that you give.
    """

    def __init__(
        self,
        x: Any,
        given: Any = None,
        target: Target = None,
        kinds: dict[str, str] | None = None,
        bounds: Any = None,
        test_fraction: float = 0.1,
        seed: int = 0,
        standardize: bool = True,
        groups: Any = None,
        rules: Rules = True,
        validation: Any = None,
    ) -> None:
        super().__init__(
            target, kinds, bounds, test_fraction, seed, standardize, groups, rules, validation
        )
        if given is not None and target is not None:
            raise InputError("Pass given or target, not both: target makes the others the given.")
        x = pair_rows(x).x
        if are_names(given, column_names(x)):
            raise InputError(
                "given takes the conditions' values, not their names. To condition on columns of "
                "x, name the others, which are generated, as target."
            )
        self._rows = pair_rows(x, given)
        if is_table(groups) and any(_is_column(groups, side) for side in self._rows):
            self.groups = groups.name  # So that it is no feature.

    def load_rows(self) -> RawRows:
        return self._prepared(self._rows)


class FileDataModule(_ColumnsDataModule):
    """A table or an array in a file.

    Args:
        path: The file.
        target: Generate these columns given the others. An array's are numbered from 0.
        kinds: Column name to real, integer, category, date, duration, identifier or ignore.
        bounds: Column name to the (low, high) that samples never leave, or one pair for an array.
        read: How to read the file, where the guess is wrong.
        test_fraction: The share of rows that training never sees, up to 5,000 rows.
        seed: Seeds the split.
        standardize: False keeps an array in its own units, as a sphere or a point set needs.
        groups: The column that says which rows belong together, as one patient's do. It is
            never a feature. By default a repeated identifier does. A list of columns groups the
            rows that agree in all of them, and those stay features.
        rules: Rules of a table to keep beside those that are found, such as "leave >= admit",
            "total = net + tax" or "city -> country". "not a, b" removes the rule that is found
            among those columns, and False looks for none.
        validation: The rows that stop and calibrate training, in place of random ones. Name a file
            of more rows, or a column: of True and False, or of times, whose latest tenth is taken.
            The test rows are then the latest of all, or up to half of those that you give.
    """

    def __init__(
        self,
        path: str | Path,
        target: Target = None,
        kinds: dict[str, str] | None = None,
        bounds: Any = None,
        read: ReadOptions | None = None,
        test_fraction: float = 0.1,
        seed: int = 0,
        standardize: bool = True,
        groups: list[str] | str | None = None,
        rules: Rules = True,
        validation: str | Path | None = None,
    ) -> None:
        super().__init__(
            target, kinds, bounds, test_fraction, seed, standardize, groups, rules, validation
        )
        self.path = path
        self.read = read

    def load_rows(self) -> RawRows:
        return self._prepared(RawRows(read_table(self.path, self.read), None), self.read)


def _is_column(series: Any, table: Any) -> bool:
    is_named = hasattr(table, "columns") and getattr(series, "name", None) in list(table.columns)
    return is_named and series.equals(table[series.name])


def is_file(validation: Any) -> bool:
    """Whether it names a file of rows, and not a column."""
    is_text = isinstance(validation, str)
    return isinstance(validation, Path) or (is_text and Path(validation).expanduser().is_file())


def _split_target(table: Any, target: Target) -> RawRows:
    if table.ndim != 2:
        raise InputError(f"target needs rows and columns, but the shape is {tuple(table.shape)}.")
    names = column_names(table) or list(range(table.shape[1]))
    wanted = [target] if isinstance(target, str | int) else list(target)  # type: ignore[arg-type]
    if not wanted:
        raise InputError("target is empty. Name a column, or leave it out to generate them all.")
    chosen = dict.fromkeys(find_column(name, names) for name in wanted)
    generated = [at for label in chosen for at, name in enumerate(names) if name == label]
    given = [at for at, name in enumerate(names) if name not in chosen]
    if not given:
        raise InputError("target names every column, so none is left as given. Leave target out.")
    by_position = table.iloc if is_table(table) else table
    return RawRows(by_position[:, generated], by_position[:, given])


def _by_side(settings: Mapping[Any, Any], rows: RawRows) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Per-column settings as those of x and those of y."""
    x_names, y_names = column_names(rows.x), column_names(rows.y)
    of_x, of_y = {}, {}
    for name, setting in settings.items():
        # An array's columns have no names here, and its encoding checks those that it is sent.
        if x_names or Lookup(y_names).position(name) >= 0:
            name = find_column(name, x_names + y_names)
        if name in y_names and name not in x_names:
            of_y[name] = setting
        else:
            of_x[name] = setting
    return of_x, of_y
