import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from lgan.data.fitting import identity_encodings
from lgan.data.raw import RawRows
from lgan.errors import ExtrapolationWarning, InputError
from lgan.latents import FixedLatent
from lgan.model import Model, sampler
from lgan.randomness import random_stream

X = np.random.default_rng(0).normal([10, -5], [2, 0.1], (300, 2))
Y = np.random.default_rng(1).normal(size=(300, 3))
TARGETS, GIVEN = ["mass", "kind", "count", "day"], ["dose", "site"]


@pytest.fixture(scope="module")
def tabular(make_model, table):
    return make_model(table[TARGETS], table[GIVEN])


@settings(derandomize=True, deadline=None, max_examples=15)
@given(n=st.integers(1, 300), rows=st.integers(1, 7))
def test_chunks_add_up_to_the_sample(make_model, tabular, table, n, rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampler, "BLOCK_VALUES", 1000)
        for model, y in ((make_model(X), None), (make_model(X, Y), Y[:rows])):
            chunks = [chunk.reshape(-1, 2) for chunk in model.sample_chunks(n, y, seed=1)]
            whole = model.sample(n, y, seed=1)
            assert whole.shape == ((n, 2) if y is None else (rows, n, 2))
            assert np.array_equal(np.concatenate(chunks), whole.reshape(-1, 2))
            assert max(chunk.size for chunk in chunks) <= 1000
        y = table[GIVEN][:rows]
        chunks = pd.concat(tabular.sample_chunks(n, y, seed=1))
        pd.testing.assert_frame_equal(chunks, tabular.sample(n, y, seed=1))


def test_blocks_bound_wide_conditions_and_share_one_among_large_draws(make_model, monkeypatch):
    monkeypatch.setattr(sampler, "BLOCK_VALUES", 1000)
    wide = np.random.default_rng(0).normal(size=(300, 200))
    chunks = make_model(X, wide).sample_chunks(1, wide[:20])
    assert max(map(len, chunks)) * 200 <= 1000
    chunks = make_model(np.tile(wide, 3), Y).sample_chunks(20, Y[0])
    assert [chunk.shape[1] for chunk in chunks] == [8, 8, 4]


@pytest.mark.parametrize(("rows", "n"), [(0, 9000), (1, 9000), (9, 1000)])
def test_slices_give_the_networks_own_samples(make_model, rows, n):
    model = make_model(X, Y) if rows else make_model(X)
    torch.manual_seed(0)
    for weights in model.generator.parameters():
        weights.data += 0.05 * torch.randn_like(weights)
    y = model.y_encoding.encode(Y[:rows]) if rows else None
    random = random_stream(3, 0, "sample")
    draws = model.latent.draw(rows, n, random) if rows else model.latent.draw(n, 1, random)
    found = model.encoded_samples(n, y, seed=3, independent=True)
    torch.testing.assert_close(found, model(draws, y).view_as(found), atol=1e-4, rtol=1e-4)


def test_given_columns_come_back_as_they_were_passed(tabular, table):
    asked = pd.DataFrame(
        {
            "id": pd.Series([2**60 + 1, "007"], dtype=object),
            "note": pd.Series(["x", "y"], dtype=object),
            "SITE": pd.Categorical(["North", None]),
            "dose": np.float32([0.123456, 2]),
        }
    ).set_axis([9, 9])
    samples = tabular.sample(3, asked)
    assert list(samples) == [*asked, *TARGETS]
    expected = asked.iloc[[0, 0, 0, 1, 1, 1]].reset_index(drop=True)
    pd.testing.assert_frame_equal(samples[list(asked)], expected)
    assert samples[TARGETS].dtypes.equals(table[TARGETS].dtypes)


def test_the_truth_and_a_named_index_are_kept(tabular, table):
    asked = table[:2].rename_axis("patient")
    samples = tabular.sample(2, asked)
    assert samples["patient"].tolist() == [0, 0, 1, 1]
    assert samples["kind_given"].tolist() == asked["kind"].repeat(2).tolist()
    assert list(samples)[-4:] == TARGETS


def test_tables_and_arrays_mix(make_model, table):
    samples = make_model(table[TARGETS], Y).sample(2, Y[:3])
    assert np.array_equal(samples[["y0", "y1", "y2"]], Y[:3].repeat(2, 0))
    labelled = make_model(table[TARGETS], table["kind"].to_numpy(str))
    assert labelled.sample(2, "b")["label"].tolist() == ["b", "b"]
    wide = np.random.default_rng(0).normal(size=(300, 11, 11))
    numbered = make_model(table[TARGETS], wide).sample(2, wide[:2])
    assert numbered["given_row"].tolist() == [0, 0, 1, 1]
    assert make_model(X, table[GIVEN]).sample(4, table[:3]).shape == (3, 4, 2)


