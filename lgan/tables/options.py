"""What a user can state about a file that doesn't speak for itself."""

import io
from dataclasses import dataclass, fields

from lgan.errors import InputError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class Ambiguity(InputError):
    """A doubt that an option settles. Text that was already in a column needs another remedy."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}: {fix}" if fix else cause)
        self.cause = cause


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. Whatever is left unset is worked out from the file.

    Args:
        separator: The character between cells, or "tab", "space", "comma" or "semicolon".
        decimal: The decimal mark, "." or ",".
        header: Whether the first row (after `skip_rows`) holds the column names.
        skip_rows: How many lines to ignore at the top.
        skip_footer: How many non-empty rows to ignore at the bottom.
        encoding: The text encoding, such as "cp1250".
        day_first: Whether 01/02/2024 is the first of February.
        sheet: The name of the sheet to read from a workbook.
        array: The name of the array to read from an .npz file.
        year_first: Whether 21/07/01 is in 2021.
        earliest_year: The first year that two digits can stand for, or 0 if it is unknown.
    """

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    skip_footer: int = 0
    encoding: str | None = None
    day_first: bool | None = None
    sheet: str | None = None
    array: str | None = None
    year_first: bool | None = None
    earliest_year: int = 0

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"separator must be one character or 'tab', got {self.separator!r}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', got {self.decimal!r}")
        if self.skip_rows < 0 or self.skip_footer < 0:
            raise InputError("skip_rows and skip_footer can't be negative")
        if self.earliest_year and not 1000 <= self.earliest_year <= 9900:
            raise InputError(
                f"earliest_year must be a year such as 1930, got {self.earliest_year!r}"
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"encoding {self.encoding!r} is unknown: try 'cp1252'") from None

    @property
    def stated(self) -> list[str]:
        """The names of the options that are set."""
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]

    @property
    def delimiter(self) -> str | None:
        """The separator as a character."""
        return _SEPARATOR_NAMES.get(self.separator or "", self.separator)
