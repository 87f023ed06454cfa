"""Keeps Python's imports out of a run folder, wherever the current directory is."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

import lgan

# Importing one of these runs a program.
PROGRAMS = {"__main__", "antigravity", "idlelib"}


class _Fence(MetaPathFinder):
    """Stands before Python's own finder, and so also sees the optional imports of libraries."""

    def __init__(self, folder: Path | None, allowed: Sequence[Path]) -> None:
        self.folder = inside = folder and folder.resolve()
        # A run folder may be a project's own, with the environment that is running inside it.
        running = [Path(sys.prefix), Path(lgan.__file__).parent]
        places = (place.resolve() for place in (*running, *allowed))
        self.allowed = [place for place in places if inside and place.is_relative_to(inside)]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (spec := PathFinder.find_spec(name, path, target)) is None:
            return None
        places = spec.submodule_search_locations or [str(spec.origin)]
        if PROGRAMS & set(name.split(".")) or any(self._is_barred(Path(at)) for at in places):
            raise ModuleNotFoundError(f"No module named {name!r} may be imported", name=name)
        return spec

    def _is_barred(self, place: Path) -> bool:
        """A package that holds the folder came with it, for all that anyone knows."""
        if self.folder is None:
            return False
        return any(
            (at.is_relative_to(self.folder) or self.folder.is_relative_to(at))
            and not any(at.is_relative_to(allowed) for allowed in self.allowed)
            for at in (place.resolve(), place.parent.resolve() / place.name)  # It may be a link.
        )


@contextmanager
def fenced(folder: Path | None, allowed: Sequence[Path]) -> Iterator[None]:
    """Import nothing from `folder`, except from the places in it that the user has named."""
    # "" would follow the parser, which enters the directory of each file that a config includes.
    sys.path[:] = [entry or os.getcwd() for entry in sys.path]
    fence = _Fence(folder, allowed)
    finders: list[Any] = sys.meta_path
    finders.insert(finders.index(PathFinder), fence)
    try:
        yield
    finally:
        finders.remove(fence)
