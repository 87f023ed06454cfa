"""Arrays in .npy and .npz files, mapped into memory and never unpickled."""

import os
import re
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from lgan.encoding.names import listing
from lgan.errors import InputError

_LABEL_NAME = re.compile(r"label|class|target|^y($|_)", re.IGNORECASE)
_SMALLEST_SIDE = 8


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype


def is_array_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".npy", ".npz")


class ArrayFile:
    """Making one reads only headers. The one array of an .npy file has the file's name."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        with self._loaded() as loaded:
            if isinstance(loaded, np.ndarray):
                layout = _Layout(loaded.shape, np.isfortran(loaded), loaded.dtype)
                self.layouts = {self.path.stem: layout}
            else:
                names = [name for name in loaded.zip.namelist() if name.endswith(".npy")]
                self.layouts = {name[:-4]: _read_layout(loaded.zip.open(name)) for name in names}

    def holds_images(self, name: str | None = None) -> bool:
        """A 4-D array does. A 3-D one could be time series, so it needs a further sign."""
        for own, (shape, _, dtype) in self.layouts.items():
            is_large = len(shape) == 3 and min(shape[1:]) >= _SMALLEST_SIDE
            is_grey = is_large and (dtype == np.uint8 or shape[1] == shape[2] or "image" in own)
            if name in (None, own) and (len(shape) == 4 or is_grey):
                return True
        return False

    def images_name(self, name: str | None) -> str:
        """The array that `name` chooses, or else the only one that could be images."""
        stacks = [own for own, layout in self.layouts.items() if len(layout.shape) > 2]
        choices = stacks or list(self.layouts)
        if name in self.layouts or (name is None and len(choices) == 1):
            return name or choices[0]
        cause = "holds several arrays" if name is None else f"has no array {name!r}"
        raise InputError(f"{self.path} {cause}: set array to one of {listing(choices)}.")

    def labels_name(self, images: str) -> str | None:
        """The array with a whole number or a word for each image, and a name that says so."""
        rows = self.layouts[images].shape[0]
        found = [
            name
            for name, (shape, _, dtype) in self.layouts.items()
            if _LABEL_NAME.search(name) and shape in ((rows,), (rows, 1)) and dtype.kind in "biufUS"
        ]
        if len(found) > 1:
            raise InputError(
                f"{self.path} has several arrays of labels: name one of {listing(found)} as given, "
                "or set labels to false."
            )
        return found[0] if found else None

    def read(self, name: str) -> np.ndarray:
        with self._loaded() as loaded:
            if isinstance(loaded, np.ndarray):
                return np.asarray(loaded)
            # NumPy ignores mmap_mode for an archive, and would read the whole array into memory.
            member = loaded.zip.getinfo(f"{name}.npy")
            if member.compress_type == zipfile.ZIP_STORED:
                with self.path.open("rb") as file:
                    # The data follows a 30-byte header, which ends in the lengths of two fields.
                    file.seek(member.header_offset + 26)
                    file.seek(sum(struct.unpack("<HH", file.read(4))), os.SEEK_CUR)
                    return _mapped(file)
            with tempfile.TemporaryFile() as unpacked:
                shutil.copyfileobj(loaded.zip.open(member), unpacked)
                unpacked.seek(0)
                return _mapped(unpacked)

    @contextmanager
    def _loaded(self) -> Iterator[Any]:
        """A mapped array or an NpzFile. Either closes its file once nothing refers to it."""
        try:
            yield np.load(self.path, mmap_mode="r", allow_pickle=False)
        except OSError as error:
            raise InputError(f"{self.path} can't be read ({error.strerror or error}).") from None
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise InputError(
                f"{self.path} is damaged or cut short, or holds Python objects, which are unsafe "
                "to load. Save a numeric array with numpy.save."
            ) from None


def _read_layout(file: Any) -> _Layout:
    version, formats = np.lib.format.read_magic(file), np.lib.format
    read = formats.read_array_header_1_0 if version == (1, 0) else formats.read_array_header_2_0
    return _Layout(*read(file))


def _mapped(file: IO[bytes]) -> np.ndarray:
    shape, is_fortran, dtype = _read_layout(file)
    if dtype.hasobject:
        raise ValueError
    return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, "F" if is_fortran else "C"))
