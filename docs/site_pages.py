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
PART = """
```{{toctree}}
:caption: {caption}
:hidden:
{pages}
```
"""
# Doctests and the names of starred arguments are kept. A trailing underscore would make a link.
MARKUP = re.compile(r"(?P<code>`+[^`]+`+)|(?P<kept>^\s*(>>> .*|\.\.\. .*|\*+\w+:))|[*|]|\B_\b")


def front_page(readme: str) -> str:
    """The README, with links that start from docs/. A warning's line number is the README's."""
    return RELATIVE_LINK.sub(lambda found: found["code"] or "](../", readme)


def manual_parts(readme: str) -> dict[str, list[str]]:
    """The pages in each row of the README's table of them. Sphinx warns of any that it lacks."""
    rows = re.findall(r"^\| (.+?) \|(.*)", readme.partition("## Documentation")[2], re.MULTILINE)
    parts = {caption: re.findall(r"\(docs/([\w-]+)\.md", links) for caption, links in rows}
    return {caption: pages for caption, pages in parts.items() if pages}


def public_modules() -> list[ModuleType]:
    """lgan, and each of its modules and subpackages that has an `__all__`."""
    names = [found.name for found in pkgutil.iter_modules(lgan.__path__)]
    modules = [import_module(f"lgan.{name}") for name in names if not name.startswith("_")]
    return [lgan, *(module for module in modules if hasattr(module, "__all__"))]


def reference_page(module: ModuleType, homes: dict[Any, str]) -> str:
    """A table of the module's classes and functions, then the entries whose home it is."""
    title = module.__name__
    table, entries = [".. autosummary::", "   :signatures: none", ""], []
    for name in module.__all__:
        value, path = getattr(module, name), f"{title}.{name}"
        if not (inspect.isclass(value) or inspect.isroutine(value)):
            entries.append(f".. py:data:: {path}\n   :type: {type(value).__name__}")
            continue
        table.append(f"   ~{homes[value].removeprefix(f'{title}.')}")
        if homes[value] == path:
            is_class = inspect.isclass(value)
            entries.append(class_entry(value, homes) if is_class else f".. autofunction:: {path}")
    heading = f"{title}\n{'=' * len(title)}"
    return "\n\n".join([heading, f".. automodule:: {title}", "\n".join(table), *entries]) + "\n"


def class_entry(cls: type, homes: dict[Any, str]) -> str:
    """A class also shows what it gets from lgan's private bases, which have no entry."""
    entry = f".. autoclass:: {homes[cls]}\n   :members:\n   :show-inheritance:"
    known = [b for b in cls.__mro__[1:] if b in homes or not b.__module__.startswith("lgan.")]
    if all(base in known for base in cls.__bases__):
        return entry
    return f"{entry}\n   :inherited-members: {', '.join(base.__name__ for base in known)}"


def write_pages(app: Sphinx) -> None:
    modules = public_modules()
    homes: dict[Any, str] = {}  # An object with two public names is described under the shorter.
    for module in modules:
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                homes.setdefault(value, f"{module.__name__}.{name}")
    folder = DOCS / "api"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for module in modules:
        (folder / f"{module.__name__}.rst").write_text(reference_page(module, homes), "utf-8")
    readme = (DOCS.parent / "README.md").read_text("utf-8")
    parts = manual_parts(readme)
    parts["Reference"] += [f"api/{module.__name__}" for module in modules]
    navigation = "".join(
        PART.format(caption=caption, pages="\n".join(pages)) for caption, pages in parts.items()
    )
    (DOCS / "index.md").write_text(front_page(readme) + navigation, "utf-8")


def link_front_page(app: Sphinx, page: str, source: list[str]) -> None:
    source[0] = source[0].replace("](../README.md", "](index.md")


def keep_plain(app: Sphinx, what: str, name: str, obj: Any, options: Any, lines: list[str]) -> None:
    """Docstrings are plain text but for `code`, so |x - y| and (n, *shape) are not markup."""
    lines[:] = [MARKUP.sub(escaped, line) for line in lines]


def escaped(found: re.Match[str]) -> str:
    if found["code"]:  # reStructuredText wants a break after it, as in `k`th.
        return found["code"] + ("\\ " if found.string[found.end() :][:1].isalnum() else "")
    return found["kept"] or f"\\{found[0]}"


def skip_foreign(app: Sphinx, what: str, name: str, obj: Any, *_: Any) -> bool | None:
    """scikit-learn gives each estimator methods whose docstrings link into its own manual."""
    return (getattr(obj, "__module__", None) or "").startswith("sklearn.") or None


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-skip-member", skip_foreign)
    app.connect("source-read", link_front_page)
    app.connect("autodoc-process-docstring", keep_plain, priority=400)  # Before napoleon's.
