import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import lgan


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("models"), np.random.default_rng(0)
    x, y = random.normal(size=(2, 80, 2))
    frame = pd.DataFrame({"dose": y[:, 0], "effect": x[:, 0]})
    lgan.fit(x, max_steps=2).save(folder / "plain.pt")
    lgan.fit(x, given=y, max_steps=2).save(folder / "arrays.pt")
    lgan.fit(frame, target=["effect"], max_steps=2).save(folder / "table.pt")
    return folder


@pytest.mark.parametrize(
    ("flag", "independent"), [("", True), ("--independent", True), ("--no-independent", False)]
)
def test_the_file_holds_the_models_samples(lgan_command, models, flag, independent):
    lgan_command(f"sample {models}/plain.pt -n 50 --seed 1 --out s.npy {flag}")
    expected = lgan.load(models / "plain.pt").sample(50, seed=1, independent=independent)
    np.testing.assert_array_equal(np.load("s.npy"), expected)


@pytest.mark.parametrize("n", [5, 70_000])  # The larger splits one condition over blocks.
def test_conditional_arrays(lgan_command, models, n):
    np.save("y.npy", y := np.array([[0.0, 0.5], [1.0, -1.0], [0.2, 0.2]]))
    expected = lgan.load(models / "arrays.pt").sample(n, given=y, seed=0)
    for out in ("s.npy", "s.csv"):
        lgan_command(f"sample {models}/arrays.pt -n {n} --given y.npy --seed 0 --out {out}")
    np.testing.assert_array_equal(np.load("s.npy"), expected, strict=True)
    np.testing.assert_allclose(pd.read_csv("s.csv"), expected.reshape(-1, 2))


def test_given_columns_are_carried_and_far_ones_are_named(lgan_command, models):
    Path("y.csv").write_text("dose\n0.5\n400.5\n")
    output = lgan_command(f"sample {models}/table.pt -n 2 --given y.csv --out s.parquet")
    assert pd.read_parquet("s.parquet")["dose"].tolist() == [0.5, 0.5, 400.5, 400.5]
    (warning,) = output.err.splitlines()
    assert "outside the training range" in warning
    assert "dose" in warning


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("plain.pt --out s.csv", "-n"),
        ("plain.pt -n 0 --out s.csv", "at least 1"),
        ("plain.pt -n 1 --out s.doc", ".csv"),
        ("plain.pt -n 1 --out s.csv --given y.csv", "no --given"),
        ("plain.pt -n 1 --out s.csv --module no.Such", "Can't import no.Such"),
        ("table.pt -n 1 --out s.csv", "--given"),
        ("table.pt -n 1 --out y.csv --given y.csv", "also an input"),
        ("table.pt -n 1 --out s.csv --given y.csv", "dose"),
        ("none.pt -n 1 --out s.csv", "no model"),
    ],
)
def test_bad_input_is_one_line(lgan_command, models, line, cause):
    Path("y.csv").write_text("other\n1\n")
    assert cause in lgan_command(f"sample {models}/{line}", 2).err
    assert not Path("s.csv").exists()


def test_export(lgan_command, models):
    lgan_command(f"export {models}/plain.pt --out m.pt2")
    assert isinstance(torch.export.load("m.pt2"), torch.export.ExportedProgram)


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [("--help", "torch"), ("sample {}/plain.pt -n 3 --out s.csv", "lightning")],
)
def test_commands_import_only_what_they_need(models, line, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "lgan", *line.format(models).split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {row.rpartition("|")[2].strip() for row in log.splitlines()}
    assert "lgan.errors" in imported
    assert unwanted not in imported


def test_a_forgotten_given_is_told_the_columns(lgan_command, models):
    assert "'dose'" in lgan_command(f"sample {models}/table.pt -n 1 --out s.csv", 2).err
