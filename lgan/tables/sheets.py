"""Spreadsheet workbooks."""

import re
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from lgan.errors import InputError
from lgan.tables.frames import text_columns, typed_frame, without_footer
from lgan.tables.layout import SAMPLE_ROWS, Row, find_layout
from lgan.tables.options import ReadOptions


def read_workbook(path: Path, options: ReadOptions) -> pd.DataFrame:
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = [name for name in book.sheet_names if name == options.sheet] or book.sheet_names
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
            grid = _choose_sheet(sheets, options.sheet).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"is not a readable workbook ({error})") from None
    mark = options.decimal or "."
    numbered = (Row(at + 1, [_as_text(c, mark) for c in cells]) for at, cells in enumerate(grid))
    filled = (row for row in numbered if row.line > options.skip_rows and row.extent)
    rows = list(without_footer(filled, options.skip_footer))
    layout = find_layout(rows[:SAMPLE_ROWS], options.header)
    return typed_frame(
        layout.names, text_columns(layout.data(rows), len(layout.names)), options, ""
    )


def _choose_sheet(sheets: list[CalamineSheet], wanted: str | None) -> CalamineSheet:
    filled = [sheet for sheet in sheets if sheet.end is not None]
    if not filled:
        raise InputError("the sheet is empty")
    # Sheets of notes hold no column of numbers.
    tables = filled if len(filled) == 1 else list(filter(_has_numbers, filled))
    if len(tables) == 1 and wanted in (None, tables[0].name):
        return tables[0]
    cause = "has several sheets" if wanted is None else f"has no sheet {wanted!r}"
    raise InputError(f"{cause}: set sheet to one of {', '.join(repr(s.name) for s in filled)}")


def _has_numbers(sheet: CalamineSheet) -> bool:
    rows = sheet.to_python(nrows=SAMPLE_ROWS)
    return sum(any(isinstance(cell, int | float) for cell in row) for row in rows) > 1


def _as_text(cell: Any, mark: str) -> str:
    """Cells go through the same typing as a text file's, as sheets hold numbers as text too."""
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    # A fourth decimal keeps 1.234 from passing for thousands.
    return (text + "0" if re.fullmatch(r"-?\d+\.\d{3}", text) else text).replace(".", mark)