def test_a_lone_condition_counts_as_one_row(make_model, tabular, table):
    model = make_model(X, Y)
    assert np.array_equal(model.sample(5, Y[0], seed=0), model.sample(5, Y[:1], seed=0))
    expected = tabular.sample(5, table[GIVEN][:1], seed=0)[TARGETS]
    row = table[GIVEN].iloc[0]
    for lone in (row, row.to_dict(), row.tolist()):
        pd.testing.assert_frame_equal(tabular.sample(5, lone, seed=0)[TARGETS], expected)
    with pytest.raises(InputError, match=r"shape \(6,\)"):
        model.sample(5, Y[:2].ravel())


@pytest.mark.parametrize(
    ("options", "low", "high"), [({}, 0.8, 1.2), ({"independent": False}, 0, 0.6)]
)
def test_a_share_varies_between_draws_as_chance_has_it(make_model, options, low, high):
    model = make_model(X, latent="particles")
    cut = np.median(model.sample(5000, seed=0)[:, 0])
    shares = [(model.sample(200, seed=seed, **options)[:, 0] < cut).mean() for seed in range(400)]
    assert low < np.var(shares) / (0.25 / 200) < high


def test_bad_requests_fail_at_the_call(make_model):
    model = make_model(X, Y)
    for n in (0, 2.5, True):
        with pytest.raises(InputError, match="n must be"):
            model.sample_chunks(n, Y)
    with pytest.raises(InputError, match="is conditional"):
        model.sample_chunks(1)
    with pytest.raises(InputError, match="quantiles must"):
        model.predict(Y, quantiles=[5, 95])
    with pytest.raises(InputError, match="draws can be"):
        model.predict(Y, draws=10**9)
    with pytest.raises(InputError, match="needs a conditional"):
        make_model(X).predict(Y)
    with pytest.warns(ExtrapolationWarning) as caught:
        model.predict(Y[0] + 100, draws=2)
    assert caught[0].filename == __file__


def test_a_table_is_not_held_twice(make_model):
    model = make_model(pd.DataFrame(np.random.default_rng(0).normal(size=(50, 10))))
    model.sample(1)
    tracemalloc.start()
    samples = model.sample(100_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * samples.memory_usage().sum()


def test_predictions_match_the_gaussian_that_the_model_is(make_model):
    model = make_model(torch.tensor(X), Y)
    centre = model.generator.trend.mean(model.y_encoding.encode(Y[:2]))
    mean = model.decode(centre)
    spread = model.decode(centre + 1) - mean
    # So many draws of one condition span two blocks.
    found = model.predict(Y[:2], (0.1, 0.5), draws=70_000)
    assert ((found.mean - mean) / spread).abs().max() < 0.02
    for level, quantile in zip((0.1, 0.5), found.quantiles, strict=True):
        assert ((quantile - mean) / spread - stats.norm.ppf(level)).abs().max() < 0.03


def test_a_tables_predictions_summarise_its_samples(tabular, table):
    asked = table[GIVEN][5:9]
    found = tabular.predict(asked, (0.25,), draws=200, seed=3)
    (_, drawn), *_ = tabular.decoded_blocks(200, tabular.y_encoding.encode(asked), 3, False)
    groups = tabular.x_encoding.present(drawn).groupby(np.arange(4).repeat(200))
    assert found.index.equals(asked.index)
    assert np.allclose(found["mass_mean"], groups["mass"].mean())
    assert np.allclose(found["mass_q0.25"], groups["mass"].quantile(0.25))
    assert np.allclose(found["mass_p_missing"], 1 - groups["mass"].count() / 200)
    assert np.allclose(found["count_mean"], groups["count"].mean())
    gaps = found["day_mean"].to_numpy() - groups["day"].mean().to_numpy()
    assert np.abs(gaps).max() <= np.timedelta64(1, "s")
    shares = groups["kind"].value_counts(normalize=True).unstack(fill_value=0)
    assert np.allclose(found[["kind_p_a", "kind_p_b", "kind_p_c"]], shares)
    assert found["kind_mode"].tolist() == shares.idxmax(axis=1).tolist()


def test_a_skewed_mean_is_stable_and_ignores_the_other_rows():
    class Skewed(torch.nn.Module):
        def forward(self, z, y):
            return (1.2 * z + y).exp()

    x, y = identity_encodings(RawRows(torch.ones(3, 1), torch.linspace(-1, 1, 3)[:, None]))
    model, given = Model(FixedLatent(1), Skewed(), x, y), torch.tensor([[-0.5], [0.5]])
    for seed in range(3):
        means = model.predict(given, seed=seed).mean
        torch.testing.assert_close(means, (given + 1.2**2 / 2).exp(), rtol=0.02, atol=0)
        torch.testing.assert_close(model.predict(given[1:], seed=seed).mean, means[1:])
