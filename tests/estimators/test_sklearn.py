"""The estimators pass scikit-learn's own checks, and work where its estimators do."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import lgan
from lgan.sklearn import Classifier, Regressor

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"size": RANDOM.normal(size=400), "town": RANDOM.choice(["Ayr", "Bath"], 400)})
Y = 2 * X["size"] + (X.town == "Bath") + 0.3 * RANDOM.normal(size=400)


@parametrize_with_checks([Regressor(max_steps=1), Classifier(max_steps=12)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_pipelines_are_cross_validated():
    pipeline = make_pipeline(StandardScaler(), Regressor(max_steps=4))
    assert cross_val_score(pipeline, X[["size"]], Y, cv=2).min() > 0.85
    assert cross_val_score(Classifier(max_steps=40), X, Y > 0, cv=2, scoring="roc_auc").min() > 0.95


def test_with_no_limit_held_out_rows_end_the_fit():
    assert Classifier().fit(X[:100], Y[:100] > 0).score(X[100:], Y[100:] > 0) > 0.9


def test_quantiles_and_draws_have_the_noise_of_the_rows():
    regressor = Regressor(max_steps=100).fit(X, Y)
    low, high = regressor.predict_quantiles(X).T
    assert np.mean((low < Y) & (high > Y)) == pytest.approx(0.9, abs=0.06)
    assert regressor.sample(X[:20], 200).std(1).mean() == pytest.approx(0.3, rel=0.25)


@pytest.mark.parametrize("estimator", [Regressor(max_steps=4), Classifier(max_steps=4)])
def test_an_unseen_value_affects_only_its_own_row_and_is_reported(estimator):
    estimator.fit(X, (Y > 0) * 1.0 if isinstance(estimator, Classifier) else Y)
    predict = getattr(estimator, "predict_proba", estimator.predict)
    new = X[:6].copy()
    new.loc[1, "town"], new.loc[3, "size"] = "Cork", np.nan
    with pytest.warns(lgan.ExtrapolationWarning, match=r"size: 1 row.*row 4.*town: 1 row.*row 2"):
        found = predict(new)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[[0, 2, 4, 5]], predict(X[:6])[[0, 2, 4, 5]], rtol=1e-5)
