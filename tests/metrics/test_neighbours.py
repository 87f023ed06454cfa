from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import mannwhitneyu

from lgan.errors import InputError
from lgan.metrics import closeness_to_train, copy_rate, neighbours, precision_recall


def clouds(*sizes, dim=3):
    rng = np.random.default_rng(0)
    return [torch.from_numpy(rng.normal(size=(size, dim))) for size in sizes]


def share_inside(queries, points, k):
    radii = np.sort(cdist(points, points), axis=1)[:, k]
    return (cdist(queries, points) <= radii).any(axis=1).mean()


@pytest.mark.parametrize("offset", [0, 1000])
def test_precision_and_recall_match_brute_force_in_chunks(offset, monkeypatch):
    monkeypatch.setattr(neighbours, "VALUES_PER_CHUNK", 1000)
    samples, real = clouds(150, 110)
    samples, real = (samples * 0.02 + offset).float(), (real * 0.01 + offset).float()
    precision, recall = precision_recall(samples, real, k=3)
    assert precision == pytest.approx(share_inside(samples, real, 3))
    assert recall == pytest.approx(share_inside(real, samples, 3))
    assert precision < recall


def test_duplicates_lie_inside_their_own_support():
    points = clouds(5, dim=40)[0].repeat(10, 1)
    assert precision_recall(points, points) == (1, 1)


lattice = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=6)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(lattice, lattice, lattice)
def test_copy_rate_is_the_mean_over_all_equal_subsets(samples, train, held_out):
    size = min(len(train), len(held_out))
    signs = [
        np.sign(cdist(samples, b).min(axis=1) - cdist(samples, a).min(axis=1))
        for a in combinations(train, size)
        for b in combinations(held_out, size)
    ]
    shifted = (torch.tensor(points) + 1000 for points in (samples, train, held_out))
    assert copy_rate(*shifted) == pytest.approx((np.mean(signs) + 1) / 2)


def test_copies_and_honest_samples():
    samples, train, held_out = clouds(1000, 1000, 1000)
    assert copy_rate(train, train, held_out) == pytest.approx(1)
    assert copy_rate(samples, train, held_out) == pytest.approx(0.5, abs=0.05)


def test_closeness_still_sees_copies_when_few_rows_are_held_out():
    train, held_out = clouds(1000, 100)
    assert copy_rate(train, train, held_out) == pytest.approx(0.55, abs=0.02)
    assert closeness_to_train(train, train, held_out) == 1


def test_closeness_is_the_mann_whitney_statistic_with_ties():
    samples, train, held_out = (cloud.mul(2).round() for cloud in clouds(60, 80, 40))
    u = mannwhitneyu(cdist(held_out, train).min(axis=1), cdist(samples, train).min(axis=1))
    assert closeness_to_train(samples, train, held_out) == pytest.approx(u.statistic / 2400)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (torch.zeros(9, 2), "same number of columns"),
        (torch.zeros(3, 3), "samples has 3 rows"),
        (torch.full((9, 3), torch.nan), "NaN"),
    ],
)
def test_bad_clouds_are_refused(samples, message):
    with pytest.raises(InputError, match=message):
        precision_recall(samples, torch.zeros(9, 3))
