"""A table's cells hold its rows, and nobody's own value."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import lgan
from lgan.encoding import restore_encoding
from lgan.encoding.binning import fit_bins
from lgan.latents.cell_start import empty_particles, start_particles
from lgan.latents.smoothing import smoothed_counts


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    seed=st.integers(0, 10**6),
    rows=st.sampled_from([3, 5, 9, 30, 300, 3000]),
    decimals=st.sampled_from([0, 1, 9]),
    zeros=st.sampled_from([0, 0.6]),
    repeats=st.sampled_from([1, 7]),
)
def test_bins_ascend_inside_the_range_and_show_no_rare_value(seed, rows, decimals, zeros, repeats):
    random = np.random.default_rng(seed)
    values = random.standard_cauchy(rows).round(decimals) * (random.random(rows) >= zeros)
    low, high = fit_bins(values.repeat(repeats), np.arange(rows).repeat(repeats))
    assert values.min() <= low[0]
    assert high[-1] <= values.max()
    assert (low <= high).all()
    assert (high[:-1] <= low[1:] + 1e-9).all()
    distinct, holders = np.unique(values, return_counts=True)
    assert rows < 9 or decimals < 9 or not np.isin(distinct[holders < 3], [low, high]).any()


def test_smoothing_removes_noise_and_keeps_real_bumps():
    random, truth = np.random.default_rng(0), 50 + 40 * np.sin(np.arange(300) / 30)
    truth[100::20] *= 3
    counts = random.poisson(truth).astype(float)
    smoothed = smoothed_counts(counts, np.ones(300))
    assert np.square(smoothed - truth)[:100].mean() < np.square(counts - truth)[:100].mean() / 3
    assert smoothed[100::20] == pytest.approx(counts[100::20], rel=0.05)


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    bill = random.lognormal(5, 1, 500).round(2)
    paid = np.where(random.random(500) < 0.3, bill, random.lognormal(4, 1, 500).round(2))
    columns = {"kind": random.choice(["a", "b", None], 500), "bill": bill, "paid": paid}
    frame = pd.DataFrame(columns).assign(paid=lambda rows: rows.paid.mask(rows.index % 9 == 0))
    return lgan.ArrayDataModule(frame, test_fraction=0)


def test_rows_come_back_from_a_restored_encoding(data):
    encoding = restore_encoding(data.cell_encoding().describe())
    frame, back = (
        data.raw_train.x,
        encoding.present(encoding.decode(encoding.encode(data.raw_train.x))),
    )
    assert back.isna().equals(frame.isna())
    assert back.kind.equals(frame.kind)
    assert ((back.bill / frame.bill - 1).abs() < 0.01).mean() > 0.95
    assert (back.paid == back.bill)[frame.paid == frame.bill].all()


@pytest.mark.parametrize("given", [False, True])
def test_the_masses_add_up_to_one_and_are_those_of_the_draws(data, given):
    encoding = data.cell_encoding()
    torch.manual_seed(0)
    latent = empty_particles(encoding, 0, 8, 1)
    start_particles(latent, encoding, encoding.encode(data.raw_train.x), None)
    for parameter in (latent.net.weight, latent.net.linear):
        parameter.data.normal_(std=0.3)
    sizes = [cells.size for cells in encoding.cells]
    cells = torch.tensor(list(itertools.product(*map(range, sizes)))).T
    mask, known = torch.zeros(cells.shape), None
    if given:  # The first column, at its second cell.
        mask[0] = 1
        first = torch.tensor([[1], [0], [0]]).expand(-1, 50_000)
        known = lgan.latents.cells.Known(first, first > 0)
    with torch.no_grad():
        logs = latent.log_masses(cells, given=mask if given else None)
    masses = (logs[1:].sum(0).exp() * (cells[0] == 1) if given else logs.sum(0).exp()).view(sizes)
    assert masses.sum() == pytest.approx(1, abs=1e-4)
    drawn = latent.draw_cells(latent.draw(50_000, 1).uniforms[:, 0], known=known)
    found = torch.zeros(sizes).index_put_(tuple(drawn), torch.tensor(1 / 50_000), accumulate=True)
    for axis in range(3):
        found, masses = found.cumsum(axis), masses.cumsum(axis)
    assert (found - masses).abs().max() < 0.01
