"""Every name that the released manual or its API reference shows can still be imported."""

import pkgutil
from pathlib import Path

NAMES = (Path(__file__).parent / "names.txt").read_text().split()


def test_every_released_name_imports():
    assert len(NAMES) > 100
    assert all(pkgutil.resolve_name(name) is not None for name in NAMES)
