"""scikit-learn estimators over `lgan.fit`, for pipelines, searches and cross-validation."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

import lgan
from lgan.errors import InputError

__all__ = ["Classifier", "Regressor"]

FEWEST_ROWS = 3


class _Estimator(BaseEstimator):
    """
    Args:
        kinds: Column name to kind, as in `lgan.fit`, for an X that is a DataFrame.
        max_steps, max_time: Limits on training. By default held-out rows end it.
        random_state: Seeds the fit. None is `lgan.fit`'s default, which gives the same each time.

    Attributes:
        model_: The fitted `lgan.Model`.
    """

    def __init__(
        self,
        kinds: dict[str, str] | None = None,
        max_steps: int | None = None,
        max_time: float | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.kinds, self.max_steps, self.max_time = kinds, max_steps, max_time
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _conditions(self, X: Any, y: Any = "no_validation", reset: bool = False) -> pd.DataFrame:
        """X as a table. A DataFrame keeps its text, dates and categories."""
        if not reset:
            check_is_fitted(self)
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, y, reset=reset, skip_check_array=True)
            return X.reset_index(drop=True)
        array = check_array(X, dtype=float, ensure_all_finite="allow-nan", estimator=self)
        validate_data(self, array, y, reset=reset, skip_check_array=True)
        return pd.DataFrame(array, columns=getattr(self, "_names", None) if not reset else None)

    def _fit(self, X: Any, given: pd.DataFrame, target: pd.DataFrame, **options: Any) -> None:
        check_consistent_length(given, target)
        if len(given) < FEWEST_ROWS:
            raise InputError(f"Fitting needs {FEWEST_ROWS} rows, but n_samples = {len(given)}.")
        # An array's columns are all features, even one that happens to count its rows.
        kinds = {} if isinstance(X, pd.DataFrame) else dict.fromkeys(given.columns, "real")
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = int(check_random_state(seed).randint(2**31))
        self._names = given.columns
        self.model_ = lgan.fit(
            target,
            given,
            kinds=kinds | (self.kinds or {}) | options.pop("kinds"),
            seed=seed,
            max_steps=self.max_steps,
            max_time=self.max_time,
            enable_progress_bar=False,
            **options,
        )


class Regressor(RegressorMixin, _Estimator):
    """Learns the whole distribution of y given X, and predicts its mean or its quantiles.

    X may have missing values, and as a DataFrame also text and dates. y may have several columns.
    It takes `kinds`, `max_steps`, `max_time` and `random_state`.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups` has a value for each row, and keeps each group out of training whole."""
        given = self._conditions(X, y, reset=True)
        y = check_array(y, dtype=float, ensure_2d=False, input_name="y", estimator=self)
        self._row_shape = y.shape[1:]
        target = pd.DataFrame(y.reshape(len(y), -1)).add_prefix("lgan_y")
        # A stated kind keeps a target from being taken for an identifier.
        kinds = {name: "integer" for name, values in target.items() if not (values % 1).any()}
        self._fit(X, given, target, kinds=kinds, groups=_plain(groups))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean of y for each row."""
        return self._summaries(X, [], "mean")

    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.05, 0.95)) -> np.ndarray:
        """(rows, quantiles), with a last axis for the columns of y if it has any."""
        return self._summaries(X, quantiles, *(f"q{level:g}" for level in quantiles))

    def sample(self, X: Any, n: int, random_state: int | None = None) -> np.ndarray:
        """(rows, n) draws of y, with a last axis for the columns of y if it has any."""
        given = self._conditions(X)
        samples = self.model_.sample(n, given, random_state)[self.model_.x_encoding.names]
        return samples.to_numpy(float).reshape(len(given), n, *self._row_shape)

    def _summaries(self, X: Any, quantiles: Sequence[float], *suffixes: str) -> np.ndarray:
        given = self._conditions(X)
        table, names = self.model_.predict(given, quantiles), self.model_.x_encoding.names
        values = table[[f"{name}_{suffix}" for suffix in suffixes for name in names]]
        shape = [len(suffixes)] * bool(len(quantiles))
        return values.to_numpy(float).reshape(len(given), *shape, *self._row_shape)


class Classifier(ClassifierMixin, _Estimator):
    """Learns the probability of each class given X.

    X may have missing values, and as a DataFrame also text and dates. A class that fewer than
    three rows hold is left out of the model, and gets no probability. It takes `kinds`,
    `max_steps`, `max_time` and `random_state`.
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups` has a value for each row, and keeps each group out of training whole."""
        given = self._conditions(X, y, reset=True)
        y = check_array(column_or_1d(y, warn=True), dtype=None, ensure_2d=False, input_name="y")
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        target = pd.DataFrame({"lgan_y": codes})
        options = {"kinds": {"lgan_y": "category"}, "model": lgan.TableGAN}
        self._fit(X, given, target, groups=_plain(groups), **options)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), in the order of `classes_`."""
        given = self._conditions(X)
        names = [f"lgan_y_p_{code}" for code in range(len(self.classes_))]
        table = self.model_.predict(given).reindex(columns=names, fill_value=0.0)
        return table.to_numpy(float)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        chances = self.predict_proba(X)
        return self.classes_[chances.argmax(1)]


def _plain(groups: Any) -> np.ndarray | None:
    return None if groups is None else np.asarray(groups)
