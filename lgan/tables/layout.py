"""Finding the table among a file's first rows: what is title, what is header, what is data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from lgan.errors import InputError
from lgan.tables.patterns import is_value, is_word

SAMPLE_ROWS = 300
MOST_COLUMNS = 20_000
_TOP_FIX = "set header (true or false), with skip_rows for any lines above the table"


class Row(NamedTuple):
    line: int
    """Where the row starts in its file, from 1."""
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].lstrip().startswith(("#", "```"))

    @property
    def extent(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return max((at + 1 for at, cell in enumerate(self.cells) if cell.strip()), default=0)


@dataclass
class Layout:
    names: list[str]
    """One for each cell of a row. Empty where the file gives none."""
    first_line: int
    fewest_cells: int
    """Rows may lack the empty cells that follow these."""

    def data(self, rows: Iterable[Row]) -> Iterator[list[str]]:
        """Every data row at full width. A row that doesn't fit is an error, never skipped."""
        width = len(self.names)
        for row in rows:
            cells = row.cells
            if row.line < self.first_line:
                continue
            if len(cells) == width:
                yield cells
            elif len(cells) >= self.fewest_cells and row.extent <= width:
                yield (cells + [""] * width)[:width]
            elif not row.is_comment:
                raise InputError(
                    f"line {row.line} has {len(cells)} cell(s) where the table has {width}: "
                    "correct it, or set separator, skip_rows or skip_footer"
                )


def usual_width(rows: list[Row]) -> int:
    """The commonest number of cells, among the later rows if titles might outnumber the data."""
    plain = [row for row in rows if not row.is_comment] or rows
    counts = Counter(len(row.cells) for row in plain[len(plain) // 3 :])
    return max(counts, key=lambda width: (counts[width], width))


def find_layout(rows: list[Row], header: bool | None) -> Layout:
    """`rows` are the first non-empty ones."""
    if not rows:
        raise InputError("the file is empty")
    width = usual_width(rows)
    if width > MOST_COLUMNS:
        raise InputError(f"there are {width:,} columns and the limit is {MOST_COLUMNS:,}: use .npy")
    full = [row for row in rows if len(row.cells) == width]
    typed = _typed_columns(full[len(full) // 2 :][-30:])
    comments = []
    while len(rows) > 1 and rows[0].is_comment and not _is_data(rows[0], typed, width, strict=True):
        comments.append(rows[0])
        rows = rows[1:]
    if header is None:
        heading, start = _find_header(rows, typed, width)
    else:
        heading, start = (rows[0], 1) if header else (None, 0)
    rows = rows[start:]
    if heading is None:
        names = _commented_names(comments, width) if header is None else []
    else:
        names = heading.cells[: heading.extent]
        if rows and width > 1 and re.fullmatch(r"[-=\s]+", "".join(rows[0].cells)):
            rows = rows[1:]  # a rule under the names
        if not rows:
            raise InputError("there are column names but no data rows")
    used = max((row.extent for row in rows if len(row.cells) == width), default=0)
    if heading is not None and len(names) < used:
        names = _complete_names(names, rows, used, padded=len(heading.cells) >= used)
    padding = [""] * (width - len(names))
    return Layout(names + padding, rows[0].line, max(used, len(names)))


def _typed_columns(rows: list[Row]) -> list[int]:
    columns = zip(*(row.cells for row in rows), strict=True)
    return [
        at
        for at, cells in enumerate(columns)
        if sum(map(is_value, cells)) >= max(1, sum(map(is_word, cells)))
    ]


def _is_data(row: Row, typed: list[int], width: int, strict: bool = False) -> bool:
    if not typed:
        # With nothing but text to go by, "#ff0000" is data and "# a note" is not.
        return strict and len(row.cells) == width and bool(re.match(r"#\w", row.cells[0]))
    if strict and len(row.cells) != width:
        return False
    cells = [row.cells[at] for at in typed if at < len(row.cells)]
    return any(map(is_value, cells)) and not any(map(is_word, cells))


def _find_header(rows: list[Row], typed: list[int], width: int) -> tuple[Row | None, int]:
    """The fullest row above the data, if there is one, and the position of the row after it."""
    sized = [at for at, row in enumerate(rows) if len(row.cells) >= width]
    start = next((at for at in sized if _is_data(rows[at], typed, width)), len(rows))
    if start < len(rows) and _has_numbers_for_names(rows[start:], typed):
        return rows[start], start + 1
    if start == 0:
        return None, 0
    above = rows[: min(start, 50)]
    # The name of an index column is often blank, and that must not favour a row of data.
    filled = [sum(bool(c.strip()) for c in row.cells[1:width]) for row in above]
    position = filled.index(max(filled))
    if not typed:
        position = next(at for at, count in enumerate(filled) if 2 * count > max(filled) - 1)
    is_set_apart = start < len(rows) and rows[start].line > rows[start - 1].line + 1
    if typed and width > 2 and max(filled) == 0 and is_set_apart:
        return None, start  # only titles
    names = [cell for at, cell in enumerate(rows[position].cells) if at in typed]
    numbers = [cell for cell in names if is_value(cell)]
    if 2 * len(numbers) >= len(names) > 0 and not _count_up(numbers):
        raise InputError(f"line {rows[position].line} could be names or data: {_TOP_FIX}")
    for row in above[:position]:
        if row.extent > 1 and not any(map(is_word, row.cells)):
            raise InputError(f"line {row.line} holds data above the column names: {_TOP_FIX}")
    return rows[position], position + 1


def _count_up(cells: list[str]) -> bool:
    """Whether cells are evenly spaced whole numbers, as years or wavelengths in a header are."""
    if len(cells) < 2 or not all(re.fullmatch(r"\d{1,9}", cell.strip()) for cell in cells):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(cells)}
    return len(steps) == 1 and steps.pop() > 0


def _has_numbers_for_names(rows: list[Row], typed: list[int]) -> bool:
    first, *rest = ([c for at, c in enumerate(row.cells) if at in typed] for row in rows)
    first = first[1:] if first and not first[0].strip() else first
    if not rest or not _count_up(first) or (len(first) > 2 and any(map(_count_up, rest))):
        return False
    has_fractions = all(any("." in cell for cell in cells) for cells in rest)
    if first[:2] == ["0", "1"] and has_fractions:  # as pandas names the columns of an array
        return True
    are_years = 1800 < int(first[0]) < 2200 and int(first[1]) == int(first[0]) + 1
    if len(first) > 3 or are_years:
        raise InputError(f"line {rows[0].line} could be names or data: {_TOP_FIX}")
    return False


def _commented_names(comments: list[Row], width: int) -> list[str]:
    """NumPy's savetxt writes the names as a comment."""
    cells = comments[-1].cells if comments else [""]
    names = [name for name in (cells[0].lstrip("# `"), *cells[1:]) if name.strip()]
    return names if len(names) == width else []


def _complete_names(names: list[str], rows: list[Row], used: int, padded: bool) -> list[str]:
    """Names for a header that is shorter than the rows."""
    if padded and 2 * len(names) > used:
        return names
    labels = [row.cells[0] for row in rows]
    are_row_names = len(set(labels)) == len(labels) > 2 and (
        all(map(is_word, labels)) or (labels[0] == "1" and _count_up(labels))
    )
    if len(names) == used - 1 and are_row_names:  # as R's write.table leaves them
        return ["rownames", *names]
    raise InputError(
        f"line {rows[0].line} has {used} cells under {len(names)} column name(s): set skip_rows "
        "if that is a title, or separator (and decimal) if the cells are split wrongly"
    )
