import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import stats

from lgan.errors import InputError

X = np.random.default_rng(0).normal([10, -5], [2, 0.1], (300, 2))
LABELS = np.arange(300) % 3 * 10
DRAWS = 3_000
ALONE = """
import sys, torch
sys.modules["lgan"] = None  # Any import of it now fails.
results = {}
for name, given in torch.load("given.pt").items():
    sampler = torch.export.load(f"{name}.pt2").module()
    torch.manual_seed(0)
    results[name] = sampler(3000, *given), sampler(1, *(rows[:1].float() for rows in given))
torch.save(results, "results.pt")
"""
NAMES = ["gaussian", "uniform", "particles", "shaped", "conditional", "labels", "array"]


@pytest.fixture(scope="module")
def exported(make_model, table, tmp_path_factory):
    folder, conditions = tmp_path_factory.mktemp("export"), table[["site", "dose", "mass"]]
    cases = {
        "gaussian": (make_model(X[:, 0]), None),
        "uniform": (make_model((100 * X).astype(np.int32), latent="uniform"), None),
        "particles": (make_model(X, latent="particles"), None),
        "shaped": (make_model(table, latent="shaped"), None),
        "conditional": (
            make_model(table[["count", "kind"]], conditions, "conditional"),
            conditions[conditions.isna().any(axis=1)][:3],
        ),
        "labels": (make_model(X, LABELS, "shaped"), np.array([0, 15, 20])),
        "array": (make_model(X, X.reshape(-1, 2, 1)), X[:2].reshape(-1, 2, 1)),
    }
    tensors = {}
    for name, (model, given) in cases.items():
        model.export(folder / f"{name}.pt2")
        tensors[name] = [] if given is None else [torch.as_tensor(_numbers(given))]
    torch.save(tensors, folder / "given.pt")
    subprocess.run([sys.executable, "-c", ALONE], cwd=folder, check=True)
    return folder, cases, torch.load(folder / "results.pt")


def _numbers(values):
    """A table in the program's terms: categories by their sorted place, and dates in days."""
    if isinstance(values, np.ndarray):
        return values
    codes = {"a": 0, "b": 1, "c": 2, "north": 0, "south": 1}
    columns = [
        column.map(codes)
        if name in ("kind", "site")
        else (column - np.datetime64(0, "s")).dt.days
        if name == "day"
        else column
        for name, column in values.items()
    ]
    return np.stack([column.to_numpy(float) for column in columns], 1)


@pytest.mark.parametrize("name", NAMES)
def test_samples_follow_the_models_law_without_lgan(exported, name):
    (model, given), (found, single) = exported[1][name], exported[2][name]
    own = model.sample(DRAWS, given, seed=0, independent=True)
    if isinstance(own, np.ndarray):
        assert (found.shape, found.numpy().dtype) == (own.shape, own.dtype)
    else:
        own = _numbers(own[model.x_encoding.names])
    rows = 1 if given is None else len(given)
    assert single.numel() * rows * DRAWS == found.numel()
    own, found = (np.nan_to_num(x.reshape(rows, DRAWS, -1), nan=-1) for x in (own, found.numpy()))
    assert stats.ks_2samp(own, found, axis=1, method="asymp").pvalue.min() > 1e-4
    sums = ((x / own.std(1, keepdims=True)).sum(2) for x in (own, found))
    assert stats.ks_2samp(*sums, axis=1, method="asymp").pvalue.min() > 1e-4


def test_the_file_names_its_categories_and_refuses_other_codes(exported):
    files = {"columns.json": ""}
    sampler = torch.export.load(exported[0] / "conditional.pt2", extra_files=files).module()
    described = json.loads(files["columns.json"])
    assert described["given"]["columns"][0]["categories"] == ["north", "south"]
    assert [column["name"] for column in described["samples"]["columns"]] == ["count", "kind"]
    for row in ([2, 1, 4000], [0.5, 1, 4000], [0, np.nan, 4000]):
        with pytest.raises(RuntimeError, match="category's code"):
            sampler(2, torch.tensor([row]))


def test_exporting_leaves_the_model_alone_and_needs_its_suffix(exported):
    model = exported[1]["gaussian"][0]
    assert isinstance(model.sample(1), np.ndarray)
    assert all(parameter.requires_grad for parameter in model.parameters())
    with pytest.raises(InputError, match=r"\.pt2"):
        model.export(exported[0] / "model.pt")
