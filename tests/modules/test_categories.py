"""A category as the target: its probabilities are the network's own, and it sees jumps."""

import numpy as np
import pandas as pd
import pytest
import torch

import lgan
from lgan.nets.intervals import Intervals

RANDOM = np.random.default_rng(0)
SIZE = RANDOM.normal(size=1200)
CHANCE = 1 / (1 + np.exp(-3 * SIZE))
FRAME = pd.DataFrame({"size": SIZE, "sold": RANDOM.random(1200) < CHANCE})
FRAME["rooms"] = np.where(FRAME.sold, RANDOM.choice([2, 3], 1200), RANDOM.choice([1, 2, 3], 1200))


@pytest.fixture(scope="module")
def model():
    options = {"target": ["sold", "rooms"], "rules": False, "enable_progress_bar": False}
    return lgan.fit(FRAME, max_steps=120, **options)


def test_probabilities_are_never_zero_and_are_near_the_true_ones(model):
    first, second = (model.predict(FRAME[["size"]], draws=2, seed=seed) for seed in range(2))
    assert first.sold_p_True.equals(second.sold_p_True)
    assert 0 < first.sold_p_True.min() < 0.01
    assert np.abs(first.sold_p_True - CHANCE).mean() < 0.03
    assert np.allclose(first.sold_p_True + first.sold_p_False, 1)


def test_they_are_the_shares_of_the_samples(model):
    found = model.predict({"size": [0.2]}, quantiles=[0.5]).iloc[0]
    samples = model.sample(20_000, {"size": [0.2]}, seed=0)
    assert found.sold_p_True == pytest.approx(samples.sold.mean(), abs=0.01)
    assert found.rooms_mean == pytest.approx(samples.rooms.mean(), abs=0.02)
    assert found["rooms_q0.5"] == samples.rooms.median()


def test_a_code_among_amounts_is_found_and_a_smooth_trend_is_left_alone():
    y = torch.tensor(np.c_[SIZE, RANDOM.integers(0, 40, 1200) / 20], dtype=torch.float32)
    x = torch.tensor(FRAME.sold.to_numpy(float))[:, None]
    intervals = Intervals(4)
    intervals.fit(x, y)
    assert not intervals(y).any()
    is_coded = y[:, 1] == 17 / 20
    intervals.fit(x + 2 * is_coded[:, None], y)
    assert torch.equal(intervals(y)[:, 0] > 0, is_coded)
    assert not torch.isin(intervals.ends[:, 0], y).any()
