"""Files that a release wrote open whole, and its interrupted runs go on."""

import json
import shutil

import numpy as np
import pytest
import torch

import lgan
from lgan.cli import main
from lgan.model.storage import read_file
from tests.model import user_cases
from tests.model.make_fixtures import FIXTURES

FOLDERS = sorted(FIXTURES.glob("format-*"))


@pytest.mark.parametrize("name", user_cases.CASES)
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_model_file_gives_the_samples_that_it_gave(folder, name):
    _, given, module = user_cases.CASES[name]
    numbers, others = json.loads((folder / "user_samples.json").read_text())[name]
    model = lgan.load(folder / f"{name}.lgan", module=module)
    samples = model.sample(user_cases.SAMPLES, given, seed=0, independent=True)
    found = user_cases.as_numbers(samples)
    np.testing.assert_allclose(found[0], numbers, rtol=1e-4, atol=1e-4)
    assert found[1] == others


@pytest.mark.parametrize("name", user_cases.INTERRUPTED)
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_an_interrupted_run_goes_on_from_its_weights_and_step(folder, name, tmp_path, monkeypatch):
    _, steps, stop = user_cases.INTERRUPTED[name]
    run = shutil.copytree(folder / name, tmp_path / name)
    saved = torch.load(run / "checkpoints" / "last.ckpt")["state_dict"]
    started = []

    def note(self, trainer, module):
        started.append(
            (trainer.global_step, {k: v.clone() for k, v in module.state_dict().items()})
        )

    monkeypatch.setattr("lgan.runs.training.Pictures.on_train_start", note)
    monkeypatch.setattr("lgan.runs.training.Pictures.on_train_batch_end", lambda *_: None)
    monkeypatch.setattr("lgan.runs.training.Pictures.on_train_end", lambda *_: None)
    assert main(["fit", "--resume", str(run)]) == 0
    [(step, weights)] = started
    assert step == stop
    assert all(weights[key].equal(saved[key]) for key in saved if key.startswith("model."))
    assert read_file(run)["global_step"] == steps
