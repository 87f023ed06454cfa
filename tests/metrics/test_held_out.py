import math

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import accuracy_score, brier_score_loss

from lgan.data import ArrayDataModule
from lgan.encoding.column import Column
from lgan.latents import FixedLatent
from lgan.metrics import evaluate_model, verdict
from lgan.metrics.held_out import field_of
from lgan.metrics.predictions import Predicted, evaluate_predicted
from lgan.model import Model
from lgan.nets import ConditionalGenerator, MLPGenerator

GAUSSIAN_CRPS = 1 / math.sqrt(math.pi)


def gaussian(columns, rows=1500):
    values = torch.randn(rows, 201, len(columns), generator=torch.Generator().manual_seed(0))
    return Predicted(values[:, 1:].double(), values[:, 0].double(), columns)


def test_missing_values_leave_the_scores_of_a_true_model_unchanged():
    predicted = gaussian([Column(name, "number", "float64", 0.5) for name in "ab"])
    random = torch.Generator().manual_seed(1)
    for values in predicted[:2]:
        values[torch.rand(values.shape, generator=random) < 0.5] = torch.nan
    predicted.samples[0] = torch.nan
    results = evaluate_predicted(predicted)
    assert results["crps"] == pytest.approx(GAUSSIAN_CRPS, rel=0.06)
    assert results["rmse"] == pytest.approx(1, rel=0.06)
    assert results["coverage_90"] == pytest.approx(0.9, abs=0.03)
    assert abs(results["crps_skill"]) < 0.03
    assert results["tarp"] < 0.06
    assert "of generated numbers are missing" in verdict(results)[-1]


def test_dates_are_scored_in_days():
    samples, truth, columns, _ = gaussian([Column("when", "date", "datetime64[s]")])
    seconds = Predicted(1.7e9 + 86_400 * samples, 1.7e9 + 86_400 * truth, columns)
    assert evaluate_predicted(seconds)["crps"] == pytest.approx(GAUSSIAN_CRPS, rel=0.06)


def test_categories_are_scored_as_scikit_learn_scores_them():
    rng = np.random.default_rng(0)
    chances = rng.dirichlet([0.5] * 3, 200)
    codes = np.stack([rng.choice(3, 1001, p=row) for row in chances])
    values = torch.tensor(np.where(codes == 2, np.nan, codes))[..., None]
    column = Column("kind", "category", "object", 0.3, levels=["a", "b"])
    results = evaluate_predicted(Predicted(values[:, 1:], values[:, 0], [column]))
    shares = np.eye(3)[codes[:, 1:]].mean(1)
    assert results["accuracy"] == pytest.approx(accuracy_score(codes[:, 0], shares.argmax(1)))
    assert results["brier"] == pytest.approx(brier_score_loss(codes[:, 0], shares), abs=1e-3)
    assert "crps" not in results
    assert "better than ignoring the condition" in " ".join(verdict(results))


def test_the_truth_is_exact_and_in_the_users_units():
    class Beyond(ArrayDataModule):
        def load_test_rows(self):
            return pd.DataFrame({"x": [-500.0, 0.1]}), np.array([0.1, 0.2])

    rng = np.random.default_rng(0)
    data = Beyond(pd.DataFrame({"x": rng.uniform(0, 10, 300)}), rng.normal(size=300))
    data.setup()
    model = Model(
        FixedLatent(1), ConditionalGenerator(1, (1,), 1), data.x_encoding, data.y_encoding
    )
    assert sorted(field_of(model, data).predicted().truth[:, 0].tolist()) == [-500, 0.1]
    assert evaluate_model(model, data)["crps"] == pytest.approx(253, abs=3)


def test_an_unconditional_model_that_is_the_truth_passes():
    data = ArrayDataModule(np.random.default_rng(0).normal(50, 3, (1000, 2)), test_fraction=0.3)
    data.setup()
    generator = MLPGenerator(2, (2,), [4], residual=True)
    generator.gain.zero_()
    results = evaluate_model(Model(FixedLatent(2), generator, data.x_encoding), data)
    assert results["sinkhorn"] < 2 * results["sinkhorn_floor_max"]
    assert results["closeness_to_train"] == pytest.approx(0.5, abs=0.1)


def test_a_generator_is_judged_on_independent_draws():
    data = ArrayDataModule(np.random.default_rng(0).normal(size=(200, 2)))
    data.setup()
    model = Model(FixedLatent(2), MLPGenerator(2, (2,), [4]), data.x_encoding)
    judged, _ = field_of(model, data, 3).generated(50)
    expected = data.x_encoding.encode(model.sample(50, seed=3, independent=True))
    torch.testing.assert_close(judged, expected)
