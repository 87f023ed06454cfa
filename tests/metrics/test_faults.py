"""Faults planted in rows of a known law. The verdict must name each, and pass the law itself."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest, fisher_exact

from lgan.encoding.column import Column
from lgan.errors import InputError
from lgan.metrics import evaluate_conditional, evaluate_samples, findings, verdict
from lgan.metrics.chance import chance_of_gap, chance_of_share, independent_rows
from lgan.metrics.classifier import check_classifier
from lgan.metrics.leaks import check_leaks
from lgan.metrics.predictions import Predicted, evaluate_predicted
from lgan.metrics.shares import check_shares
from lgan.metrics.tables import Tables, Values, numbered_columns


def people(n, seed):
    random = np.random.default_rng(seed)
    age = np.where(random.random(n) < 0.15, random.normal(75, 3, n), random.normal(40, 7, n))
    net, tax = random.lognormal(0.02 * age + 6, 0.3).round(), random.uniform(0, 900, n).round()
    job = random.choice(["nurse", "clerk", "cook"], n)
    columns = {"age": age.round(1), "net": net, "tax": tax, "total": net + tax, "job": job}
    return pd.DataFrame(columns | {"fraud": random.random(n) < 0.06})


TRAIN, TEST, NEW = people(900, 0), people(100, 1), people(1000, 2)
SOME = np.arange(len(NEW)) % 20 == 0


def faults(results):
    return [finding.text for finding in findings(results) if finding.severity]


def test_new_real_rows_pass_and_the_verdict_says_what_it_could_miss():
    results = evaluate_samples(NEW, TRAIN, TEST)
    assert not faults(results)
    assert results["c2st_rows"] == 1000
    assert "could miss a fault in up to 9% of the samples" in " ".join(verdict(results))


@pytest.mark.parametrize(
    ("samples", "worst"),
    [
        (NEW.assign(total=NEW.total + SOME), "5.0% of samples break a rule"),
        (NEW.assign(age=NEW.age.to_numpy()[::-1]), "have a correlation of"),
        (NEW.assign(fraud=NEW.fraud | (np.arange(1000) % 14 == 0)), "fraud is True in 1"),
        (NEW[NEW.age < 62], "age is over"),
        (pd.concat([NEW[~SOME], TRAIN[:50]]), "Real rows come back"),
        (NEW.assign(age=NEW.age.mask(SOME)), "age is missing in 5.0% of samples, but in 0%"),
        (NEW.assign(job=NEW.job.mask(SOME, "pilot")), "job is a rare or new level"),
    ],
    ids=["sum", "shuffled", "flag", "mode", "copies", "missing", "level"],
)
def test_the_worst_fault_comes_first(samples, worst):
    assert worst in verdict(evaluate_samples(samples, TRAIN, TEST))[0]


def test_one_smooth_column_raises_no_alarm_and_reversed_arrays_are_read():
    rows = np.random.default_rng(0).normal(size=(1100, 1))[::-1]
    assert not faults(evaluate_samples(rows[:500], rows[500:1000], rows[1000:]))


def test_identifiers_mark_groups_and_must_not_come_back():
    def visits(seed, count):
        frame = people(count, seed).assign(patient_id=np.arange(count) + 1000 * seed)
        return frame.loc[frame.index.repeat(5)]

    samples, train, test = visits(1, 100)[::5], visits(2, 80), visits(3, 20)
    assert not faults(evaluate_samples(samples, train, test))
    copied = samples.assign(patient_id=train.patient_id.to_numpy()[:100])
    assert "values of patient_id come back" in verdict(evaluate_samples(copied, train, test))[0]


def test_a_table_and_an_array_are_not_compared():
    with pytest.raises(InputError, match="all be DataFrames"):
        evaluate_samples(NEW, TRAIN, torch.zeros(9, 6))


def test_an_array_has_rules_too():
    shares = torch.from_numpy(np.random.default_rng(0).dirichlet([2, 3, 4], 600))
    results = evaluate_samples(shares[:200] * 1.001, shares[200:500], shares[500:])
    assert "100% of samples break a rule" in verdict(results)[0]


def tables(samples, real, groups=None):
    cut = len(real) // 10
    sides = (
        Values(real[at], None if groups is None else groups[at])
        for at in (slice(cut, None), slice(cut))
    )
    return Tables(numbered_columns(real.shape[1]), samples, *sides)


@pytest.mark.parametrize("width", [5, 30])
def test_the_classifier_names_a_dependence_that_no_correlation_shows(width):
    samples, real = np.random.default_rng(0).normal(size=(2, 500, width))
    real[:, 3] = np.abs(real[:, 3]) * np.sign(np.abs(real[:, 1]) - 0.67)
    named = [key for key in check_classifier(tables(samples, real)) if "/" in key]
    assert set(named[:2]) == {"giveaway/x1", "giveaway/x3"}


def test_a_long_tail_is_named_and_one_wild_value_is_not():
    samples, real = np.random.default_rng(0).uniform(0, 5000, (2, 8000, 1))
    samples[0] = 19_390
    assert not [key for key in check_shares(tables(samples, real)) if "/" in key]
    assert "tail/x0 reaches -1e+09" in "".join(check_shares(tables(np.r_[samples, [[-1e9]]], real)))
    samples[1:15] = 6_000
    assert "tail/x0 reaches 19390, and real rows end near 5000" in check_shares(
        tables(samples, real)
    )


def test_rare_combinations_that_come_back_are_named():
    samples, real = np.random.default_rng(0).integers(300, size=(2, 1000, 4)).astype(float)
    assert not check_leaks(tables(samples, real))
    samples[:200, 1:3] = real[-200:, 1:3]
    assert check_leaks(tables(samples, real))["combination/x1, x2"] == pytest.approx(0.2, abs=0.02)


def test_the_people_of_grouped_rows_are_no_fault_of_the_samples():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(40), 20)
    real = random.normal(size=(40, 3))[groups] + 0.01 * random.normal(size=(800, 3))
    samples = random.normal(size=(800, 3))
    for own, is_alarmed in (groups, False), (None, True):
        results = check_classifier(tables(samples, real, own), names_columns=False)
        assert (results["c2st_auc"] > results["c2st_auc_limit"]) == is_alarmed
    assert not check_shares(tables(samples, real, groups))["columns_off"]


def test_intervals_a_fifth_too_narrow_are_named():
    values = torch.randn(600, 201, generator=torch.Generator().manual_seed(0))
    assert not faults(evaluate_conditional(values[:, 1:], values[:, 0]))
    assert "too narrow" in verdict(evaluate_conditional(0.8 * values[:, 1:], values[:, 0]))[0]


def test_coverage_is_as_uncertain_as_its_groups_make_it():
    random, groups = torch.Generator().manual_seed(0), torch.arange(30).repeat_interleave(40)
    truth = torch.randn(30, generator=random)[groups]
    draws = torch.randn(1200, 100, generator=random)
    results = evaluate_conditional(draws, truth, groups=groups)
    assert results["coverage_50_error"] == pytest.approx(0.5 / 30**0.5, rel=0.2)
    assert not faults(results)
    assert "Only 30 groups were held out" in verdict(results)[-1]


@pytest.mark.parametrize("sharpness", [1, 3])
def test_overconfident_probabilities_are_named(sharpness):
    random = torch.Generator().manual_seed(0)
    logits = torch.randn(1000, 1, 1, generator=random).double()
    truth = torch.bernoulli(logits[:, 0].sigmoid(), generator=random)
    draws = torch.bernoulli((sharpness * logits).sigmoid().repeat(1, 300, 1), generator=random)
    column = Column("churn", "category", "object", levels=["no", "yes"])
    results = evaluate_predicted(Predicted(draws, truth, [column]))
    assert ["that churn is 'yes'" in text for text in faults(results)] == [True] * (sharpness > 1)
    assert (results["calibration_error"] > 0.1) == (sharpness > 1)


@pytest.mark.parametrize("seed", range(10))
def test_p_values_are_near_the_exact_ones(seed):
    random = np.random.default_rng(seed)
    (n, m), share = random.integers(100, 3000, 2), 10 ** random.uniform(-1.5, -0.3)
    a, b = random.binomial(n, share), random.binomial(m, share * 1.3)
    exact = fisher_exact([[a, n - a], [b, m - b]]).pvalue
    assert 1 / 3 < chance_of_gap(a / n, n, b / m, m) / exact < 3
    assert 1 / 3 < chance_of_share(b / m, m, share) / binomtest(b, m, share).pvalue < 3
    assert independent_rows(12, np.arange(12) // 3) == 4
