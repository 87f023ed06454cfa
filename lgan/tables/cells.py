"""Turning a column of text into numbers, dates, durations, booleans or tidy labels."""

import re
import unicodedata
from collections.abc import Set
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lgan.tables import patterns
from lgan.tables.dates import parse_dates, parse_periods
from lgan.tables.durations import parse_durations
from lgan.tables.options import Ambiguity, ReadOptions

_EXACT = 2**53  # float64 holds every integer up to here
_MOST_CODES, _DIGITS_PAST_INT64 = 300, 20


def unescaped(text: str) -> str:
    """Text without the apostrophe that kept it from being a spreadsheet formula."""
    escaped = text.startswith("'") and re.match(patterns.FORMULA, text[1:])
    return unicodedata.normalize("NFC", text[1:] if escaped else text)


class TextColumn:
    """The cells of one column. Each distinct text is parsed once.

    A word among numbers or dates is kept as it is, in a column of objects: whether it is a
    mistake depends on how the column will be used.
    """

    def __init__(self, name: str, cells: pa.ChunkedArray) -> None:
        self.name = name
        encoded = pc.utf8_trim(cells, " \t\r\n\0\xa0").combine_chunks().dictionary_encode()
        self.text, self.codes = encoded.dictionary, encoded.indices.to_numpy()
        self._counts = np.bincount(self.codes, minlength=len(self.text))
        self._folded = self.text
        if not pc.all(pc.string_is_ascii(self.text)).as_py():
            self._folded = pa.array(map(patterns.folded, self.text.to_pylist()), pa.string())
        self._present = ~self._among(patterns.MISSING_AMONG_VALUES)

    @cached_property
    def _numbers(self) -> dict[str, np.ndarray]:
        return {mark: self._matches(patterns.number(mark)) for mark in ".,"}

    @cached_property
    def is_numeric(self) -> bool:
        """Amounts such as -$5 count, so that they are an error and not left out as free text."""
        return self._are_numbers or self._are_amounts()

    @cached_property
    def _are_numbers(self) -> bool:
        return self._is_mostly(self._numbers["."] | self._numbers[","]) and not self._are_codes()

    def _are_amounts(self) -> bool:
        amounts = self._matches(patterns.AMOUNT)
        # A few prices that repeat, as tariffs do, are a category.
        are_many = amounts.sum() > min(10, max(4, len(self.codes) / 2))
        return are_many and self._is_mostly(amounts | self._numbers["."] | self._numbers[","])

    def _are_codes(self) -> bool:
        """Whether digits are labels, which would lose something as numbers."""
        lengths = pc.utf8_length(self.text).to_numpy()[self._present]
        if lengths.min() == lengths.max() and self._matches(r"0\d\d+").any():  # postcodes
            return True
        if lengths.max() >= _DIGITS_PAST_INT64 and self._all_match(r"\d+"):
            return True
        if len(lengths) > _MOST_CODES:
            return False
        are_grades = self._matches(r"\d\+").any() and self._all_match(r"\d[+-]?")
        if are_grades or self._all_match(r"\(\d\d?\)|\d\d?-"):  # items or bands, not negatives
            return True
        if 2 * len(lengths) > len(self.codes) or not self._all_match(r"-?\d{1,99}"):
            return False
        return any(abs(int(c)) > _EXACT for c in self._folded.filter(self._present).to_pylist())

    def _are_versions(self) -> bool:
        """Whether 3.1 and 3.10 both occur, with nothing like 3.05 to show that they are equal."""
        if len(self.text) > _MOST_CODES or not self._all_match(patterns.VERSION):
            return False
        cells = set(self._folded.to_pylist())
        return any(cell + "0" in cells for cell in cells)

    @cached_property
    def own_decimal(self) -> str | None:
        """The decimal mark, if this column's cells settle it."""
        lead = self._counts[self._numbers["."]].sum() - self._counts[self._numbers[","]].sum()
        return None if lead == 0 or not self._are_numbers else "." if lead > 0 else ","

    def parse(self, marks: Set[str], options: ReadOptions) -> pd.Series:
        """`marks` are the decimal marks that the rest of the file uses, or might use."""
        # Versions stay text, which is read as numbers later unless their kind is category.
        if self._are_numbers and not self._are_versions():
            return self.numbers(options.decimal or self.decimal_among(marks))
        if self.is_dates:
            return self.dates(options)
        if self.is_durations:
            return self.durations(strict=True)
        if self._all_match("(?i:true|false)"):
            truth = pd.Series(self._matches("(?i:true)"))
            return self._spread(truth if self._present.all() else self._nullable(truth))
        return self._labels()

    def _labels(self) -> pd.Series:
        labels = self.text.to_pandas()
        if self._folded is not self.text or labels.str.startswith("'").any():
            labels = labels.str.replace("[\xa0\u202f]", " ", regex=True).map(unescaped)
        missing = self._among(patterns.MISSING)
        if self._present.sum() > 1 and self._all_match("[A-Z]{2}"):
            missing &= ~self._among(("NA",))  # Namibia, or North America
        return self._spread(labels.mask(missing))

    def decimal_among(self, marks: Set[str]) -> str:
        if self.own_decimal or len(marks) == 1:
            return self.own_decimal or next(iter(marks))
        # With no other evidence, 1.234 is a fraction, unless it stands beside the likes of 822.
        # 1,234 could be either.
        points_too = marks or self._matches(r"[+-]?[1-9]\d\d?").any()
        doubtful = self._numbers["."] & self._matches(".*[.,].*" if points_too else ".*,.*")
        if doubtful.any():
            cell = self._describe(int(doubtful.argmax()))
            raise Ambiguity(f"{cell} could be a fraction or thousands", "set decimal to '.' or ','")
        return "."

    def numbers(self, mark: str) -> pd.Series:
        valid = self._numbers[mark]
        digits = self._folded.filter(valid)
        digits = pc.replace_substring_regex(digits, rf"^\+|{patterns.group_mark(mark)}", "")
        if pc.any(pc.or_(pc.ends_with(digits, ")"), pc.ends_with(digits, "-"))).as_py():
            digits = pc.replace_substring_regex(digits, r"^\(?(.*)[-)]$", r"-\1")
        values = np.full(len(valid), np.nan)
        values[valid] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
        numbers = whole_as_integers(values)
        if (np.abs(values) >= _EXACT).any():
            kind = pa.uint64() if (values >= 2**63).any() else pa.int64()
            with suppress(pa.ArrowInvalid):  # raised unless all are 64-bit integers
                exact = pd.Series(digits.cast(kind).to_numpy(), np.flatnonzero(valid))
                numbers = exact if valid.all() else exact.convert_dtypes().reindex(numbers.index)
        return self._with_strays(numbers, valid)

    @cached_property
    def _dates(self) -> np.ndarray:
        return self._matches(patterns.DATE)

    @cached_property
    def is_dates(self) -> bool:
        return self._is_mostly(self._dates)

    def dates(self, options: ReadOptions | None) -> pd.Series:
        text = self._folded.to_pandas()
        if self._dates.any():
            moments = parse_dates(text.where(self._dates), options or ReadOptions(), self._describe)
        else:
            moments = parse_periods(text.where(self._matches(patterns.PERIOD)))
        return self._with_strays(moments, moments.notna().to_numpy())

    @cached_property
    def _durations(self) -> np.ndarray:
        return self._matches(f"{patterns.DURATION}|{patterns.DAYS}")

    @cached_property
    def is_durations(self) -> bool:
        # A few terms, such as "7 days" and "30 days", are a category.
        return self._is_mostly(self._durations) and bool(
            self._durations.sum() > 10 or self._matches(patterns.DURATION).any()
        )

    def durations(self, strict: bool = False) -> pd.Series:
        """Unless `strict`, 3:45 is hours and minutes. Beside 1:02:03 it more likely isn't."""
        readable = self._durations if strict else self._present
        spans = parse_durations(self._folded.to_pandas().where(readable))
        return self._with_strays(spans, spans.notna().to_numpy())

    def share(self, pattern: str) -> float:
        """Of the cells that aren't missing, those that match."""
        counts = self._counts * self._present
        return float(counts[self._matches(pattern)].sum() / max(counts.sum(), 1))

    def rows_like(self, pattern: str) -> np.ndarray:
        """Which rows match, or are missing."""
        return (self._matches(pattern) | ~self._present)[self.codes]

    def _describe(self, distinct: int) -> str:
        row = int((self.codes == distinct).argmax())
        return f"data row {row + 1}, column {self.name!r}: {self.text[distinct].as_py()!r}"

    def _is_mostly(self, valid: np.ndarray) -> bool:
        if not valid.any():
            return False
        words = self._present & ~valid
        n_words, n_valid = self._counts[words].sum(), self._counts[valid].sum()
        # Many repeats of a word among many distinct values: a marker such as "<LOD".
        few_words = n_words <= max(2, n_valid / 4) or valid.sum() >= 10 * words.sum()
        return bool(few_words and valid.sum() > words.sum())

    def _with_strays(self, values: pd.Series, valid: np.ndarray) -> pd.Series:
        strays = self._present & ~valid
        if strays.any():
            values = values.astype(object).mask(strays, self.text.to_pandas().astype(object))
        return self._spread(values)

    def _nullable(self, truth: pd.Series) -> pd.Series:
        return truth.astype("boolean").where(self._present)

    def _spread(self, distinct: pd.Series) -> pd.Series:
        return pd.Series(distinct.array.take(self.codes), dtype=distinct.dtype, copy=False)

    def _matches(self, pattern: str) -> np.ndarray:
        found = pc.match_substring_regex(self._folded, f"^(?:{pattern})$")
        return found.to_numpy(zero_copy_only=False)

    def _all_match(self, pattern: str) -> bool:
        return bool(self._present.any() and self._matches(pattern)[self._present].all())

    def _among(self, spellings: tuple[str, ...]) -> np.ndarray:
        return pc.is_in(self.text, pa.array(spellings)).to_numpy(zero_copy_only=False)


def whole_as_integers(values: np.ndarray) -> pd.Series:
    whole = (np.abs(values) <= _EXACT).all() and (values == np.rint(values)).all()
    return pd.Series(values.astype(np.int64) if whole else values, copy=False)
