"""Reads and writes model files and checkpoints. Both keep the model under the key "lgan"."""

import copy
import io
import pickle
import zipfile
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lgan.atomic import replacing
from lgan.errors import InputError
from lgan.model.format_1 import upgrade

FORMAT = 2
ZIP_SIGNATURE = b"PK\x03\x04"


def write_file(contents: dict[str, Any], path: str | PathLike[str]) -> None:
    """Replace the file at `path` in one step, so that a failure leaves the old one whole."""
    # Given the file itself, torch would report a full disk as an "unexpected position".
    buffer = io.BytesIO()
    torch.save(_plain(contents), buffer)
    buffer.seek(0)
    if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(buffer):
        raise InputError(
            f"{path} would not load again, as it would hold {', '.join(sorted(unsafe))}. Keep "
            "hyperparameters and saved state to numbers, text, lists, dicts and tensors."
        )
    with replacing(_local(path)) as file:
        file.write(buffer.getbuffer())


def read_file(path: str | PathLike[str]) -> dict[str, Any]:
    """The contents of a model file, a checkpoint, or a run folder's last checkpoint, on the CPU.

    Only primitives and tensors are read. Nothing that the file names is imported or called.
    """
    path = _local(path)
    try:
        if path.is_dir():
            path = path / "checkpoints" / "last.ckpt"
        # One open file serves the check and the load, as a run may replace the path meanwhile.
        with path.open("rb") as file:
            _check_archive(file, path)
            contents = _unpickle(file, path)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"There is no model at {path}.") from None
    except OSError as error:
        raise InputError(f"{path}: can't be read ({error.strerror}).") from None
    model = contents.get("lgan") if isinstance(contents, dict) else None
    if not isinstance(model, dict) or not isinstance(model.get("format"), int):
        raise _foreign(path)
    if model["format"] > FORMAT:
        raise InputError(
            f"{path} has format {model['format']}, and this lgan reads formats up to {FORMAT}. "
            "Upgrade lgan."
        )
    try:
        return upgrade(contents) if model["format"] == 1 else contents
    except (LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Use another copy.") from error


def _plain(value: Any) -> Any:
    """Options often come from NumPy or pathlib, whose objects a safe load would refuse."""
    if isinstance(value, dict):
        copied = copy.copy(value)  # It keeps a state dict's layer versions.
        copied.update({key: _plain(item) for key, item in value.items()})
        return copied
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return str(value) if isinstance(value, Path) else value


def _local(path: str | PathLike[str]) -> Path:
    if "://" in str(path):
        raise InputError(f"{path}: models and checkpoints are local files. Give a local path.")
    return Path(path).expanduser()


def _foreign(path: Path, detail: str = "") -> InputError:
    return InputError(
        f"{path} is not an lgan model or checkpoint{detail}. Give a run folder, one of its "
        "checkpoints, or a file that model.save wrote."
    )


def _check_archive(file: io.BufferedReader, path: Path) -> None:
    """Compare the archive with its checksums, which torch.load ignores."""
    if not ZIP_SIGNATURE.startswith(file.read(len(ZIP_SIGNATURE))):
        raise _foreign(path)
    if not zipfile.is_zipfile(file):
        raise InputError(f"{path} is truncated. Copy it again, or use another checkpoint.")
    try:
        with zipfile.ZipFile(file) as archive:
            whole = archive.testzip() is None
    except Exception:  # A damaged header can fail in any of zipfile's decoders.
        whole = False
    if not whole:
        raise InputError(f"{path} is damaged. Copy it again, or use another checkpoint.")
    file.seek(0)


def _unpickle(file: io.BufferedReader, path: Path) -> Any:
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise _foreign(path, ": it holds Python objects, which lgan never loads") from None
    except RuntimeError:
        raise _foreign(path) from None
