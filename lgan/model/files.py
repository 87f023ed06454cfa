"""Rebuilds a model from its file."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

import torch

from lgan.encoding import restore_encoding
from lgan.errors import InputError, LganError
from lgan.model.parts import restore_part
from lgan.model.sampler import Model
from lgan.model.storage import read_file
from lgan.operators import InverseProblem
from lgan.operators.imaging import restore_operator


def load(path: str | PathLike[str], module: Any = None, operator: Any = None) -> Model:
    """Load a model file, a checkpoint or a run folder, onto the CPU.

    Args:
        path: What `Model.save` or a run wrote.
        module: The class that trained the model, or its import path. It is needed if that class
            has networks or a consistency step of its own: a file never makes lgan import anything.
        operator: For an inverse problem with an operator of your own, that or its import path.
    """
    contents = read_file(path)["lgan"]
    module = None if module is None else module_class(module)
    changes = {} if operator is None else {"operator": _imported(operator, "function")}
    if changes and "operator" not in contents["origin"]["hyperparameters"]:
        raise InputError(f"{path} is no model of an inverse problem, so it takes no operator.")
    # Building the networks draws initial weights, which must not disturb the caller's sequence.
    with torch.random.fork_rng(devices=[]), matching(path, module):
        if module is None:
            model = _from_parts(contents, path, **changes)
        else:
            model = module.rebuild(contents, **changes).model
        model.load_state_dict(contents["weights"], assign=True)
    return model.eval()


def _imported(named: Any, kind: str) -> Any:
    try:
        return pkgutil.resolve_name(named) if isinstance(named, str) else named
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Can't import {named} ({error}). Name it as package.file.{kind}, on Python's path."
        ) from None


def saved_operator(description: Any) -> Callable[..., Any]:
    """The operator of a file that was loaded without one."""
    if not isinstance(description, dict):
        raise InputError(
            "This model was trained with an operator of your own, which no file holds. Give it "
            f"again: lgan.load(path, operator=...), or --operator {description or 'file.function'}."
        )
    return restore_operator(description)


def module_class(module: Any) -> Any:
    """The lgan module class that the user gave, as itself or as "package.file.Class"."""
    module = _imported(module, "Class")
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


def _from_parts(contents: dict[str, Any], path: str | PathLike[str], operator: Any = None) -> Model:
    if contents["generator"] is None or contents["has_own_code"]:
        name = contents["origin"]["class"]
        raise InputError(
            f"{path} needs the code of {name}. Name that class: "
            f"lgan.load(path, module={name.rpartition('.')[2]}), or --module {name}."
        )
    latent, generator = restore_part(contents["latent"]), restore_part(contents["generator"])
    x, origin = restore_encoding(contents["x_encoding"]), contents["origin"]
    y = contents["y_encoding"] and restore_encoding(contents["y_encoding"])
    if (config := contents.get("problem")) is None:
        encoder = contents.get("condition_encoder") and restore_part(contents["condition_encoder"])
        return Model(latent, generator, x, y, encoder, origin=origin)
    if operator is None:
        operator = saved_operator(origin["hyperparameters"]["operator"])
    problem = InverseProblem(**config | {"operator": operator}).bind(x, y, origin["facts"])
    step = problem.project if problem.consistent else None
    return Model(latent, generator, x, y, problem, step, origin, problem.measure)
