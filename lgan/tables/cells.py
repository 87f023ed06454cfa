"""Turning a column of text into numbers, dates, booleans or tidy labels."""

import re
import unicodedata
from collections.abc import Set
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lgan.errors import InputError
from lgan.tables import patterns
from lgan.tables.dates import parse_dates
from lgan.tables.options import ReadOptions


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
        lengths = pc.utf8_length(self.text).to_numpy()[self._present]
        # Fixed-width digits with leading zeros, such as postcodes, are labels.
        are_codes = self._matches(r"0\d\d+").any() and lengths.min() == lengths.max()
        return not are_codes and self._is_mostly(self._numbers["."] | self._numbers[","])

    @cached_property
    def own_decimal(self) -> str | None:
        """The decimal mark, if this column's cells settle it."""
        lead = self._counts[self._numbers["."]].sum() - self._counts[self._numbers[","]].sum()
        return None if lead == 0 or not self.is_numeric else "." if lead > 0 else ","

    def parse(self, marks: Set[str], options: ReadOptions) -> pd.Series:
        """`marks` are the decimal marks that the rest of the file uses, or might use."""
        if self.is_numeric:
            return self.numbers(options.decimal or self.decimal_among(marks))
        if self.is_dates:
            return self.dates(options)
        if self._present.any() and self._matches("(?i:true|false)")[self._present].all():
            truth = pd.Series(self._matches("(?i:true)"))
            return self._spread(truth if self._present.all() else self._nullable(truth))
        labels = pd.Series([unescaped(text) for text in self.text.to_pylist()])
        return self._spread(labels.mask(self._among(patterns.MISSING)))

    def decimal_among(self, marks: Set[str]) -> str:
        if self.own_decimal or len(marks) == 1:
            return self.own_decimal or next(iter(marks))
        # With no other evidence, 1.234 is a fraction. 1,234 could be either.
        doubtful = self._numbers["."] & self._matches(".*[.,].*" if marks else ".*,.*")
        if doubtful.any():
            cell = self._describe(int(doubtful.argmax()))
            raise InputError(f"{cell} could be a fraction or thousands: set decimal to '.' or ','")
        return "."

    def numbers(self, mark: str) -> pd.Series:
        valid = self._numbers[mark]
        digits = self._folded.filter(valid)
        digits = pc.replace_substring_regex(digits, rf"^\+|{patterns.group_mark(mark)}", "")
        values = np.full(len(valid), np.nan)
        values[valid] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
        return self._with_strays(whole_as_integers(values), valid)

    @cached_property
    def is_dates(self) -> bool:
        return self._is_mostly(self._matches(patterns.DATE))

    def dates(self, options: ReadOptions | None) -> pd.Series:
        text = self._folded.to_pandas().where(self._matches(patterns.DATE))
        moments = parse_dates(text, options or ReadOptions(), self._describe)
        return self._with_strays(moments, moments.notna().to_numpy())

    def _describe(self, distinct: int) -> str:
        row = int((self.codes == distinct).argmax())
        return f"data row {row + 1}, column {self.name!r}: {self.text[distinct].as_py()!r}"

    def _is_mostly(self, valid: np.ndarray) -> bool:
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

    def _among(self, spellings: tuple[str, ...]) -> np.ndarray:
        return pc.is_in(self.text, pa.array(spellings)).to_numpy(zero_copy_only=False)


def whole_as_integers(values: np.ndarray) -> pd.Series:
    whole = (np.abs(values) <= 2**53).all() and (values == np.rint(values)).all()
    return pd.Series(values.astype(np.int64) if whole else values, copy=False)
