"""From rows of cells, out of a text file or a sheet, to a typed DataFrame."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

import pandas as pd
import pyarrow as pa

from lgan.errors import InputError
from lgan.tables.cells import TextColumn, unescaped, whole_as_integers
from lgan.tables.layout import Row
from lgan.tables.options import ReadOptions

_CELLS_PER_BATCH = 200_000
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)


def text_columns(rows: Iterator[list[str]], width: int) -> list[pa.ChunkedArray]:
    """Rows turned into columns a batch at a time, as Python strings take several times the room."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    while batch := list(islice(rows, max(1, _CELLS_PER_BATCH // width))):
        for column, cells in zip(chunks, zip(*batch, strict=True), strict=True):
            column.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks]


def typed_frame(
    names: list[str], columns: list[pa.ChunkedArray], options: ReadOptions, marks: Iterable[str]
) -> pd.DataFrame:
    """Consumes `columns`, of text or floats. `marks` are decimal marks known to be in use."""
    if not len(columns[0]):
        raise InputError("there are no data rows")
    names = [unescaped(name.strip()) for name in names]
    has_header = any(names)
    parsed: list[tuple[str, TextColumn | pd.Series]] = []
    for at, name in enumerate(names):
        cells = columns.pop(0)
        label = name or (f"Unnamed: {at}" if has_header else f"x{len(parsed)}")
        if pa.types.is_floating(cells.type):
            parsed.append((label, whole_as_integers(cells.to_numpy().copy())))
        else:
            text = TextColumn(label, cells)
            if name or len(text.text) > 1 or text.text[0].as_py():
                parsed.append((label, text))
        del cells
        pa.default_memory_pool().release_unused()
    labels = pd.Index([label for label, _ in parsed])
    if labels.has_duplicates:
        raise InputError(
            f"two columns are named {labels[labels.duplicated()][0]!r}: rename one, "
            "or set skip_rows or header if that row isn't the header"
        )
    texts = [column for _, column in parsed if isinstance(column, TextColumn)]
    if not options.skip_footer:
        _refuse_totals(texts)
    used = {*marks, *(column.own_decimal for column in texts if column.own_decimal)}
    if not used and options.delimiter == ";":  # the separator of places with decimal commas
        used = {".", ","}
    series = {
        label: column.parse(used, options) if isinstance(column, TextColumn) else column
        for label, column in parsed
    }
    return pd.DataFrame(series, copy=False)


def _refuse_totals(columns: list[TextColumn]) -> None:
    for column in columns:
        last = column.codes[-1]
        cell = column.text[last].as_py()
        if len(column.codes) > 2 and _TOTAL.fullmatch(cell) and (column.codes == last).sum() == 1:
            raise InputError(
                f"the last row ({cell!r} in column {column.name!r}) looks like a summary, "
                "not data: remove it, or set skip_footer to 1"
            )


def without_footer(rows: Iterable[Row], count: int) -> Iterator[Row]:
    held: deque[Row] = deque()
    for row in rows:
        held.append(row)
        if len(held) > count:
            yield held.popleft()
