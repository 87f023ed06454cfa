"""Root may write anywhere, so a mock stands for a package and a HOME that are read-only."""

import errno
import runpy
import tempfile

import numba
import pytest

from lgan.transport import blocks, tree
from lgan.transport.compiled import compiled


def double(x):
    return 2 * x


def test_the_large_solves_kernels_need_no_cache(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)  # How Numba tries a folder.
    with pytest.raises(RuntimeError, match="cannot cache function"):
        numba.njit(cache=True)(double)
    for module in (tree, blocks):
        runpy.run_path(module.__file__)
    assert compiled()(double)(2) == 4
