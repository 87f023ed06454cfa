import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits

from lgan.data import ImageDataModule
from lgan.metrics import evaluate_images, evaluate_model, near_copies, unconditional, verdict
from lgan.metrics.unconditional import Labels
from lgan.report import fit_baseline

RNG = np.random.default_rng(0)
ORDER = RNG.permutation(1797)
DIGITS = torch.tensor(load_digits().images[ORDER, None], dtype=torch.float32)
CLASSES = torch.tensor(load_digits().target[ORDER])
TRAIN, TEST, FRESH = DIGITS[:1000], DIGITS[1000:1300], DIGITS[1300:]


class Counted:
    """Lazy images, which count how many of them are read."""

    def __init__(self, rows):
        self.shape, self.read = (rows, 1, 8, 8), 0

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, index):
        self.read += len(index)
        return DIGITS[index % len(DIGITS)]


def fitted(images, given=None, measure=None, **options):
    data = ImageDataModule(images, given, **options)
    data.measure_with(measure)
    data.setup()
    return fit_baseline(data), data


@pytest.mark.parametrize(
    ("samples", "phrases"),
    [
        (FRESH, ["No clear sign of memorising", "published FID"]),
        (torch.cat([TRAIN[:120] + 0.1, FRESH[:360]]), ["is memorising"]),
        (gaussian_filter(FRESH, (0, 0, 1, 1)), ["The fit is poor", "No clear sign of memorising"]),
    ],
)
def test_verdicts_on_generated_images(samples, phrases):
    text = " ".join(verdict(evaluate_images(samples, TRAIN, TEST)))
    assert all(phrase in text for phrase in phrases)
    assert ("poor" in text) == ("The fit is poor" in phrases)


def test_near_copies_tells_copies_from_plain_samples():
    train, test, fresh = (RNG.normal(size=(rows, 50)) for rows in (2000, 500, 500))
    assert near_copies(fresh, train, test) == pytest.approx(0.05, abs=0.035)
    assert near_copies(train[:100] + 0.3 * fresh[:100], train, test) == 1
    assert near_copies(0.3 * fresh, train, test) < 0.05
    repeated = np.tile(train[:5], (20, 1))
    assert near_copies(repeated, repeated, repeated) == 0


@pytest.mark.parametrize("shift", [0, 1])
def test_samples_of_the_wrong_class_are_caught(shift):
    labels = Labels((CLASSES[1300:] + shift) % 10, CLASSES[:1000], CLASSES[1000:1300])
    results = evaluate_images(FRESH, TRAIN, TEST, labels=labels)
    assert results["class_agreement"] == pytest.approx(1 - shift, abs=0.05)
    assert results["class_agreement_floor"] > 0.95
    assert ("miss their class" in " ".join(verdict(results))) == bool(shift)


def test_a_bounded_number_of_lazy_images_is_read(monkeypatch):
    monkeypatch.setattr(unconditional, "MAX_SET_VALUES", 64 * 50)
    monkeypatch.setattr(unconditional, "MAX_READ_VALUES", 64 * 300)
    train, test = Counted(100_000), Counted(5_000)
    results = evaluate_images(FRESH, train, test)
    assert train.read + test.read < 1_000
    assert "among 300 of the 100,000 training images" in " ".join(verdict(results))


def test_the_exact_posterior_of_denoising_is_calibrated():
    def measure(x, generator):
        return x + 2 * torch.randn(x.shape, generator=generator)

    model, data = fitted(RNG.normal(50, 2, (2500, 1, 4, 5)), measure=measure)
    results = evaluate_model(model, data)
    error = 2 * (1 + 1 / 32)  # The posterior's variance is half of the prior's.
    expected = 10 * np.log10(model.x_encoding.span**2 / error)
    assert results["psnr_mean"] == pytest.approx(expected, abs=0.3)
    assert results["averaging_gain"] == pytest.approx(2.5, abs=0.15)
    assert results["coverage_90"] == pytest.approx(0.9, abs=0.02)


def test_classes_make_a_generator_and_features_get_the_users_units():
    classes, seen = RNG.integers(3, size=600), []

    def features(images):
        seen.append(images.mean())
        return images.flatten(1)

    images = RNG.normal(100, 1, (600, 1, 3, 3)) + 4 * classes[:, None, None, None]
    results = evaluate_model(*fitted(images, classes), features=features)
    assert np.allclose(seen, 104, atol=1.5)
    assert "psnr_mean" not in results
    assert results["frechet"] < 2 * results["frechet_floor_max"]
    assert results["class_agreement"] > 0.98


def test_one_held_out_image_gets_a_verdict_and_no_figures():
    results = evaluate_model(*fitted(DIGITS[:12]))
    assert results == {"rows": 1}
    assert "Too few" in verdict(results)[0]
