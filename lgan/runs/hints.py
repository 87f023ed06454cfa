"""What a mistyped or misplaced option of `lgan.fit` or `lgan fit` was probably meant to be."""

import difflib
import inspect
from collections.abc import Iterable

from lgan import modules


def module_options() -> set[str]:
    """The arguments of lgan's own modules."""
    signatures = (inspect.signature(getattr(modules, name)) for name in modules.__all__)
    parameters = (p for signature in signatures for p in signature.parameters.values())
    return {p.name for p in parameters if p.kind is not p.VAR_KEYWORD}


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence to append, or nothing. `steps` finds `--trainer.max_steps`, by its last part."""
    by_last_part = {_last_part(name): name for name in sorted(known, key=len, reverse=True)}
    nearest = difflib.get_close_matches(_last_part(typed), by_last_part, n=1, cutoff=0.7)
    return f" Did you mean {by_last_part[nearest[0]]}?" if nearest else ""


def _last_part(name: str) -> str:
    return name.lstrip("-").rpartition(".")[2].lower()
