import json

import numpy as np
import pytest
import torch

import lgan
from lgan.data import SBIBM_TASKS
from lgan.encoding import fit_encoding, restore_encoding
from lgan.errors import ExtrapolationWarning

RNG = np.random.default_rng(0)


def ring(n):
    angle = RNG.uniform(0, 2 * np.pi, n)
    return np.c_[np.cos(angle), np.sin(angle)] + RNG.normal(0, 0.03, (n, 2))


def decays(n):
    return np.exp(-RNG.uniform(0, 0.1, (n, 1)) * np.arange(40)) + RNG.normal(0, 0.02, (n, 40))


@pytest.mark.parametrize(
    ("rows", "odd"),
    [(ring, np.zeros(2)), (decays, np.exp(-np.arange(40) * np.tile([0.02, 0.08], 20)))],
)
def test_a_row_of_ordinary_values_can_be_unlike_all_rows(rows, odd):
    known = rows(2_000)
    description = json.loads(json.dumps(fit_encoding(known, given=True).describe()))
    encoding, new = restore_encoding(description), known[:20]
    assert not encoding.outside(new)
    new[6] = odd
    (message,) = encoding.outside(new)
    assert message.startswith("1 condition(s), such as row 7, are unlike any")


@pytest.mark.parametrize("task", SBIBM_TASKS)
def test_new_simulations_are_hardly_ever_unlike_the_old(task):
    y = SBIBM_TASKS[task](12_000, torch.Generator().manual_seed(0))[1]
    encoding = fit_encoding(y[:2_000], given=True)
    assert (encoding.support.distances(encoding.encode(y[2_000:]).numpy()) > 1).mean() < 1e-3


def test_constant_and_repeated_rows_are_covered():
    rows = np.c_[np.ones(1_200), RNG.integers(2, size=1_200), np.arange(1_200) == 5] / 2
    assert not fit_encoding(rows, given=True).outside(rows)


def test_a_saved_model_warns(tmp_path):
    y = ring(1_200)
    lgan.fit(y[:, :1], given=y, max_steps=3).save(tmp_path / "model.pt")
    with pytest.warns(ExtrapolationWarning, match="as a whole"):
        lgan.load(tmp_path / "model.pt").sample(3, given=[[0.0, 0.0]])
