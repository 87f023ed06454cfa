import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lgan.cli import main


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def lgan_command(capsys):
    """Runs a command line in this process, and checks its exit status."""

    def run(line, status=0):
        capsys.readouterr()
        returned = main(line.split() if isinstance(line, str) else line)
        out, err = capsys.readouterr()
        assert returned == status, err
        if status == 2:
            assert len(err.splitlines()) == 1, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def no_pictures(monkeypatch):
    """Drawing takes longer than these runs train, and has tests of its own."""
    monkeypatch.setattr("lgan.runs.training.Pictures", lambda directory: None)


@pytest.fixture
def fit(lgan_command, no_pictures):
    """A very short fit into the folder "run"."""
    quick = "fit --trainer.max_steps 4 --wandb off --run_dir run"
    return lambda line, status=0: lgan_command(f"{quick} {line}", status)


@pytest.fixture
def table(tmp_path):
    random = np.random.default_rng(0)
    dose = random.uniform(1, 9, 120).round(2)
    columns = {"dose": dose, "arm": random.choice(["a", "b"], 120)}
    frame = pd.DataFrame(columns | {"effect": (dose + random.normal(size=120)).round(3)})
    frame.to_csv(tmp_path / "trial.csv", index=False)
    return frame
