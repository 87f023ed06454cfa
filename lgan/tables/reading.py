"""Opening a file of any supported type."""

import os
import zipfile
import zlib
from collections.abc import Set
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lgan.errors import InputError
from lgan.tables.options import ReadOptions

if TYPE_CHECKING:
    import pandas as pd

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_UNSUPPORTED = (".pkl", ".pickle", ".pt", ".ckpt", ".json", ".jsonl", ".h5", ".mat", ".gz", ".zip")
_FOR_CELLS = {"decimal", "day_first", "year_first", "earliest_year"}
_FOR_GRIDS = {"header", "skip_rows", "skip_footer", *_FOR_CELLS}


def read_table(
    path: str | os.PathLike[str], options: ReadOptions | None = None, **settings: Any
) -> "pd.DataFrame | np.ndarray":
    """Read a text table, a workbook, Parquet, .npy or .npz. `settings` are `ReadOptions` fields.

    An .npy file, or one array of an .npz file, gives an array. Nothing is ever unpickled.
    """
    path = Path(path).expanduser()
    options = replace(options or ReadOptions(), **settings)
    try:
        if not path.is_file():
            raise InputError("is a folder, not a file" if path.is_dir() else "no such file")
        return _read(path, options)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: can't be read ({error.strerror or error})") from None


def _read(path: Path, options: ReadOptions) -> "pd.DataFrame | np.ndarray":
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        _refuse_unused(options, f"an {suffix} file", {"array"} if suffix == ".npz" else set())
        return _read_numpy(path, options.array)
    if suffix in (".parquet", ".pq"):
        _refuse_unused(options, "a Parquet file", set())
        return _read_parquet(path)
    if suffix in _UNSUPPORTED:
        raise InputError(f"{suffix} files aren't read: save it as .csv, .parquet, .xlsx or .npy")
    if suffix in _WORKBOOKS:
        from lgan.tables.sheets import read_workbook

        _refuse_unused(options, "a workbook", {"sheet", *_FOR_GRIDS})
        return read_workbook(path, options)
    from lgan.tables.text import read_text

    _refuse_unused(options, "a text file", {"separator", "encoding", *_FOR_GRIDS})
    return read_text(path, options)


def _refuse_unused(options: ReadOptions, file: str, used: Set[str]) -> None:
    for name in options.stated:
        if name not in used:
            raise InputError(f"{name} has no meaning for {file}: leave it out")


def _read_parquet(path: Path) -> "pd.DataFrame":
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            table = file.read()
        # pandas turns integers with gaps into floats, which would round long codes.
        nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
        exact = {
            name: column.to_pandas(types_mapper=nullable.get).array
            for name, column in zip(table.column_names, table.columns, strict=True)
            if column.type in nullable and column.null_count and _has_long_integers(column)
        }
        frame = table.to_pandas(split_blocks=True, self_destruct=True)
    except pa.ArrowException as error:
        raise InputError(f"is not a readable Parquet file ({error})") from None
    pa.default_memory_pool().release_unused()
    # A named index, such as a date, is a column like any other.
    frame = frame.reset_index(drop=not all(frame.index.names), allow_duplicates=True)
    for name in exact.keys() & set(frame.columns):
        frame[name] = exact[name]
    return frame


def _has_long_integers(column: Any) -> bool:
    import pyarrow.compute as pc

    return any(abs(end or 0) > 2**53 for end in pc.min_max(column).as_py().values())


def _read_numpy(path: Path, name: str | None) -> "pd.DataFrame | np.ndarray":
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if not isinstance(loaded, np.ndarray):
                loaded = _choose_array(loaded, name)
    except InputError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            "is damaged, too large for memory, or holds Python objects, which are unsafe to "
            "load: save a numeric array with numpy.save"
        ) from None
    return _as_frame(loaded) if isinstance(loaded, dict) or loaded.dtype.names else loaded


def _choose_array(archive: Any, name: str | None) -> np.ndarray | dict[str, np.ndarray]:
    if name in archive.files or (name is None and len(archive.files) == 1):
        return np.asarray(archive[name or archive.files[0]])
    if name is None and archive.files:
        first = np.asarray(archive[archive.files[0]])
        if first.ndim == 1 and all(np.shape(archive[key]) == first.shape for key in archive):
            return dict(archive)
    cause = "holds several arrays" if name is None else f"has no array {name!r}"
    raise InputError(f"{cause}: set array to one of {', '.join(map(repr, archive.files))}")


def _as_frame(columns: Any) -> "pd.DataFrame":
    import pandas as pd

    try:
        return pd.DataFrame(columns)
    except ValueError as error:
        raise InputError(f"its fields don't form a table ({error})") from None
