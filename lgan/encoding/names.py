"""Matching what a user typed to a column or a category."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from lgan.errors import InputError

Setting = TypeVar("Setting")


def spelling(value: Any) -> str:
    """What is left of a name or label once case, spacing and a closing full stop are ignored."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = unicodedata.normalize("NFKC", str(value)).casefold()
    return re.sub(r"[\s_]+", " ", text).strip().removesuffix(".")


def as_seen(text: str) -> str:
    """The same for labels that differ only where nobody sees it, as in a no-break space."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff\xad]", "", text)).split())


def merge_alike(counts: dict[Any, int]) -> None:
    """Count labels that look the same under one of them: the plain one, or the commonest."""
    usual: dict[str, str] = {}
    labels = (label for label in counts if isinstance(label, str))
    for label in sorted(labels, key=lambda label: (label != as_seen(label), -counts[label])):
        if (first := usual.setdefault(as_seen(label), label)) != label:
            counts[first] += counts.pop(label)


def listing(values: Iterable[Any], most: int = 8) -> str:
    """The first few values, quoted, for a one-line message."""
    shown = [repr(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def suggestion(value: Any, known: Iterable[Any]) -> str:
    """The known values nearest to a mistyped one, or else the first few of them."""
    known = list(known)
    by_spelling = {spelling(candidate): candidate for candidate in known}
    typed = spelling(value)
    nearest = difflib.get_close_matches(typed, by_spelling, n=3)
    nearest += [other for other in by_spelling if typed in other and other not in nearest]
    if nearest:
        return f"did you mean {listing((by_spelling[match] for match in nearest), 3)}?"
    return f"there are {listing(known)}"


class Lookup:
    """Finds a value's position among known ones: exactly, or by a spelling that only one has."""

    def __init__(self, known: Iterable[Any]) -> None:
        self._exact: dict[str, int] = {}
        self._loose: dict[str, int] = {}
        for position, value in enumerate(known):
            self._exact[str(value)] = position
            self._exact.setdefault(as_seen(str(value)), position)
            self._loose[spelling(value)] = -1 if spelling(value) in self._loose else position

    def position(self, value: Any) -> int:
        """The position, or -1."""
        for text in (str(value), as_seen(str(value))):
            if text in self._exact:
                return self._exact[text]
        return self._loose.get(spelling(value), -1)


def find_column(name: Any, columns: Iterable[Any]) -> Any:
    """The one of `columns` that `name` means, whatever its case and spacing."""
    columns = list(columns)
    position = Lookup(columns).position(name)
    if position < 0:
        raise InputError(f"no column is named {name!r}: {suggestion(name, columns)}")
    return columns[position]


def by_column(settings: Mapping[Any, Setting] | None, columns: list[Any]) -> dict[Any, Setting]:
    """Per-column settings, keyed by the columns' own names."""
    return {find_column(name, columns): value for name, value in (settings or {}).items()}
