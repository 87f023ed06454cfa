"""Reads and writes model files and checkpoints. Both keep the model under the key "lgan"."""

import os
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from lgan.errors import InputError

FORMAT = 1


def write_file(contents: dict[str, Any], path: str | PathLike[str]) -> None:
    """Replace the file at `path` in one step, so that a failure leaves the old one whole."""
    partial = Path(f"{path}.partial")
    torch.save(contents, partial)
    os.replace(partial, path)


def read_file(path: str | PathLike[str]) -> dict[str, Any]:
    """The contents of a model file, a checkpoint, or a run folder's last checkpoint."""
    path = Path(path)
    if path.is_dir():
        path = path / "checkpoints" / "last.ckpt"
    if not path.is_file():
        raise InputError(f"There is no model at {path}.")
    return torch.load(path, map_location="cpu", weights_only=True)
