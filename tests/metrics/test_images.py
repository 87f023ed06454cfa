import math
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from lgan.errors import InputError
from lgan.metrics import (
    averaging_gain,
    evaluate_image_posterior,
    pixel_coverage,
    psnr,
    ssim,
    verdict,
)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def posterior(spread=1.0, rows=200):
    """Unit noise around a mean that the condition gives, of which the samples show `spread`."""
    mean, noise = 3 * normal(rows, 1, 1, 8, 8, seed=1), normal(rows, 33, 1, 8, 8)
    return mean + spread * noise[:, 1:], mean[:, 0] + noise[:, 0]


def test_psnr_pools_the_error_and_does_not_wrap_bytes():
    truth = np.full((2, 1, 4, 4), 100, np.uint8)
    images = truth.copy()
    images[1] = 80
    assert psnr(images, truth, 255) == pytest.approx(10 * math.log10(255**2 / 200), rel=1e-6)


@pytest.mark.parametrize("offset", [0, 1e5])
def test_ssim_is_wangs_formula(offset):
    rng = np.random.default_rng(0)
    a = rng.random((3, 2, 14, 23)) + offset
    b = a + rng.normal(0, 0.2, a.shape)

    def local(values):
        return gaussian_filter(values, (0, 0, 1.5, 1.5), mode="mirror", truncate=3.5)

    p, q = a - offset, b - offset
    covariance = local(p * q) - local(p) * local(q)
    variances = local(p * p + q * q) - local(p) ** 2 - local(q) ** 2
    brightness = (2 * local(a) * local(b) + 0.01**2) / (local(a) ** 2 + local(b) ** 2 + 0.01**2)
    expected = brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2)
    assert ssim(b, a, 1) == pytest.approx(expected.mean(), abs=1e-4)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 4), st.integers(1, 13), st.integers(1, 13))
def test_ssim_takes_any_shape(channels, height, width):
    truth = normal(2, channels, height, width).sigmoid()
    assert ssim(truth, truth, 1) == pytest.approx(1, abs=1e-3)
    assert ssim(truth / 2, truth, 1) < 0.9


def test_the_gain_is_the_mean_over_all_choices_of_eight():
    samples, truth = normal(3, 10, 1, 2, 2).double(), normal(3, 1, 2, 2, seed=1).double()
    errors = samples - truth[:, None]
    eights = [errors[:, chosen].mean(1).square().mean() for chosen in combinations(range(10), 8)]
    expected = 10 * math.log10(errors.square().mean() / np.mean(eights))
    assert averaging_gain(samples, truth) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("spread", "phrases"),
    [
        (1.0, ["spread is about right", "about as they should"]),
        (0.5, ["too alike", "too narrow"]),
        (2.0, ["vary too much", "too wide"]),
    ],
)
def test_a_gaussian_posterior_scores_its_closed_forms(spread, phrases):
    results = evaluate_image_posterior(*posterior(spread), span=20)
    single, eight, mean = (1 + spread**2 / draws for draws in (1, 8, 32))
    assert results["averaging_gain"] == pytest.approx(10 * math.log10(single / eight), abs=0.1)
    assert results["psnr_sample"] == pytest.approx(10 * math.log10(400 / single), abs=0.15)
    assert results["psnr_mean"] == pytest.approx(10 * math.log10(400 / mean), abs=0.15)
    norm = math.sqrt(2) * math.exp(math.lgamma(32.5) - math.lgamma(32))  # Of 64 unit normals.
    energy = norm * (math.sqrt(single) - spread / math.sqrt(2))
    assert results["energy_score"] == pytest.approx(energy, rel=0.03)
    assert results["ssim_mean"] > results["ssim_sample"]
    assert all(phrase in " ".join(verdict(results)) for phrase in phrases)


def test_standard_errors_allow_for_pixels_that_err_together():
    def results(seed):
        values = normal(40, 21, 1, 1, 1, seed=seed).expand(-1, -1, -1, 3, 3)
        return evaluate_image_posterior(values[:, 1:], values[:, 0], 8)

    runs = [results(seed) for seed in range(60)]
    for name in ("coverage_90", "averaging_gain"):
        stated = np.mean([run[f"{name}_error"] for run in runs])
        assert np.std([run[name] for run in runs]) == pytest.approx(stated, rel=0.3)


@pytest.mark.parametrize("spread", [1.0, 0.3])
def test_known_pixels_do_not_change_the_coverage(spread):
    samples, truth = posterior(spread)
    known = normal(200, 9, 8, 8, seed=2)
    rounded = known[:, None] + 1e-6 + 1e-7 * normal(200, 32, 9, 8, 8)
    padded = torch.cat([samples, rounded], 2), torch.cat([truth, known], 1)
    assert pixel_coverage(*padded, 20) == pytest.approx(pixel_coverage(samples, truth, 20))


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_a_true_model_of_mostly_black_pixels_is_calibrated(level):
    samples, truth = ((part - 3).clamp(0, 4).round() for part in posterior(rows=600))
    assert (truth == 0).double().mean() > 0.8
    assert pixel_coverage(samples, truth, 4, level) == pytest.approx(level, abs=0.01)


def test_a_model_with_no_spread_is_caught_unless_it_is_exact():
    samples, truth = posterior(0.0)
    results = evaluate_image_posterior(samples, truth, 20)
    assert results["coverage_90"] < 0.01
    assert results["averaging_gain"] == pytest.approx(0, abs=1e-6)
    exact = evaluate_image_posterior(samples, samples[:, 0], 20)
    assert "coverage_90" not in exact
    assert "no spread to check" in " ".join(verdict(exact))


def test_bad_input_is_refused():
    samples, truth = posterior(rows=3)
    with pytest.raises(InputError, match="span must be"):
        psnr(truth, truth, 0)
    with pytest.raises(InputError, match="one shape"):
        ssim(truth[..., :4], truth, 1)
    with pytest.raises(InputError, match="channels, height, width"):
        psnr(truth[:, 0], truth[:, 0], 1)
    samples[0, 0, 0, 0, 0] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        pixel_coverage(samples, truth, 1)
