"""Which encoding a text file is in."""

import re
import warnings
from pathlib import Path

import chardet

from lgan.errors import InputError

CODE_PAGE = "cp1252"
# A few accents among numbers fit too many code pages to try them all.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", CODE_PAGE]
_SAMPLE_BYTES = 1 << 20


def detect_encoding(path: Path) -> str:
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    encoding = chardet.detect(
        sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]
    if encoding is None:
        raise InputError(
            "is not text in UTF-8, UTF-16 or Windows-1252: if it is text, set encoding"
        )
    return "utf-8" if encoding == "ascii" else encoding  # accents may come after the sample


def warn_of_guess(path: Path) -> None:
    """Almost any bytes are valid Windows-1252, so only someone who reads the words can tell."""
    with path.open(encoding=CODE_PAGE) as file:
        line = next((line for line in file if not line.isascii()), "")
    if word := re.search(r"\w{0,20}[^\0-\x7f](?:\w|[^\0-\x7f]){0,20}", line):
        warnings.warn(
            f"{path}: read as Windows-1252, which gives {word[0]!r}. If that is garbled, set "
            f"encoding, such as 'cp1250' or 'gbk'; if it is right, {CODE_PAGE!r} ends this warning",
            stacklevel=5,  # the caller of read_table
        )
