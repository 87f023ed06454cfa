"""Streaming samples to a file that appears only once it is whole."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lgan.atomic import replacing
from lgan.errors import InputError

SAMPLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".npy", ".xlsx")


def write_samples(path: str | os.PathLike[str], chunks: Iterable[Any]) -> None:
    """Write DataFrames or arrays one after another, holding one in memory at a time.

    The suffix picks the format. If anything fails, an earlier file at `path` stays as it was.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix not in SAMPLE_SUFFIXES:
        raise InputError(f"{path}: the name must end in one of {', '.join(SAMPLE_SUFFIXES)}")
    with replacing(path) as file:
        _write(file, suffix, _at_least_one(chunks))


def _at_least_one(chunks: Iterable[Any]) -> Iterator[Any]:
    remaining = iter(chunks)
    first = next(remaining, None)
    if first is None:
        raise InputError("there are no samples to write")
    return chain([first], remaining)


def _write(file: BinaryIO, suffix: str, chunks: Iterator[Any]) -> None:
    if suffix == ".npy":
        _write_npy(file, map(_as_numeric_array, chunks))
        return
    from lgan.tables import formats

    tables = map(formats.as_arrow, chunks)
    if suffix == ".parquet":
        formats.write_parquet(file, tables)
    elif suffix == ".xlsx":
        from lgan.tables.workbooks import write_workbook

        write_workbook(file, tables)
    else:
        formats.write_delimited(file, tables, "\t" if suffix == ".tsv" else ",")


def _as_numeric_array(chunk: Any) -> np.ndarray:
    if not hasattr(chunk, "columns"):
        return np.asarray(chunk)
    for name, dtype in chunk.dtypes.items():
        if dtype.kind not in "biuf":
            raise InputError(f".npy holds only numbers, and {name!r} isn't: use .csv or .parquet")
        if dtype.kind in "iu" and (chunk[name].astype(float).abs() > 2**53).any():
            raise InputError(f".npy would round the integers of {name!r}: use .csv or .parquet")
    return chunk.to_numpy(dtype=np.float64, na_value=np.nan)


def _write_npy(file: BinaryIO, arrays: Iterator[np.ndarray]) -> None:
    first = next(arrays)

    def write_header(n_rows: int) -> None:
        # NumPy pads the header so that the first dimension can grow in place.
        shape = (n_rows, *first.shape[1:])
        header = {"descr": first.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)

    write_header(0)
    n_rows = 0
    for array in chain([first], arrays):
        if (
            array.shape[1:] != first.shape[1:]
            or array.dtype != first.dtype
            or array.dtype == object
        ):
            raise InputError("the chunks of an .npy file must share one row shape and numeric type")
        file.write(array.tobytes())
        n_rows += len(array)
    file.seek(0)
    write_header(n_rows)
