"""Rebuilds a model from its file."""

from os import PathLike
from typing import Any

import torch

from lgan.encoding import restore_encoding
from lgan.errors import InputError
from lgan.model.parts import restore_part
from lgan.model.sampler import Model
from lgan.model.storage import read_file


def load(path: str | PathLike[str], module: Any = None) -> Model:
    """Load a model file, a checkpoint or a run folder, onto the CPU.

    Args:
        path: What `Model.save` or a run wrote.
        module: The class that trained the model, needed if that class has networks or a
            consistency step of its own. A file never makes lgan import anything.
    """
    contents = read_file(path)["lgan"]
    # Building the networks draws initial weights, which must not disturb the caller's sequence.
    with torch.random.fork_rng(devices=[]):
        model = _from_parts(contents, path) if module is None else module.rebuild(contents).model
    model.load_state_dict(contents["weights"], assign=True)
    return model.eval()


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
