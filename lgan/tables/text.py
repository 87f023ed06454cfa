"""CSV, TSV and whitespace-separated files."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lgan.errors import InputError
from lgan.tables import patterns
from lgan.tables.decoding import CODE_PAGE, detect_encoding, warn_of_guess
from lgan.tables.frames import text_columns, typed_frame, without_footer
from lgan.tables.layout import SAMPLE_ROWS, Layout, Row, find_layout, usual_width
from lgan.tables.options import ReadOptions

_SEPARATORS = "\t;|, "
_NO_SEPARATOR = "\x1f"
_LARGE_FILE_BYTES = 1 << 20
_FEW_VALUES = 50


def read_text(path: Path, options: ReadOptions) -> pd.DataFrame:
    encoding = options.encoding or detect_encoding(path)
    try:
        frame = _read(path, encoding, options)
    except UnicodeError as error:
        raise InputError(f"can't be read as {encoding} ({error}): set encoding") from None
    if not options.encoding and encoding == CODE_PAGE:
        warn_of_guess(path)
    return frame


def _read(path: Path, encoding: str, options: ReadOptions) -> pd.DataFrame:
    with path.open(encoding=encoding) as file:
        head = list(islice(file, options.skip_rows + 3 * SAMPLE_ROWS))
    if head and (declared := re.fullmatch(r'\ufeff?"?sep=(.)"?\s*', head[0])):
        separator = options.separator or declared[1]
        options = replace(options, separator=separator, skip_rows=max(options.skip_rows, 1))
    options = replace(options, separator=options.delimiter or _detect_separator(head, options))

    def rows() -> Iterator[Row]:
        with path.open(encoding=encoding) as file:
            yield from without_footer(_split(file, options), options.skip_footer)

    sample = list(islice(rows(), SAMPLE_ROWS))
    layout = find_layout(sample, options.header)
    is_large = path.stat().st_size > _LARGE_FILE_BYTES
    columns, marks = (
        _read_regular(path, encoding, options, layout, sample) if is_large else ([], "")
    )
    columns = columns or text_columns(layout.data(rows()), len(layout.names))
    return typed_frame(layout.names, columns, options, marks)


def _split(lines: Iterable[str], options: ReadOptions) -> Iterator[Row]:
    """The rows that hold anything."""
    separator = options.delimiter or _NO_SEPARATOR
    lines = (line.removeprefix("\ufeff") for line in islice(lines, options.skip_rows, None))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    # A quote in a comment opens no cell.
    lines = (line.replace('"', "") if line.startswith("# ") else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = options.skip_rows + 1
    try:
        for cells in reader:
            end = options.skip_rows + reader.line_num
            if end > start and _swallowed_rows(cells, separator):
                raise csv.Error("a quote is never closed")
            if any(map(str.strip, cells)):
                yield Row(start, cells)
            start = end + 1
    except csv.Error as error:
        raise InputError(f"line {start}: {error}; check its quotes") from None


def _swallowed_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell of several lines is really the rows that follow a stray quote."""
    for cell in cells:
        inner_lines = cell.split("\n")[1:-1]
        least = max(1, len(cells) - 1)
        if (
            inner_lines
            and separator != " "
            and all(s.count(separator) >= least for s in inner_lines)
        ):
            return True
    return False


def _detect_separator(head: list[str], options: ReadOptions) -> str:
    """The one that splits most rows alike, and then the one that leaves most cells readable."""
    scores = {_NO_SEPARATOR: (0.0, 0.0)}
    for separator in _SEPARATORS:
        try:
            rows = list(islice(_split(head, replace(options, separator=separator)), SAMPLE_ROWS))
        except InputError:
            rows = [Row(0, line.split(separator)) for line in head]  # reported when it is read
        rows = [row for row in rows if not row.is_comment] or rows
        if not rows or (width := usual_width(rows)) == 1:
            continue
        alike = [row for row in rows if len(row.cells) == width]
        cells = [cell for row in alike[-10:] for cell in row.cells]
        readable = sum(map(patterns.is_value, cells)) / len(cells)
        # Spaces also occur inside the names, labels and dates of a single column.
        last = " ".join(rows[-1].cells)
        is_time = re.fullmatch(f"{patterns.DATE}|{patterns.DURATION}|{patterns.DAYS}", last)
        one_value = is_time or (patterns.is_value(last) and len(rows[0].cells) != width)
        if separator == " " and (not readable or one_value or len(rows[-1].cells) == 1):
            continue
        scores[separator] = (len(alike) / len(rows), readable)
    return max(scores, key=scores.__getitem__)


def _read_regular(
    path: Path, encoding: str, options: ReadOptions, layout: Layout, sample: list[Row]
) -> tuple[list[pa.ChunkedArray], str]:
    """Columns and their decimal mark by Arrow's reader: several times faster, in less memory.

    It gives nothing for a file with any irregularity, which is then read row by row.
    """
    cells = list(zip(*layout.data(sample), strict=True))
    fractional = {
        mark: [at for at, column in enumerate(cells) if _are_plain_fractions(column, mark)]
        for mark in options.decimal or ".,"
    }
    mark = max(fractional, key=lambda mark: len(fractional[mark]))
    types = {
        str(at): pa.float64() if at in fractional[mark] else pa.string() for at in range(len(cells))
    }
    if options.skip_footer or not (options.delimiter or "").isascii():
        return [], ""
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(
                skip_rows=layout.first_line - 1, column_names=list(types), encoding=encoding
            ),
            pyarrow.csv.ParseOptions(delimiter=options.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=types, null_values=patterns.MISSING_AMONG_VALUES, decimal_point=mark
            ),
        )
    except pa.ArrowInvalid:
        return [], ""
    blanks = [
        pc.equal(pc.utf8_trim_whitespace(column), "")
        if column.type == pa.string()
        else column.is_null()
        for column in table.columns
    ]
    if pc.any(reduce(pc.and_, blanks)).as_py():  # an empty row, or one of missing values?
        return [], ""
    return table.columns, mark if fractional[mark] else ""


def _are_plain_fractions(cells: tuple[str, ...], mark: str) -> bool:
    present = [cell.strip() for cell in cells if cell not in patterns.MISSING_AMONG_VALUES]
    if len(set(present)) <= _FEW_VALUES and all(re.fullmatch(patterns.VERSION, c) for c in present):
        return False  # as floats, 3.1 and 3.10 would merge
    plain, other = patterns.plain_number(mark), patterns.number("," if mark == "." else ".")
    return all(re.fullmatch(plain, cell) for cell in present) and not all(
        re.fullmatch(other, cell) for cell in present
    )
