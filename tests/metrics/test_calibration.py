import numpy as np
import pytest
import torch
from scipy import stats

from lgan.errors import InputError
from lgan.metrics import calibration_ranks, interval_coverage, tarp, tarp_levels

COLUMNS = {
    "continuous": lambda rng, shape: rng.normal(size=shape),
    "counts": lambda rng, shape: rng.poisson(0.7, size=shape),
    "constant": lambda rng, shape: np.full(shape, 1000.1),
}


def calibrated(kind, draws=39, dims=1):
    values = torch.from_numpy(COLUMNS[kind](np.random.default_rng(0), (4000, draws + 1, dims)))
    return values[:, 1:], values[:, 0]


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_calibrated_model_passes_on_any_kind_of_column(kind):
    samples, truth = calibrated(kind)
    for level in (0.5, 0.83, 0.9):
        assert interval_coverage(samples, truth, level) == pytest.approx(level, abs=0.02)
    counts = calibration_ranks(samples, truth).flatten().bincount()
    assert len(counts) == 40
    assert stats.chisquare(counts).pvalue > 0.001
    assert tarp(samples, truth) < 0.03


def test_coverage_of_a_narrow_gaussian_matches_its_closed_form():
    samples, truth = calibrated("continuous", draws=299)
    expected = 2 * stats.norm.cdf(stats.norm.ppf(0.95) / 2) - 1
    assert interval_coverage(samples / 2, truth) == pytest.approx(expected, abs=0.02)
    assert interval_coverage(samples * 0, truth) == pytest.approx(0)


def test_ranks_count_the_draws_below():
    samples = torch.tensor([[3.0, 1, 2]]).expand(3, 3)
    assert calibration_ranks(samples, torch.tensor([0, 2.5, 9])).tolist() == [[0], [2], [3]]


def test_tarp_sees_a_wrong_dependence_that_each_column_hides():
    samples, truth = calibrated("continuous", dims=4)
    samples = samples[..., :1].expand(-1, -1, 4)
    assert interval_coverage(samples, truth) == pytest.approx(0.9, abs=0.02)
    expected = stats.kstest(tarp_levels(samples, truth), "uniform").statistic
    assert tarp(samples, truth) == pytest.approx(expected)
    assert expected > 0.05


def test_an_interval_wider_than_the_draws_is_refused():
    with pytest.raises(InputError, match="need 19 draws"):
        interval_coverage(*calibrated("continuous", draws=18))
    with pytest.raises(InputError, match="level"):
        interval_coverage(*calibrated("continuous"), level=90)
