"""The examples of the README, the manual and the docstrings run. See docs/contributing.md."""

import doctest
import functools
import random
import shutil
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer

from lgan.runs import training
from tests.docs.files import make_files
from tests.docs.pages import examples, run_page

ROOT = Path(__file__).parents[2]
# `make docs` writes index.md from the README.
MARKDOWN = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/index.md"})]
PAGES = [page for page in MARKDOWN if examples(page.read_text("utf-8"))]
# The examples of the released manual, which must keep working whatever today's pages show.
RELEASED = sorted(ROOT.glob("tests/released/pages/*.md"))
WITH_DOCTESTS = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("lgan/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]
STEPS = 4  # One for each stage of the default conditional model.


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    yield
    for name, module in list(sys.modules.items()):  # Another page may import one of that name.
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def brief_training(monkeypatch):
    """Every Trainer takes a few steps in this process, and W&B stays offline."""
    construct, open_wandb = Trainer.__init__, training.wandb_logger

    @functools.wraps(construct)  # The command line reads its options from the signature.
    def brief(self, **options):
        construct(self, **options | {"max_steps": STEPS, "devices": 1, "num_nodes": 1})

    monkeypatch.setattr(Trainer, "__init__", brief)
    monkeypatch.setattr(
        training, "wandb_logger", lambda folder, mode, run_id: open_wandb(folder, "offline", run_id)
    )


@pytest.mark.parametrize(
    "page", PAGES + RELEASED, ids=lambda page: f"{page.parent.name}/{page.name}"
)
def test_page(page):
    make_files(page.read_text("utf-8"))
    run_page(page)


@pytest.mark.parametrize("module", WITH_DOCTESTS)
def test_docstrings(module):
    failed, attempted = doctest.testmod(import_module(module), verbose=False)
    assert attempted > 0
    assert failed == 0


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```python\nx = 0\n```\n\n- In a list:\n  ```python\n  1 / x\n  ```", ZeroDivisionError),
        ("```sh\nlgan sample nowhere \\\n  -n 1 --out a.csv\n```", AssertionError),
        ("```\nlgan fit --config spiral --no_such_option 1\n```", AssertionError),
        ("```sh\npython examples/missing.py\n```", FileNotFoundError),
        ("<!-- not run: -->\n```python\n1 / 0\n```", ZeroDivisionError),
        ("<!-- not run: a GPU -->\n```python\nnope\n```\n```python\n1 / 0\n```", ZeroDivisionError),
    ],
)
def test_a_broken_example_fails(tmp_path, text, error):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(error):
        run_page(page)
