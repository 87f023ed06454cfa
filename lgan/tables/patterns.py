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


def _unsigned(mark: str, decimals: str = "*") -> str:
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    return rf"(?:[1-9]\d{{0,2}}(?:{group_mark(mark)}\d{{3}})+{lakhs}|\d+)(?:[{mark}]\d{decimals})?"


def number(mark: str) -> str:
    """Also with thousands separators, and negative as accounts have it: (1.50) or 1.50-."""
    digits = _unsigned(mark)
    # The dash of the price 5.- stands for no cents, so a minus must follow a digit.
    return rf"(?:{plain_number(mark)}|[+-]?{digits}|\({digits}\)|{_unsigned(mark, '+')}-)"


VERSION = r"\d{1,4}\.(?:0|[1-9]\d?)"
_UNIT = "(?:[A-Z]{0,2}[$\xa2-\xa5\u0e3f\u20a0-\u20bf]|%|USD|EUR|GBP|CHF|JPY|CNY|INR|Rs\\.?|kr\\.?)"
_FIGURE = r"[-+(]?\d[\d.,' ]*[-)]?"
AMOUNT = rf"[-+(]?{_UNIT} *{_FIGURE}|{_FIGURE} *{_UNIT}[-)]?"


ZONE = r"(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)"
_TIME = rf"(?:(?:T|,? +| at )\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[AaPp][Mm]|{ZONE})?)?"
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, len(name))
}
MONTH = rf"(?i:{'|'.join(MONTHS)})\.?"
_WEEKDAY = r"(?:(?i:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?i:day)?,? )?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATES = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?\. \d\d?\. \d{4}",
    r"\d\d?/\d\d?/\d\d",
    # Stricter with dots and dashes, which versions (1.2.10) and bank codes (20-45-77) also have.
    r"\d\d[-.](?:0[1-9]|1[0-2])[-.]\d\d|(?:0[1-9]|1[0-2])-[0-3]\d-\d\d",
    rf"\d\d?[-/ ]{MONTH}[-/ ]\d\d",
    # A month's name and a whole year leave pandas nothing to guess.
    rf"{_WEEKDAY}(?:{_DAY}\.?[-/ ]?{MONTH},?[-/ ]?|{MONTH}[- ]{_DAY},?[- ])\d{{4}}",
    rf"\d{{4}}[-/ ]{MONTH}[-/ ]\d\d?",
    r"\d{8}T\d{6}Z?",
)
DATE = f"(?:{'|'.join(_DATES)}){_TIME}"

_YEAR, _MONTH_NUMBER = r"(?:1[6-9]|20)\d\d", "(?:0[1-9]|1[0-2])"
PERIOD = (
    rf"{_YEAR}(?:[-/]{_MONTH_NUMBER}|[- ]?Q[1-4])"
    rf"|(?:(?:{_MONTH_NUMBER}|[1-9])/|{MONTH}[- ]){_YEAR}"
)

_CLOCK = r"\d+:[0-5]\d:[0-5]\d(?:\.\d+)?"
DAYS = r"-?\d+ days?"
DURATION = rf"(?:{DAYS},? \+?|-)?{_CLOCK}|\d\d?:[0-5]\d(?::[0-5]\d)? ?[AaPp][Mm]"
# These could be minutes and seconds too.
HOURS_AND_MINUTES = r"(?:[01]?\d|2[0-3]):[0-5]\d|24:00"

# A spreadsheet runs text that starts like this as a formula, unless an apostrophe comes first.
FORMULA = r"\s*[=+\-@][\s\S]|[\t\r]"

_VALUE = re.compile(f"{number('.')}|{number(',')}|{DATE}|(?i:true|false)")
_EAST_ASIAN_DATE = re.compile(r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]")


def folded(cell: str) -> str:
    """With full-width digits, no-break spaces, typographic minuses and date signs made plain."""
    if cell.isascii():
        return cell
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    return "-" + cell[1:] if cell[0] == "\u2013" else _EAST_ASIAN_DATE.sub(r"\1-\2-\3", cell)


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a boolean, and so not a column's name."""
    return _VALUE.fullmatch(folded(cell.strip())) is not None


def is_word(cell: str) -> bool:
    return cell.strip() not in MISSING_AMONG_VALUES and not is_value(cell)
