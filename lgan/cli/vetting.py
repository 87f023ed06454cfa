"""Which classes and functions a saved config may name, since it may be anyone's.

It looks at what the parser made of the options, before anything is built or called. So it doesn't
matter how a name was spelt, or in which included file.
"""

import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import Checkpoint
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lgan.callbacks import Pictures
from lgan.data import DataModule
from lgan.data.distributions import Distribution
from lgan.errors import InputError
from lgan.modules import BaseGAN
from lgan.modules.options import name_of
from lgan.operators import Operator
from lgan.runs.config import code_folder
from lgan.tables import ReadOptions

TRUST = "If you trust the folder as you would a script, add --trust."
# Whoever installed a subclass of one of these meant it for lgan.
MADE_FOR_LGAN = (BaseGAN, DataModule, Distribution, Operator, ReadOptions)
PARTS = (nn.Module, Optimizer, LRScheduler, Callback)
PLAIN_PACKAGES = ("lgan.", "torch.nn.modules.", "torch.optim.", "lightning.pytorch.callbacks.")
WRITERS = (Checkpoint, Pictures)  # They would write wherever the config says.
_DOTTED = re.compile(r"[^\W\d]\w*(\.\w+)+")


class Vetting:
    """Refuses all code but the user's own, and the classes that are plainly parts of a model.

    Args:
        source: The file that the config came from.
        own_folders: Whatever is defined in these is the user's.
        typed: The user's own options and configs. What they name is their choice.
    """

    def __init__(self, source: Path, own_folders: Iterable[Path], typed: Any) -> None:
        self.source = source
        self.own_folders = {folder.resolve() for folder in own_folders}
        self.typed = set(_words(typed))

    def check(self, value: Any, depth: int = 0) -> None:
        """`depth` counts the classes whose arguments hold this value."""
        if isinstance(value, Namespace):
            value = vars(value)
        if isinstance(value, Mapping):
            if "class_path" in value:
                self.check_name(value["class_path"])
                depth += 1
            for key, item in value.items():
                if key not in ("class_path", "__path__"):
                    self.check(item, depth)
        elif isinstance(value, list | tuple | set):
            for item in value:
                self.check(item, depth)
        elif isinstance(value, str):
            self._check_text(value, depth)
        elif callable(value):
            self._check_code(value)

    def check_name(self, name: Any) -> None:
        if not (isinstance(name, str) and _DOTTED.fullmatch(name)):
            raise self._refusal(name)
        try:
            found = resolve_name(":".join(name.rsplit(".", 1)))
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"Can't import {name} ({error}).") from None
        self._check_code(found)

    def _check_text(self, text: str, depth: int) -> None:
        """In an option of any type, the parser keeps what it can't follow, and retries to build."""
        if text in self.typed:
            return
        is_name = _DOTTED.fullmatch(text) or os.path.isfile(os.path.expanduser(text))
        if (depth > 1 and is_name) or "class_path" in _words(text):
            raise self._refusal(text)

    def _check_code(self, code: Any) -> None:
        defined = code if inspect.isroutine(code) or isinstance(code, type) else type(code)
        module = getattr(defined, "__module__", None) or "builtins"
        folder = code_folder(module)
        if (folder and folder.resolve() in self.own_folders) or self._is_typed(code):
            return
        if isinstance(defined, type) and not issubclass(defined, WRITERS):
            is_plain = folder is not None or module.startswith(PLAIN_PACKAGES)
            if issubclass(defined, MADE_FOR_LGAN) or (is_plain and issubclass(defined, PARTS)):
                return
        raise self._refusal(f"{module}.{getattr(defined, '__qualname__', name_of(code))}")

    def _is_typed(self, code: Any) -> bool:
        for word in self.typed:
            module, _, name = word.rpartition(".")
            if module in sys.modules and vars(sys.modules[module]).get(name) is code:
                return True
        # The parser finds a subclass by its name alone.
        return isinstance(code, type) and code.__name__ in self.typed

    def _refusal(self, name: Any) -> InputError:
        return InputError(
            f"{self.source} names {name}, which is neither a part of a model nor code of yours in "
            f"the current directory or --python_path. {TRUST}"
        )


def _words(value: Any) -> Iterator[str]:
    """Every text in a value, keys too, and those in text that is itself YAML."""
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _words(item)
    elif isinstance(value, str):
        yield value
        try:
            inner = yaml.safe_load(value)
        except (yaml.YAMLError, ValueError):
            return
        if inner != value:
            yield from _words(inner)
