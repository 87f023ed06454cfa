"""Files that appear only once they are whole."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from lgan.errors import InputError

# Long enough for a virus scanner, or for `lgan.load`, to let go of a file.
PATIENCE_SECONDS, RETRY_SECONDS = 2.0, 0.05


class FileInUse(InputError):
    """Windows replaces no file that another program has open."""


@contextmanager
def replacing(path: str | os.PathLike[str], waits: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` in one step, once it is safely on the disk.

    After an error, a kill or a power cut, `path` holds either all the old bytes or all the new.

    Args:
        waits: Give a program that has the old file open a moment to close it.
    """
    target = Path(path).expanduser().resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.is_file():
                partial.chmod(target.stat().st_mode)
            _replace(partial, target, PATIENCE_SECONDS * waits)
        finally:
            with suppress(OSError):  # It must not hide why the write failed.
                partial.unlink()
    except OSError as error:
        raise InputError(
            f"{path}: can't be written ({error.strerror or error}). "
            "Check the folder's free space and permissions. Any earlier file is unchanged."
        ) from None
    _sync_folder(target.parent)


def _replace(partial: Path, target: Path, patience: float) -> None:
    deadline = time.monotonic() + patience
    while True:
        try:
            partial.replace(target)
            return
        except PermissionError:
            if not target.is_file():
                raise
            if time.monotonic() >= deadline:
                raise FileInUse(f"{target} is open in another program, or protected.") from None
        time.sleep(RETRY_SECONDS)


def remove_partial_files(folder: Path) -> None:
    """Delete what killed writers left behind. No other process may be writing to the folder."""
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        with suppress(OSError):
            partial.unlink()


def _sync_folder(folder: Path) -> None:
    # Windows and some network file systems can't sync a folder. The file is whole all the same.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
