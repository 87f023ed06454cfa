import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

from lgan.errors import InputError
from lgan.metrics import crps, energy_score, inputs, scores, spread_error_ratio


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


def brute_energy(samples, truth):
    pairs = zip(samples, truth, strict=True)
    return np.mean(
        [cdist(draws, row[None]).mean() - pdist(draws).mean() / 2 for draws, row in pairs]
    )


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(1, 5), st.integers(2, 40), st.integers(1, 4), st.sampled_from([0, 1000]))
def test_scores_match_their_definitions(rows, draws, dims, offset):
    samples = (normal(rows, draws, dims) / 100 + offset).float()
    truth = (normal(rows, dims, seed=1) / 100 + offset).float()
    columns = [brute_energy(samples[..., [at]], truth[:, [at]]) for at in range(dims)]
    assert crps(samples, truth) == pytest.approx(np.mean(columns), abs=1e-9)
    assert energy_score(samples, truth) == pytest.approx(brute_energy(samples, truth), abs=1e-9)


def test_chunks_change_nothing(monkeypatch):
    monkeypatch.setattr(inputs, "VALUES_PER_CHUNK", 200)
    monkeypatch.setattr(scores, "VALUES_PER_CHUNK", 200)
    samples, truth = normal(7, 30, 2), normal(7, 2, seed=1)
    assert energy_score(samples, truth) == pytest.approx(brute_energy(samples, truth))


def test_two_draws_are_enough_to_be_unbiased():
    samples, truth = normal(50_000, 2), normal(50_000, seed=1)
    assert crps(samples, truth) == pytest.approx(1 / math.sqrt(math.pi), rel=0.02)
    assert spread_error_ratio(samples, truth) == pytest.approx(1, rel=0.02)


def test_spread_ratio_ignores_units_and_constant_columns():
    units = torch.tensor([1, 1000, 0])
    samples, truth = normal(2000, 50, 3) * units / 2, normal(2000, 3, seed=1) * units
    assert spread_error_ratio(samples + 0.1, truth + 0.1) == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (torch.zeros(5, 4, 2), r"\(5, 4, 2\) and \(4, 2\)"),
        (torch.zeros(4, 1, 2), "2 draws"),
        (torch.full((4, 5, 2), torch.inf), "infinity"),
    ],
)
def test_bad_draws_are_refused(samples, message):
    with pytest.raises(InputError, match=message):
        crps(samples, torch.zeros(4, 2))
