"""Writing a workbook, in which whatever a cell can't hold exactly is text."""

import io
import tempfile
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import xlsxwriter  # type: ignore[import-untyped]
from xlsxwriter.exceptions import FileCreateError  # type: ignore[import-untyped]

from lgan.errors import InputError

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_MOST_DIGITS = 15
# Excel has no dates before 1900, and takes that for a leap year, which other programs don't.
_FIRST_DAY = date(1900, 3, 1).toordinal()
_SETTINGS = {
    "constant_memory": True,
    "remove_timezone": True,
    "nan_inf_to_errors": True,
    "use_zip64": True,
    "default_date_format": "yyyy-mm-dd hh:mm:ss",
}


def write_workbook(file: BinaryIO, tables: Iterator[pa.Table]) -> None:
    # Zipped in memory: after a failed write, the library's open archive would fail again later.
    zipped = io.BytesIO()
    try:
        # The library keeps the rows in files, and leaves those behind if it fails.
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
            xlsxwriter.Workbook(zipped, _SETTINGS | {"tmpdir": scratch}) as book,
        ):
            _fill(_new_sheet(book), tables)
    except (OSError, FileCreateError) as error:
        raise InputError(
            f"the workbook can't be put together in the temporary folder ({error}): "
            "free some space there, set TMPDIR to another folder, or use .csv or .parquet"
        ) from None
    file.write(zipped.getbuffer())


def _new_sheet(book: Any) -> Any:
    sheet, clock = book.add_worksheet("samples"), book.add_format({"num_format": "[h]:mm:ss"})

    # A handler that returns None leaves the cell to the library.
    def text(_: Any, row: int, column: int, value: Any, *__: Any) -> int:
        if len(value := str(value)) > _CELL_CHARACTERS:
            raise InputError(f"a cell holds {_CELL_CHARACTERS:,} characters at most: use .csv")
        return sheet.write_string(row, column, value)  # Never a formula or a link.

    def integer(_: Any, row: int, column: int, value: int, *__: Any) -> int | None:
        return text(_, row, column, value) if abs(value) >= 10**_MOST_DIGITS else None

    def day(_: Any, row: int, column: int, value: date, *__: Any) -> int | None:
        return text(_, row, column, value) if value.toordinal() < _FIRST_DAY else None

    def span(_: Any, row: int, column: int, value: time | timedelta, *__: Any) -> int:
        if isinstance(value, timedelta) and value < timedelta(0):  # Excel would show ####
            return text(_, row, column, value)
        return sheet.write_datetime(row, column, value, clock)

    for handler, types in (
        (text, [str, bytes, list, dict]),
        (integer, [int]),
        (day, [date, datetime, pd.Timestamp]),
        (span, [time, timedelta, pd.Timedelta]),
    ):
        for kind in types:
            sheet.add_write_handler(kind, handler)
    return sheet


def _fill(sheet: Any, tables: Iterator[pa.Table]) -> None:
    n_rows = 0
    for table in tables:
        if n_rows == 0:
            sheet.write_row(0, 0, table.column_names)
        if n_rows + len(table) >= _SHEET_ROWS or table.num_columns > _SHEET_COLUMNS:
            raise InputError(
                f"a sheet holds {_SHEET_ROWS - 1:,} rows of {_SHEET_COLUMNS:,} columns at "
                "most: use .csv or .parquet"
            )
        for cells in zip(*(column.to_pylist() for column in table.columns), strict=True):
            n_rows += 1
            sheet.write_row(n_rows, 0, cells)
