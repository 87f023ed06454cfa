"""Keeps a second run out of a folder that is in use."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from filelock import FileLock, Timeout

from lgan.errors import InputError

LOCK_NAME = ".lock"


@contextmanager
def lock_run(folder: str | PathLike[str]) -> Iterator[None]:
    """Hold the folder, creating it if need be. Of a job's processes, only rank 0 calls this.

    The operating system holds the lock, so a killed run leaves none behind.
    """
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        held = FileLock(Path(folder) / LOCK_NAME).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Stop it, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(
            f"{folder}: can't be written ({error.strerror}). Choose another folder."
        ) from None
    with held:
        yield
