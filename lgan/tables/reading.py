"""Opening a file of any supported type."""

import os
import zipfile
import zlib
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
        return _read_numpy(path, options.array)
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path)
    if suffix in _UNSUPPORTED:
        raise InputError(f"{suffix} files aren't read: save it as .csv, .parquet, .xlsx or .npy")
    if suffix in _WORKBOOKS:
        from lgan.tables.sheets import read_workbook

        return read_workbook(path, options)
    from lgan.tables.text import read_text

    return read_text(path, options)


def _read_parquet(path: Path) -> "pd.DataFrame":
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            frame = file.read().to_pandas(split_blocks=True, self_destruct=True)
    except pa.ArrowException as error:
        raise InputError(f"is not a readable Parquet file ({error})") from None
    pa.default_memory_pool().release_unused()
    # A named index, such as a date, is a column like any other.
    return frame.reset_index(drop=not all(frame.index.names), allow_duplicates=True)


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
