import html
import math
import re

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger

import lgan
from lgan.callbacks import ParticleLatent
from lgan.data import ArrayDataModule, ImageDataModule
from lgan.errors import InputError
from lgan.metrics import evaluate_model, verdict
from lgan.modules import KernelScoreGAN, SinkhornGAN
from lgan.report import fit_baseline, write_report

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "<script>": np.where(RNG.random(120) < 0.1, np.nan, RNG.normal(size=120)),
        "$x_{$": RNG.choice(["<img src=x>", "b"], 120),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 900, 120), "D"),
    }
)


def baseline(*arguments, **options):
    data = ArrayDataModule(*arguments, **options)
    data.setup()
    return fit_baseline(data), data


@pytest.mark.parametrize(
    ("kind", "target", "sections"),
    [
        (SinkhornGAN, None, {"Data and samples", "Copying"}),
        (KernelScoreGAN, ["<script>", "$x_{$"], {"Predictions", "Calibration"}),
    ],
)
def test_the_page_is_whole_and_agrees_with_the_test_step(tmp_path, kind, target, sections):
    module, data = kind(batch_size=32), ArrayDataModule(TABLE, target=target, test_fraction=0.2)
    trainer = Trainer(
        max_steps=6,
        callbacks=[ParticleLatent(count=2)],
        logger=CSVLogger(tmp_path, "", ""),
        accelerator="cpu",
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, data)
    page = write_report(module, data, tmp_path / "metrics.csv", tmp_path / "a" / "r.html")
    page = page.read_text(encoding="utf-8")
    trainer.test(module, data, verbose=False)
    tested = {name: float(value) for name, value in trainer.callback_metrics.items()}
    opening = html.unescape(page[: page.index("<h2>")])
    results = evaluate_model(module.model, data)
    assert tested == pytest.approx({f"test/{name}": value for name, value in results.items()})
    assert all(line in opening for line in verdict(results))
    headings = set(re.findall("<h2>(.*?)</h2>", page))
    assert sections | {"Columns", "Pairs of columns", "Latent", "Training"} <= headings
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert set(re.findall('<img[^>]*src="?(.{5})', page)) == {"data:"}


@pytest.mark.parametrize(
    ("given", "measure", "sections", "label"),
    [
        (None, None, {"Images", "Copying"}, "Frechet distance"),
        (RNG.choice(["<script>", "b"], 60), None, {"Images", "Copying"}, "right class"),
        (None, lambda x, generator: x[..., :3], {"Posteriors", "Calibration"}, "PSNR of the mean"),
    ],
)
def test_images_get_their_own_scores_and_figures(tmp_path, given, measure, sections, label):
    images = RNG.integers(256, size=(60, 3, 6, 8), dtype=np.uint8)
    data = ImageDataModule(images, given)
    data.measure_with(measure)
    data.setup()
    model = fit_baseline(data)
    model.measure = measure
    page = write_report(model, ImageDataModule(images, given), None, tmp_path / "r.html")
    page = page.read_text(encoding="utf-8")
    assert set(re.findall("<h2>(.*?)</h2>", page)) == sections | {
        "Scores on held-out rows",
        "Pixel values",
        "How the images were read",
    }
    assert label in page
    assert "<script" not in page
    assert all(line in html.unescape(page) for line in verdict(evaluate_model(model, data)))


def test_without_held_out_rows_there_is_no_verdict(tmp_path):
    model, data = baseline(RNG.normal(size=50), test_fraction=0)
    page = write_report(model, data, None, tmp_path / "r.html").read_text(encoding="utf-8")
    assert "No rows were held out" in page
    assert "<table>" not in page


def test_rows_that_the_model_may_have_trained_on_are_refused(tmp_path):
    x = RNG.normal(size=50)
    model, _ = baseline(x, test_fraction=0)
    model.origin = {"recipe": {"rows": 50}}
    with pytest.raises(InputError, match="may not be unseen"):
        write_report(model, ArrayDataModule(x), None, tmp_path / "r.html")


def test_the_baselines_are_right_where_the_truth_is_gaussian():
    covariance = [[4, 1.5], [1.5, 1]]
    model, _ = baseline(RNG.multivariate_normal([5, 0], covariance, 5000))
    assert np.allclose(np.cov(model.sample(5000, seed=0).T), covariance, rtol=0.1)
    y = RNG.normal(size=(3000, 2))
    results = evaluate_model(*baseline(y @ [3, -1] + RNG.normal(0, 2, 3000), y, test_fraction=0.3))
    assert results["crps"] == pytest.approx(2 / math.sqrt(math.pi), rel=0.08)


def test_the_subtitle_counts_the_rows_whatever_notes_follow_them(tmp_path, monkeypatch):
    monkeypatch.setattr("lgan.report.contents._figures", lambda *_: {})
    data = lgan.SimulatorDataModule(lambda n: tuple(torch.randn(2, n, 1)), 60, fresh=True)
    model = lgan.fit(data, max_steps=2)
    page = write_report(model, data, None, tmp_path / "report.html").read_text()
    assert "KernelScoreGAN. Rows: 54 to train, 6 to test." in page
    assert "Every step trains on new simulations" in page
