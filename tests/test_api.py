import io
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback

import lgan
from lgan.cli import main
from lgan.latents import FixedLatent, Particles

X, Y = np.random.default_rng(0).normal(size=(2, 60, 2))
FRAME = pd.DataFrame({"a": X[:, 0], "kind": pd.Categorical(["u", "v"] * 30), "b": X[:, 1]})


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("lgan.runs.training.Pictures", lambda directory: None)


def fit(*data, **options):
    return lgan.fit(*data, **{"max_steps": 3, "wandb": "off"} | options)


def test_every_export_loads():
    assert all(callable(getattr(lgan, name)) for name in lgan.__all__)
    assert lgan.transport.sinkhorn_divergence is lgan.sinkhorn_divergence
    assert not hasattr(lgan, "nothing")


def test_a_plain_fit_prints_its_recipe_and_leaves_no_trace(capfd, caplog, recwarn):
    state = torch.get_rng_state()
    model = lgan.fit(X, max_steps=3)
    assert model.sample(5, seed=0).shape == (5, 2)
    assert model.origin["recipe"]["rows"] == len(X)
    assert not model.training
    assert not list(Path().iterdir())
    assert torch.equal(torch.get_rng_state(), state)
    out, err = capfd.readouterr()
    assert (out, caplog.text, recwarn.list) == ("", "", [])
    assert re.fullmatch("Recipe: latent mixture in 2-D; .*; seed 0\n", err)


def test_the_seed_decides_the_model():
    first, same, other = (fit(X, seed=seed).sample(4, seed=0) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, same)
    np.testing.assert_array_equal(first, fit(X, seed=1, model=lgan.SinkhornGAN()).sample(4, seed=0))
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("options", "module", "latent"),
    [
        ({}, "SinkhornGAN", Particles),
        ({"particles": False}, "SinkhornGAN", FixedLatent),
        ({"callbacks": lgan.ParticleLatent(3)}, "SinkhornGAN", Particles),
        ({"given": Y, "particles": False}, "KernelScoreGAN", FixedLatent),
        ({"given": Y, "model": lgan.ConditionalWGAN}, "ConditionalWGAN", FixedLatent),
        ({"given": Y, "model": lgan.ConditionalWGAN, "particles": True}, "WGAN", Particles),
    ],
)
def test_the_module_and_the_latent(options, module, latent):
    model = fit(X, **options)
    assert model.origin["class"].endswith(module)
    assert isinstance(model.latent, latent)


def test_a_table_says_how_it_was_read(capsys):
    model = fit(FRAME, target=["b"], kinds={"kind": "ignore"})
    assert "kind: left out" in capsys.readouterr().err
    assert list(model.sample(2, given=FRAME[["a"]][:3])) == ["a", "b"]


def test_the_bar_shows_the_phase_and_the_score(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    fit(X, max_steps=25)
    last = terminal.getvalue().rpartition("\r")[2]
    assert last.startswith("generator")
    assert "25/25" in last
    assert "held-out score" in last


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X, {"given": Y[:5]}),
        (X, {"model": "SinkhornGAN"}),
        (X, {"particles": 50}),
        (X, {"max_step": 3}),
        (X, {"particles": False, "callbacks": [lgan.ParticleLatent()]}),
        (X, {"wandb": "loud"}),
        ("file.csv", {"given": Y}),
        (lgan.data.SpiralDataModule(), {"test_fraction": 0.2}),
    ],
)
def test_bad_input_leaves_no_folder(x, options):
    with pytest.raises(lgan.InputError):
        fit(x, run_dir="run", **options)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "data",
    [
        (torch.tensor(X).float(),),
        (X, np.array(["u", "v"] * 30)),
        (FRAME["b"], FRAME[["a", "kind"]]),
        (lgan.data.SpiralDataModule(60, standardize=False),),
        ("frame.csv",),
    ],
)
def test_the_commands_open_a_run_folder_that_has_moved(data):
    FRAME.to_csv("frame.csv", index=False)
    model = fit(*data, run_dir="run", seed=2, particles=lgan.ParticleLatent(4))
    assert main(["fit", "--config", "run/config.yaml", "--run_dir", "again"]) == 0
    shutil.move("run", "moved")
    assert main(["test", "moved"]) == 0
    for folder in ("moved", "again"):
        torch.testing.assert_close(
            lgan.load(folder).state_dict(), model.state_dict(), atol=0, rtol=0
        )
    assert main(["fit", "--resume", "moved", "--trainer.max_steps", "5"]) == 0


def test_what_a_folder_cannot_keep_is_said(capsys):
    fit(X, run_dir="callback", callbacks=[Callback()])
    assert main(["fit", "--resume", "callback"]) == 2
    assert "trainer.callbacks" in capsys.readouterr().err
    mixed = FRAME.assign(kind=["u", 1] * 30)
    with pytest.warns(UserWarning, match="can't be kept"):
        fit(mixed, run_dir="mixed", kinds={"kind": "category"})
    assert main(["test", "mixed"]) == 2
    assert "came from memory" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("x", "options", "fix"),
    [
        (X, {"max_step": 3}, "Did you mean max_steps"),
        (X, {"y": Y}, "Did you mean given"),
        (X, {"lr": 0.1}, r"model=lgan.MODULE\(lr="),
        ((X, Y), {}, "given=y"),
        (lambda n: (X[:n], Y[:n]), {}, "SimulatorDataModule"),
        (FRAME, {"given": "kind"}, "as target"),
        (FRAME, {"given": ["a", "kind"]}, "as target"),
    ],
)
def test_a_first_mistake_is_told_its_fix(x, options, fix):
    with pytest.raises(lgan.InputError, match=fix):
        fit(x, **options)


def test_a_transposed_array_does_not_train_unnoticed():
    with pytest.warns(UserWarning, match="2 rows.*transpose"):
        fit(X.T)
