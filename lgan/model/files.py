"""Rebuilds a model from its file, with whatever code of their own the user names."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

import torch
from torch import nn

from lgan.encoding import CellEncoding, Encoding, restore_encoding
from lgan.errors import InputError, LganError
from lgan.latents import Latent, NetworkLatent
from lgan.model.cells import CellModel
from lgan.model.parts import restore_part
from lgan.model.sampler import Model
from lgan.model.storage import read_file
from lgan.model.table import TableModel
from lgan.nets.rows import in_eval_mode
from lgan.operators import InverseProblem
from lgan.operators.imaging import restore_operator


def load(
    path: str | PathLike[str],
    module: Any = None,
    operator: Any = None,
    generator: Any = None,
    latent: Any = None,
) -> Model:
    """Load a model file, a checkpoint or a run folder, onto the CPU.

    A file never makes lgan import anything, so code of your own that sampling needs is named here.
    Each may be the object, its import path, or a config's {"class_path": ..., "init_args": ...}.

    Args:
        path: What `Model.save` or a run wrote.
        module: The class that trained the model, if its hooks build networks or correct samples.
        operator: An inverse problem's operator, if it is your own.
        generator, latent: What you passed to the module. The saved weights are loaded into it.
    """
    contents = read_file(path)["lgan"]
    module = None if module is None else module_class(module)
    parts = named_parts(contents, operator=operator, generator=generator, latent=latent)
    # Building the networks draws initial weights, which must not disturb the caller's sequence.
    with torch.random.fork_rng(devices=[]), matching(path, module):
        if module is None:
            model = _from_parts(contents, path, parts)
        else:
            model = module.rebuild(contents, **parts).model
        model.load_state_dict(contents["weights"], assign=True)
    return model.eval()


def named_parts(contents: dict[str, Any], **names: Any) -> dict[str, Any]:
    """The objects that the user names for a saved model, which must have a use for each."""
    origin, parts = contents["origin"], {}
    usable = {*origin.get("recipe", {}).get("parts", ())}
    usable |= origin.get("hyperparameters", {}).keys() & {"operator"}
    for name, named in names.items():
        if named is None:
            continue
        if name not in usable:
            raise InputError(f"This model was not given its {name}, so it takes no {name}.")
        if not isinstance(named, str | dict):
            parts[name] = named
            continue
        config: dict[str, Any] = named if isinstance(named, dict) else {"class_path": named}
        found = _imported(config.get("class_path", ""), "name")
        try:
            parts[name] = found(**config.get("init_args", {})) if isinstance(found, type) else found
        except TypeError as error:
            raise InputError(
                f"{config['class_path']} can't be made ({error}). Give its arguments too, as "
                "{class_path: ..., init_args: {...}}."
            ) from error
    return parts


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
            "This model was trained with an operator of your own, which no file holds. If you "
            "trust that code, give it again: lgan.load(path, operator=...), or "
            f"--operator {description or 'file.function'}."
        )
    return restore_operator(description)


def saved_part(name: str, contents: dict[str, Any], given: dict[str, Any]) -> Any:
    """A latent or generator that was passed to the module: given again, or of lgan's classes."""
    if name in given:
        return given[name]
    if contents[name] is None:
        kind = contents["origin"]["recipe"]["parts"][name]
        raise InputError(
            f"This model was trained with your own {name}, {kind}, which no file holds. If you "
            f"trust that code, give it again: {name}=... in Python, or --{name} {kind}."
        )
    return restore_part(contents[name])


def as_network(part: Any, *shapes: Any) -> nn.Module:
    """A network as it is, or the one that a factory makes for these shapes."""
    shapes = tuple(shape for shape in shapes if shape is not None)
    network = part if isinstance(part, nn.Module) else part(*shapes)
    if not isinstance(network, nn.Module):
        raise InputError(f"{part!r} must return an nn.Module, but gave {network!r}.")
    return network


def as_latent(part: nn.Module, dim: int) -> Latent:
    return part if isinstance(part, Latent) else NetworkLatent(part, dim)


def saved_encodings(contents: dict[str, Any]) -> tuple[Encoding, Encoding | None]:
    y = contents["y_encoding"]
    return restore_encoding(contents["x_encoding"]), y and restore_encoding(y)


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
            raise InputError(
                f"{path} is damaged, or doesn't fit the networks that were given ({cause})."
            ) from error
        raise InputError(
            f"{path} doesn't fit {module.__name__} ({cause}). "
            "Use the class and the network options that trained it."
        ) from error


def _from_parts(
    contents: dict[str, Any], path: str | PathLike[str], parts: dict[str, Any]
) -> Model:
    origin = contents["origin"]
    recipe, (x, y) = origin.get("recipe", {}), saved_encodings(contents)
    is_passed = "generator" in recipe.get("parts", ())
    if contents["has_own_code"] or not (contents["generator"] or is_passed):
        name = origin["class"]
        raise InputError(
            f"{path} needs the code of {name}. If you trust it, name that class: "
            f"lgan.load(path, module={name.rpartition('.')[2]}), or --module {name}."
        )
    latent = as_latent(saved_part("latent", contents, parts), recipe.get("latent_dim"))
    encoder = contents["condition_encoder"] and restore_part(contents["condition_encoder"])
    step = measure = None
    if (config := contents["problem"]) is not None:
        operator = parts.get("operator") or saved_operator(origin["hyperparameters"]["operator"])
        assert y is not None
        encoder = InverseProblem(**config | {"operator": operator}).bind(x, y, origin["operator"])
        step, measure = encoder.project if encoder.consistent else None, encoder.measure
    is_table = isinstance(x, CellEncoding)
    shapes = latent.output_dim, x.shape, None if is_table else feature_shape(encoder, y)
    generator = as_network(saved_part("generator", contents, parts), *shapes)
    kind = (CellModel if y else TableModel) if is_table else Model
    return kind(latent, generator, x, y, encoder, step, origin, measure)


@torch.no_grad()
def feature_shape(encoder: nn.Module | None, y: Encoding | None) -> tuple[int, ...] | None:
    """The shape of what a generator sees of one condition."""
    if encoder is None or y is None:
        return None if y is None else y.shape
    with in_eval_mode(encoder):
        return tuple(encoder(torch.zeros(2, *y.shape)).shape[1:])
