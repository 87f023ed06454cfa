"""Text that is about to be left out, but stands for numbers, dates or times that weren't read."""

import numpy as np
import pandas as pd

from lgan.encoding.series import as_text, cell_error
from lgan.tables import patterns

_PROBED_ROWS = 2_000
_PLAIN_NUMBER = f"{patterns.number('.')}|{patterns.number(',')}"
# A capital straight after digits makes a code, such as seat 12A, unless it is a multiple.
_UNIT = r"(?: +[^\d\s]{1,8}[23]?|[^\d\sA-Z][^\d\s]{0,7}[23]?|[KMB]|[A-Z][a-z]{1,2}|[KMGT]B)"
_NUMBER = (
    rf"(?:[^\pL\d#]{{1,3}}|[A-Z]{{3}} )?(?:{_PLAIN_NUMBER}){_UNIT}?|{patterns.AMOUNT}"
    r"|(?:\d+ )?\d{1,3}/\d{1,3}|-?\d*\.\d+(?:[Dd][-+]\d+|[A-Z]{1,3})"
)
_DAY, _MONTH, _YEAR = r"(?:[012]?\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"(?:1[6-9]|20)\d\d"
_AND, _WORD = r"[-/.] ?", r"\pL{3,10}\.?"
_DATES = (
    rf"(?:{_DAY}{_AND}{_MONTH}|{_MONTH}{_AND}{_DAY}){_AND}(?:{_YEAR}|\d\d)\.?",
    rf"(?:{_YEAR}|\d\d){_AND}{_MONTH}{_AND}{_DAY}\.?",
    rf"(?:{_WORD},? )?{_DAY}\pL{{0,2}}\.?[- ](?:de )?{_WORD},?[- ](?:de )?{_YEAR}",
    rf"{_DAY}[- ]?{patterns.MONTH}(?:[- ]?\d\d)?|{patterns.MONTH}[- ]'?\d\d?",
    rf"{_YEAR}[- ]?[WHQ]\d\d?|[WHQ]\d\d?[- ]{_YEAR}",
    patterns.DATE,
    patterns.PERIOD,
)
_DATE = rf"(?:{'|'.join(_DATES)})(?:[ T,_:/]+\d.{{0,24}})?"
_DURATION = (
    rf"{patterns.DURATION}|-?\d+:\d\d(?:[.,]\d+)?|(?:\d+ ?[a-z]{{1,7}},? ?){{2,4}}"
    r"|P(?:\d+[WD])?(?:T(?:[\d.]+[HMS])+)?"
)
# Tickets 349909 and PC 17599 are codes alike, and so are the two lengths of a ZIP code.
_CODE = r"\d+|[A-Z][A-Z\d./ ]*\d{3}|\d{5}-\d{4}"
_FORMS = (
    ("numbers", _NUMBER, _PLAIN_NUMBER, "write it as 1234.5 or empty it"),
    ("dates", _DATE, patterns.DATE, "write it as 2024-12-31 or empty it"),
    (
        "times",
        _DURATION,
        patterns.DURATION,
        "write it as 13:45:00, pass the kind 'duration' to read 3:45 and 3h 45m as hours and "
        "minutes",
    ),
)


def refuse_lookalikes(present: pd.Series, other_kinds: str) -> None:
    """Name the first unread cell, if most of the column is meant as values."""
    probed = as_text(present.iloc[:: len(present) // _PROBED_ROWS + 1])
    if probed.share(_CODE) > 0.9 and probed.share(_DATE) <= 0.5:
        return
    for what, loose, plain, fix in _FORMS:
        if probed.share(loose) > 0.5:
            text = as_text(present)
            unread = ~text.rows_like(plain)
            cause = f"can't be read, in a column of {what}: {fix}, or set the column's kind to "
            raise cell_error(present, unread | ~np.any(unread), cause + other_kinds)
