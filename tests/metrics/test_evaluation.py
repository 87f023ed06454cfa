import math

import numpy as np
import pytest
import torch

from lgan import metrics
from lgan.errors import ConvergenceError, InputError
from lgan.metrics import evaluate_conditional, evaluate_samples
from lgan.metrics.verdicts import verdict


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape)).float()


TRAIN, TEST = normal(300, 2, seed=1), normal(120, 2, seed=2)


def conditional(rows, draws=99, dims=1):
    """Noise for the draws, the truth, and the mean that they share."""
    mean = 3 * normal(rows, dims, seed=3)
    return normal(rows, draws, dims), mean + normal(rows, dims, seed=4), mean[:, None]


def words(results):
    assert all(type(value) is float and math.isfinite(value) for value in results.values())
    return " ".join(verdict(results))


@pytest.mark.parametrize(
    ("samples", "phrases"),
    [
        (normal(300, 2), ["within the noise", "no clear difference", "No clear sign"]),
        (normal(300, 2) + 2, ["fit is poor", "easy to tell"]),
        (normal(300, 2) * 4, ["Samples stray"]),
        (normal(300, 2).abs(), ["miss parts"]),
        (TRAIN + 1e-4, ["is memorising"]),
    ],
)
def test_unconditional_verdicts(samples, phrases):
    text = words(evaluate_samples(samples, TRAIN, TEST))
    assert all(phrase in text for phrase in phrases), text


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("scale", [0, 1])
def test_tiny_and_constant_sets(rows, scale):
    text = words(evaluate_samples(scale * normal(50, 2), scale * TRAIN[:10], scale * TEST[:rows]))
    assert f"Only {rows} row" in text
    assert "poor" not in text
    noise, truth, mean = conditional(rows)
    text = words(evaluate_conditional(scale * (mean + noise), scale * truth))
    assert f"Only {rows} row" in text
    assert "too narrow" not in text


def test_no_held_out_rows():
    with pytest.raises(InputError, match="no held-out rows"):
        evaluate_samples(TRAIN, TRAIN, TEST[:0])


def test_an_unconverged_solve_is_not_reported(monkeypatch):
    def fail(*_):
        raise ConvergenceError("no")

    monkeypatch.setattr(metrics.unconditional, "sinkhorn_divergence", fail)
    results = evaluate_samples(TRAIN[:9], TRAIN, TEST)
    assert "sinkhorn" not in results
    assert "did not converge" in words(results)


def test_a_calibrated_model_scores_its_closed_forms():
    noise, truth, mean = conditional(4000)
    results = evaluate_conditional(mean + noise, truth)
    assert results["crps"] == pytest.approx(1 / math.sqrt(math.pi), rel=0.05)
    assert results["crps_skill"] == pytest.approx(1 - 1 / math.sqrt(10), abs=0.02)
    assert results["rmse"] == pytest.approx(1, abs=0.05)
    assert words(results).count("about as they should") == 2


@pytest.mark.parametrize(
    ("spread", "uses_condition", "phrase"),
    [
        (0.5, True, "too narrow"),
        (2, True, "too wide"),
        (0.1, True, "miscalibrated"),
        (math.sqrt(10), False, "not clearly better than ignoring"),
        (0.1, False, "The model is poor"),
        (torch.tensor([0.6, 1.7]), True, "in one column"),
    ],
)
def test_conditional_faults_are_named(spread, uses_condition, phrase):
    noise, truth, mean = conditional(400, dims=2)
    assert phrase in words(evaluate_conditional(uses_condition * mean + spread * noise, truth))


def test_the_same_gap_is_chance_on_few_rows_and_a_fault_on_many():
    results = {"crps": 1, "tarp": 0, "columns": 1, "coverage_90": 0.8, "coverage_90_worst": 0.8}
    assert "80% of held-out rows: chance" in verdict(results | {"rows": 30})[-2]
    assert "too narrow" in verdict(results | {"rows": 300})[0]


def test_constant_columns_do_not_dilute_a_fault():
    noise, truth, mean = conditional(200)
    padded = (torch.nn.functional.pad(v, (0, 9), value=0.1) for v in (mean + noise / 3, truth))
    assert evaluate_conditional(*padded) == evaluate_conditional(mean + noise / 3, truth)


def test_large_inputs_are_subsampled_in_matching_rows(monkeypatch):
    monkeypatch.setattr(metrics.conditional, "MAX_CONDITIONAL_VALUES", 20_000)
    noise, truth, mean = conditional(500, draws=300)
    results = evaluate_conditional(mean + noise, truth)
    assert results["rows"] == 100
    assert results["crps"] < 0.7


def test_the_verdict_says_when_only_some_rows_were_searched(monkeypatch):
    assert "looked for" not in words(evaluate_samples(TEST[:20] + 0.1, TRAIN, TEST))
    monkeypatch.setattr(metrics.unconditional, "MAX_ROWS", 20)
    monkeypatch.setattr(metrics.unconditional, "MAX_SEARCHED_ROWS", 100)
    assert "100 of the 300 training rows" in words(evaluate_samples(TEST + 0.1, TRAIN, TEST))


def test_a_bounded_number_of_columns_is_checked(monkeypatch):
    monkeypatch.setattr(metrics.tables, "MOST_COLUMNS", 5)
    assert evaluate_samples(*normal(3, 12, 70))["checked_columns"] == 5
