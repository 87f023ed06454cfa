"""The config.yaml of a run that was put together in Python."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict, is_dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from lgan.callbacks import ParticleLatent
from lgan.data import DataModule, FileDataModule, ImageDataModule
from lgan.data.arrays import is_file
from lgan.modules import BaseGAN
from lgan.modules.options import name_of, own_hyperparameters, resolved_seed
from lgan.runs.assembly import has_particles
from lgan.runs.folder import KEPT_DATA_CLASS, RunFolder


def describe_run(
    module: BaseGAN,
    data: DataModule,
    particles: ParticleLatent | None,
    options: dict[str, Any],
    folder: RunFolder,
) -> dict[str, Any]:
    """A config for the command line. "unrecorded" lists the options that YAML can't hold."""
    unrecorded = []

    def recorded(section: str, values: Mapping[str, Any]) -> dict[str, Any]:
        plain = {}
        for name, value in values.items():
            try:
                plain[name] = describe(value)
            except TypeError:
                unrecorded.append(f"{section}.{name}")
        return plain

    if type(data) in (FileDataModule, ImageDataModule) and (paths := data_paths(data)):
        arguments = _arguments(data) | paths
        source = {"class_path": name_of(data), "init_args": recorded("data", arguments)}
    else:
        kept = {"folder": str(folder.kept_data.absolute()), "seed": describe(data.seed)}
        source = {"class_path": KEPT_DATA_CLASS, "init_args": kept}
    model_arguments, refused = _module_arguments(module)
    refused += [name for name in module.parts if name in module.argument_names]
    unrecorded += [f"model.{name}" for name in refused]
    if module.is_built or module.init is not None:
        unrecorded.append("the weights that the module began with")
    hyperparameters = recorded("model", model_arguments)
    config = {
        "model": {"class_path": name_of(module), "init_args": hyperparameters},
        "data": source,
        "particles": describe(particles),
        "trainer": recorded("trainer", options),
        "unrecorded": unrecorded,
    }
    if has_particles(options.get("callbacks")):
        del config["particles"]
    return config | {"python_path": code_folders(config)}


def data_paths(data: DataModule) -> dict[str, str]:
    """The arguments that say where the data lies, made absolute, if all of it is in files."""
    if isinstance(data, FileDataModule):
        files = {"path": data.path} | (
            {"validation": data.validation} if is_file(data.validation) else {}
        )
        return {name: str(Path(path).expanduser().absolute()) for name, path in files.items()}
    return data.paths() if isinstance(data, ImageDataModule) else {}


def _module_arguments(module: BaseGAN) -> tuple[dict[str, Any], list[str]]:
    """The arguments that make this module again, and those that its class has no way to take."""
    values = own_hyperparameters(module.hparams)
    arguments = {name: values[name] for name in values if name in module.argument_names}
    # lgan.fit sets the seed once the module is made.
    seed = resolved_seed(values["seed"])
    if "seed" in arguments or inspect.getfullargspec(type(module).__init__).varkw:
        is_own = "seed" not in arguments and module.hparams_initial["seed"] is not None
        return arguments if is_own else arguments | {"seed": seed}, []
    return arguments, ["seed"] * (seed != (module.hparams_initial["seed"] or 0))


def code_folders(config: dict[str, Any]) -> list[str]:
    """Where the classes and functions that a config names were found, unless they are installed."""
    folders = (code_folder(text.rpartition(".")[0]) for text in _strings(config))
    return sorted({str(folder) for folder in folders if folder})


def code_folder(module: str) -> Path | None:
    """The entry of Python's path that a module was imported from, unless it is installed."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None or module.partition(".")[0] in ("lgan", "__main__", *sys.stdlib_module_names):
        return None
    path = Path(file).absolute()
    if {"site-packages", "dist-packages"} & set(path.parts):
        return None
    return path.parents[module.count(".") + (path.stem == "__init__")]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def describe(value: Any) -> Any:
    """The value in YAML's types, or a TypeError."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, PathLike):
        return str(value)
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, Mapping):
        return {describe(key): describe(item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type | ParticleLatent):
        return describe(asdict(value))
    if not type(value).__module__.startswith("lgan."):
        raise TypeError(f"The arguments of {name_of(value)} are unknown.")
    return {"class_path": name_of(value), "init_args": describe(_arguments(value))}


def _arguments(value: Any) -> dict[str, Any]:
    """lgan's callbacks and DataModules of files keep each argument under its own name."""
    try:
        return {name: getattr(value, name) for name in inspect.signature(type(value)).parameters}
    except AttributeError as error:
        raise TypeError(str(error)) from error
