"""A Sphinx extension that writes the front page, the navigation and the API reference."""

import inspect
import pkgutil
import re
import shutil
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from sphinx.application import Sphinx

import lgan

DOCS = Path(__file__).parent
# Code is matched only to be passed over.
RELATIVE_LINK = re.compile(r"(?P<code>```.*?```|`[^`]+`)|\]\((?!#|\w+:)", re.DOTALL)
NAVIGATION = """
```{{toctree}}
:caption: Manual
:hidden:
{manual}
```

```{{toctree}}
:caption: API reference
:hidden:
{reference}
```
"""
# Doctests and the names of starred arguments are kept. A trailing underscore would make a link.
MARKUP = re.compile(r"(?P<code>`+[^`]+`+)|(?P<kept>^\s*(>>> .*|\.\.\. .*|\*+\w+:))|[*|]|\B_\b")


def front_page(readme: str) -> str:
    """The README, with links that start from docs/. A warning's line number is the README's."""
    return RELATIVE_LINK.sub(lambda found: found["code"] or "](../", readme)


def manual_pages(readme: str) -> list[str]:
    """Every page: in the order of the README's table, and then those that it doesn't list."""
    rows = [line for line in readme.splitlines() if line.startswith("| [")]
    listed = re.findall(r"\(docs/([\w-]+)\.md", "\n".join(rows))
    present = sorted(path.stem for path in DOCS.glob("*.md") if path.stem != "index")
    return list(dict.fromkeys([*listed, *present]))


def public_modules() -> list[ModuleType]:
    """lgan, and each of its modules and subpackages that has an `__all__`."""
    names = [found.name for found in pkgutil.iter_modules(lgan.__path__)]
    modules = [import_module(f"lgan.{name}") for name in names if not name.startswith("_")]
    return [lgan, *(module for module in modules if hasattr(module, "__all__"))]


def reference_page(module: ModuleType, homes: dict[int, str]) -> str:
    """A table of the module's names, then the entries of those whose home it is."""
    title = module.__name__
    values = {name: getattr(module, name) for name in module.__all__}
    table = [f"   ~{homes[id(value)].removeprefix(f'{title}.')}" for value in values.values()]
    entries = [
        entry(f"{title}.{name}", value, homes)
        for name, value in values.items()
        if homes[id(value)] == f"{title}.{name}"
    ]
    heading = f"{title}\n{'=' * len(title)}"
    summary = "\n".join([".. autosummary::", "   :signatures: none", "", *table])
    return "\n\n".join([heading, f".. automodule:: {title}", summary, *entries]) + "\n"


def entry(path: str, value: Any, homes: dict[int, str]) -> str:
    if inspect.isroutine(value):
        return f".. autofunction:: {path}"
    if not inspect.isclass(value):
        return f".. py:data:: {path}\n   :type: {type(value).__name__}"
    # A class also shows what it inherits from lgan's private bases, which have no entry.
    described_elsewhere = [
        base.__name__
        for base in value.__mro__[1:]
        if id(base) in homes or not base.__module__.startswith("lgan.")
    ]
    return (
        f".. autoclass:: {path}\n   :members:\n   :show-inheritance:\n"
        f"   :inherited-members: {', '.join(described_elsewhere)}"
    )


def write_pages(app: Sphinx) -> None:
    modules = public_modules()
    homes: dict[int, str] = {}  # An object with two public names is described under the shorter.
    for module in modules:
        for name in module.__all__:
            homes.setdefault(id(getattr(module, name)), f"{module.__name__}.{name}")
    folder = DOCS / "api"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for module in modules:
        (folder / f"{module.__name__}.rst").write_text(reference_page(module, homes), "utf-8")
    readme = (DOCS.parent / "README.md").read_text("utf-8")
    reference = "\n".join(f"api/{module.__name__}" for module in modules)
    navigation = NAVIGATION.format(manual="\n".join(manual_pages(readme)), reference=reference)
    (DOCS / "index.md").write_text(front_page(readme) + navigation, "utf-8")


def keep_plain(app: Sphinx, what: str, name: str, obj: Any, options: Any, lines: list[str]) -> None:
    """Docstrings are plain text but for `code`, so |x - y| and (n, *shape) are not markup."""
    lines[:] = [MARKUP.sub(escaped, line) for line in lines]


def escaped(found: re.Match[str]) -> str:
    if found["code"]:  # reStructuredText wants a break after it, as in `k`th.
        return found["code"] + ("\\ " if found.string[found.end() :][:1].isalnum() else "")
    return found["kept"] or f"\\{found[0]}"


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-process-docstring", keep_plain, priority=400)  # Before napoleon's.
