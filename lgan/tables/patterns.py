"""How numbers, dates and missing values are spelled. The patterns suit both `re` and Arrow."""

import re
import unicodedata

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "NaT")
# These could be real categories, so they mean "missing" only among numbers or dates.
MISSING_AMONG_VALUES = (*MISSING, "None", "none", "na", "NAN", "?", "-", "--", ".", "\u2013")

_GROUP_MARKS = {".": ", '\u2019", ",": ". '\u2019"}


def plain_number(mark: str) -> str:
    """A number whose decimal mark is `mark`, with no thousands separators."""
    return rf"[+-]?(?:(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity))"


def group_mark(mark: str) -> str:
    return f"[{_GROUP_MARKS[mark]}]"


def _unsigned(mark: str) -> str:
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    return rf"(?:[1-9]\d{{0,2}}(?:{group_mark(mark)}\d{{3}})+{lakhs}|\d+)(?:[{mark}]\d*)?"


def number(mark: str) -> str:
    """Also with thousands separators, and negative as accounts have it: (1.50) or 1.50-."""
    digits = _unsigned(mark)
    return rf"(?:{plain_number(mark)}|[+-]?{digits}|\({digits}\)|{digits}-)"


VERSION = r"\d{1,4}\.(?:0|[1-9]\d?)"
_UNIT = "(?:[A-Z]{0,2}[$\xa2-\xa5\u0e3f\u20a0-\u20bf]|%|USD|EUR|GBP|CHF|JPY|CNY|INR|Rs\\.?|kr\\.?)"
_FIGURE = r"[-+(]?\d[\d.,' ]*[-)]?"
AMOUNT = rf"[-+(]?{_UNIT} *{_FIGURE}|{_FIGURE} *{_UNIT}[-)]?"


_TIME = r"(?:[T ]\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[AaPp][Mm]|Z|UTC|[+-]\d\d:?(?:\d\d)?)?)?"
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, len(name))
}
_MONTH = rf"(?i:{'|'.join(MONTHS)})\.?"
_DATES = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d",
    # Stricter with dots and dashes, which versions (1.2.10) and bank codes (20-45-77) also have.
    r"\d\d[-.](?:0[1-9]|1[0-2])[-.]\d\d|(?:0[1-9]|1[0-2])-[0-3]\d-\d\d",
    rf"\d\d?[- ]{_MONTH}[- ]\d\d(?:\d\d)?",
    rf"{_MONTH} \d\d?,? \d{{4}}",
)
DATE = f"(?:{'|'.join(_DATES)}){_TIME}"

# A spreadsheet runs text that starts like this as a formula, unless an apostrophe comes first.
FORMULA = r"\s*[=+\-@][\s\S]|[\t\r]"

_VALUE = re.compile(f"{number('.')}|{number(',')}|{DATE}|(?i:true|false)")


def folded(cell: str) -> str:
    """With full-width digits, no-break spaces and the typographic minus made plain."""
    return unicodedata.normalize("NFKC", cell).replace("\u2212", "-")


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a boolean, and so not a column's name."""
    return _VALUE.fullmatch(folded(cell.strip())) is not None


def is_word(cell: str) -> bool:
    return cell.strip() not in MISSING_AMONG_VALUES and not is_value(cell)
