"""Columns that name a person or a thing: how they are known, and the values that replace theirs."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from lgan.encoding.names import listing, spelling

if TYPE_CHECKING:
    import pandas as pd

IDENTIFIER, MADE_UP = "it is an identifier", "(made up)"
_PERSON_ALONE = re.compile("patient|person|subj(ect)?|participant|customer|client|user|employee")
_PERSON = (
    f"{_PERSON_ALONE.pattern}|usubj|respondent|member|student|account|hospital|household|card"
    "|policy|licen[cs]e|passport|nhs|first|last|full|given|family"
)
_PERSONAL_NAME = re.compile(
    rf"({_PERSON})[ .-]?(id|no|nr|num|number|code|key|name)|(sur)?name|[pr]id"
    r"|(.*[ .-])?(e-?mail( address)?|(tele)?phone( number)?|ssn|mrn|iban|ip address)"
)
_ANY_NAME = re.compile(r"(.*[ .-])?(id|uuid|guid)")
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
_PERSONAL_VALUE = re.compile(
    rf"{_EMAIL.pattern}|[0-9a-fA-F-]{{32,36}}|\d{{3}}-\d\d-\d{{4}}|\+\d[\d ()-]{{7,}}"
    r"|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}"
)
# With fewer values, even a column named "patient" or "store_id" is more likely a category.
_FEWEST_PEOPLE, _FEWEST_THINGS, _MOST_ROWS_A_THING = 10, 20, 100
_PROBED = 200


def plain_name(name: Any) -> str:
    return spelling(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)))


def is_personal(name: Any) -> bool:
    name = plain_name(name)
    return bool(_PERSONAL_NAME.fullmatch(name) or _PERSON_ALONE.fullmatch(name))


def is_identifier(series: "pd.Series") -> bool:
    """By its name or the form of its values. They may repeat."""
    present, name = series.dropna(), plain_name(series.name)
    if not len(present) or present.dtype.kind in "bcMm":
        return False
    some = present.iloc[:: len(present) // _PROBED + 1]
    if present.dtype.kind in "iuf":
        if (some.astype(float) % 1).any():
            return False
    elif np.mean([bool(_PERSONAL_VALUE.fullmatch(str(value))) for value in some]) > 0.5:
        return True
    if not (is_personal(name) or _ANY_NAME.fullmatch(name)):
        return False
    count = present.astype(str).nunique() if present.dtype.kind == "O" else present.nunique()
    fewest = max(_FEWEST_THINGS, len(present) / _MOST_ROWS_A_THING)
    fewest = _FEWEST_THINGS if _PERSON_ALONE.fullmatch(name) else fewest
    return count >= min(len(present), _FEWEST_PEOPLE if _PERSONAL_NAME.fullmatch(name) else fewest)


def group_codes(series: "pd.Series") -> np.ndarray:
    """Numbers the values from 0. Each missing one is a group of its own."""
    codes = series.factorize()[0]
    return np.where(codes < 0, codes.max() + (codes < 0).cumsum(), codes)


def repeated_identifier(columns: "list[pd.Series]") -> "pd.Series | None":
    """The one with the fewest groups. People come before things, which may cut across them."""
    repeated = [column for column in columns if column.dropna().duplicated().any()]
    people = [column for column in repeated if is_personal(column.name)]
    return min(people or repeated, key=lambda column: group_codes(column).max(), default=None)


def form_of(series: "pd.Series") -> str:
    """What its made-up values look like: "number", "email" or "text"."""
    if series.dtype.kind in "iuf":
        return "number"
    return "email" if _EMAIL.fullmatch(str(series.dropna().iloc[0])) else "text"


def made_up(form: str, serials: np.ndarray) -> Any:
    if form == "number":
        return serials
    import pandas as pd

    return "made-up-" + pd.Series(serials).astype(str) + "@example.com" * (form == "email")


def recurring_in_words(names: list[str]) -> str:
    return (
        f"The rows look grouped: the same values of {listing(names)} recur together. Held-out rows "
        "are then not new, so scores and intervals may be too hopeful for new groups, and samples "
        "may give real combinations back. If they are people or runs, fit again with groups."
    )
