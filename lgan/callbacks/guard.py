"""The check that a callback has been given a module that it can serve."""

from typing import TypeVar

from lightning.pytorch import Callback, LightningModule

from lgan.errors import InputError

Module = TypeVar("Module", bound=LightningModule)


def required(kind: type[Module], module: LightningModule, callback: Callback) -> Module:
    """The module, if it is of this kind."""
    if not isinstance(module, kind):
        raise InputError(
            f"{type(callback).__name__} needs an lgan {kind.__name__}, not {type(module).__name__}."
        )
    return module
