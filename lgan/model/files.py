"""Rebuilds a model from its file."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

import torch

from lgan.encoding import restore_encoding
from lgan.errors import InputError, LganError
from lgan.model.parts import restore_part
from lgan.model.sampler import Model
from lgan.model.storage import read_file


def load(path: str | PathLike[str], module: Any = None) -> Model:
    """Load a model file, a checkpoint or a run folder, onto the CPU.

    Args:
        path: What `Model.save` or a run wrote.
        module: The class that trained the model, or its import path. It is needed if that class
            has networks or a consistency step of its own: a file never makes lgan import anything.
    """
    contents = read_file(path)["lgan"]
    module = None if module is None else module_class(module)
    # Building the networks draws initial weights, which must not disturb the caller's sequence.
    with torch.random.fork_rng(devices=[]), matching(path, module):
        model = _from_parts(contents, path) if module is None else module.rebuild(contents).model
        model.load_state_dict(contents["weights"], assign=True)
    return model.eval()


def module_class(module: Any) -> Any:
    """The lgan module class that the user gave, as itself or as "package.file.Class"."""
    if isinstance(module, str):
        try:
            module = pkgutil.resolve_name(module)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"Can't import {module} ({error}). Name it as package.file.Class, on Python's path."
            ) from None
    if not hasattr(module, "rebuild"):
        raise InputError(f"module must be a class such as SinkhornGAN, but got {module!r}.")
    return module


@contextmanager
def matching(path: str | PathLike[str], module: type | None) -> Iterator[None]:
    """Reports in one line a file that doesn't fit the networks that are built for it."""
    try:
        yield
    except LganError:
        raise
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        if module is None:
            raise InputError(f"{path} is damaged ({cause}). Use another copy.") from error
        raise InputError(
            f"{path} doesn't fit {module.__name__} ({cause}). "
            "Use the class and the network options that trained it."
        ) from error


def _from_parts(contents: dict[str, Any], path: str | PathLike[str]) -> Model:
    if contents["generator"] is None or contents["has_own_code"]:
        name = contents["origin"]["class"]
        raise InputError(
            f"{path} needs the code of {name}. Name that class: "
            f"lgan.load(path, module={name.rpartition('.')[2]}), or --module {name}."
        )
    return Model(
        restore_part(contents["latent"]),
        restore_part(contents["generator"]),
        restore_encoding(contents["x_encoding"]),
        contents["y_encoding"] and restore_encoding(contents["y_encoding"]),
        origin=contents["origin"],
    )
