"""Options that were once ignored in silence, or that ended in a traceback."""

import numpy as np
import pytest
import torch

import lgan
from lgan.runs.trainers import build_trainer

X = np.random.default_rng(0).normal(size=(40, 2))


class Scored(lgan.SinkhornGAN):
    def row_scores(self, generated, x):
        raise AssertionError


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"wandb": "onlin"}, "wandb must be one of"),
        ({"wandb_data": True}, "need a run_dir"),
        ({"wandb_data": True, "wandb": "off", "run_dir": "run"}, "wandb is off"),
        ({"model": Scored}, "row_scores, which its base never calls"),
        ({"model": lgan.SinkhornGAN("local", data_batch_size=9)}, "data_batch_size would have no"),
        *(({"max_time": time}, "max_time must be") for time in (-1, True, "5m", np.inf, [1])),
    ],
)
def test_a_fit_refuses(options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lgan.InputError, match=cause):
        lgan.fit(X, particles=False, max_steps=1, **options)


def test_a_module_refuses_what_it_would_not_use():
    with pytest.raises(lgan.InputError, match="eps would have no effect"):
        lgan.SinkhornGAN("energy", eps=0.1)
    with pytest.raises(lgan.InputError, match="penalty would have no effect"):
        lgan.ConditionalWGAN("architecture", penalty=1.0)


@pytest.mark.parametrize("seconds", [5, "5", 1e-5, np.float32(2.5)])
def test_max_time_takes_seconds(seconds):
    callbacks = build_trainer({"max_time": seconds}).callbacks
    (timer,) = (callback for callback in callbacks if hasattr(callback, "time_remaining"))
    assert timer.time_remaining() == pytest.approx(float(seconds))


@pytest.mark.parametrize("eps", [1e-20, 1e-320])
def test_an_eps_below_rounding_is_one_line(eps):
    with pytest.raises(lgan.InputError, match="lost in the rounding"):
        lgan.sinkhorn_divergence(torch.tensor(X[:20]).float(), torch.tensor(X[20:]).float(), eps)
    with pytest.raises(lgan.TrainingError, match="Raise eps"):
        lgan.fit(X, model=lgan.SinkhornGAN("sinkhorn", eps=eps), particles=False, max_steps=1)
