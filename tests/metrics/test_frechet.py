import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits

from lgan.errors import InputError
from lgan.metrics import RandomFeatures, frechet_distance, frechet_with_floor
from lgan.metrics.features import thumbnails

RNG = np.random.default_rng(0)
ORDER = RNG.permutation(1797)
DIGITS, CLASSES = load_digits().images[ORDER, None], load_digits().target[ORDER]


def test_the_distance_matches_scipys_matrix_root():
    a, b = (RNG.normal(size=(200, 6)) @ RNG.normal(size=(6, 6)) + shift for shift in (1e6, 1e6 + 1))
    first, second = np.cov(a.T), np.cov(b.T)
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(
        first + second - 2 * sqrtm(first @ second).real
    )
    assert frechet_distance(a, b) == pytest.approx(expected, rel=1e-8)


def test_a_users_features_get_the_images_as_they_are():
    real = RNG.normal(size=(50, 2, 3, 3))
    result = frechet_with_floor(real + 2, real, real, features=lambda images: images.mean((2, 3)))
    assert tuple(result) == pytest.approx((8, 0), abs=1e-5)


def test_the_default_features_rank_blur_noise_and_dropped_classes():
    real, honest, others = DIGITS[:500], DIGITS[500:1000], DIGITS[1000:]
    features = RandomFeatures(real)

    def ratio(images):
        distance, floor = frechet_with_floor(images, real, honest, features)
        return distance / floor

    noise = RNG.normal(size=others.shape)
    assert 0.5 < ratio(others) < 2
    assert 2 < ratio(others + noise) < ratio(others + 4 * noise) / 2
    slight, bad = (ratio(gaussian_filter(others, (0, 0, width, width))) for width in (0.5, 1))
    assert 2 < slight < bad / 2
    assert ratio(DIGITS[500:][CLASSES[500:] < 6]) > 2.5


def test_the_floor_is_taken_at_the_samples_size():
    few, many = (frechet_with_floor(DIGITS[-n:], DIGITS[:500], DIGITS[500:1200]) for n in (30, 500))
    assert few.floor > 4 * many.floor
    assert few.distance == pytest.approx(few.floor, rel=0.5)


def test_the_default_ignores_units_autocast_and_the_global_state():
    samples, real = DIGITS[:40], DIGITS[40:120]
    state = torch.get_rng_state()
    expected = frechet_with_floor(samples, real)
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(5)
    with torch.autocast("cpu"), torch.inference_mode():
        found = frechet_with_floor(100 * samples - 7, 100 * real - 7)
    assert tuple(found) == pytest.approx(list(map(float, expected)), rel=1e-3)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 70), (9, 33, 5)])
def test_any_shape_and_blank_images_are_scored(shape):
    blank = np.zeros((4, *shape))
    assert tuple(frechet_with_floor(blank, blank)) == (0, 0)
    assert frechet_with_floor(RNG.normal(size=blank.shape), blank).distance > 0


@pytest.mark.parametrize("shape", [(3, 256, 200), (1, 1, 9000), (1, 5000, 2), (200, 9, 9)])
def test_thumbnails_are_small_and_keep_the_mean(shape):
    small = thumbnails(torch.full((1, *shape), 3.0))
    assert 256 < small.numel() <= 1024
    assert small.unique().tolist() == [3]


def test_too_many_features_are_refused():
    with pytest.raises(InputError, match="Pool the feature"):
        frechet_distance(torch.zeros(3, 5000), torch.zeros(3, 5000))
