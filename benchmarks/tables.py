"""Whole tables: lgan beside sequential trees and TabularARGN, each at its defaults.

Two thirds of a table train, up to 32,000 rows. Times are CPU seconds.
"""

import copy
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import common
import numpy as np
import pandas as pd
from common import Results, parser
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

Sampler = Callable[[int], pd.DataFrame]
# Each table, with the column that a model is then trained to predict.
TABLES = {
    "adult": "income",
    "diamonds": None,
    "magic": "class",
    "california": None,
    "default": "default_payment_next_month",
    "telco": "Churn",
    "flights": None,
    "penguins": None,
}
LEFT_OUT = ["rownames", "customerID", "tailnum", "time_hour"]  # The judge would know each by heart.
IMPUTED_ROWS, DRAWS = 1_000, 32


def cpu_timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return function(), time.process_time() - start


def is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def coded(*frames: pd.DataFrame) -> pd.DataFrame:
    """The frames one after another, with text as categories and names that LightGBM accepts."""
    joined = pd.concat([frame[frames[0].columns] for frame in frames], ignore_index=True)
    columns = (
        own.astype(float) if is_number(frames[0][name]) else own.astype(str).astype("category")
        for name, own in joined.items()
    )
    return pd.DataFrame({f"column{at}": column for at, column in enumerate(columns)})


def boosted_auc(rows: pd.DataFrame, labels: np.ndarray, is_training: np.ndarray) -> float:
    trees = LGBMClassifier(n_estimators=300, verbose=-1, n_jobs=1)
    trees.fit(rows[is_training], labels[is_training])
    return roc_auc_score(labels[~is_training], trees.predict_proba(rows[~is_training])[:, 1])


def detection(real: pd.DataFrame, samples: pd.DataFrame) -> float:
    """How well trees tell the two apart, on the 30% that they didn't see. 0.5 is ideal."""
    places = np.random.default_rng(0).permutation(2 * len(real))
    labels = np.arange(2 * len(real)) < len(real)
    return boosted_auc(coded(real, samples), labels, places < 0.7 * len(places))


def copy_rate(train: pd.DataFrame, test: pd.DataFrame, samples: pd.DataFrame) -> float:
    """The share of samples nearer to a training row than to any of as many held-out ones."""
    count = min(len(train), len(test), 8_000)
    rows = coded(train[:count], test[:count], samples[:4_000])
    for name in filter(lambda name: is_number(rows[name]), rows):
        rows[name] = 3 * rows[name].rank(pct=True).fillna(-0.5)
    seen, unseen, drawn = np.split(pd.get_dummies(rows).to_numpy("float32"), [count, 2 * count])
    near, far = (pairwise_distances_argmin_min(drawn, side)[1] for side in (seen, unseen))
    return float(np.mean(np.sign(far - near)) + 1) / 2


def usefulness(train: pd.DataFrame, test: pd.DataFrame, target: str) -> float:
    """The AUC on real held-out rows of trees that learn the target from `train`."""
    labels = pd.concat([train[target], test[target]]).to_numpy() == test[target].iloc[0]
    rows = coded(test.drop(columns=target)[:0], train, test)
    return boosted_auc(rows, labels, np.arange(len(rows)) < len(train))


def sequential_trees(train: pd.DataFrame) -> Sampler:
    """As R's synthpop does: each value is that of a donor from the leaf that the row falls in."""
    numbers = (
        coded(train).apply(lambda c: c if is_number(c) else c.cat.codes).fillna(-1e9).to_numpy()
    )
    random, trees = np.random.default_rng(0), []
    for at in range(1, train.shape[1]):
        kind = DecisionTreeRegressor if is_number(train.iloc[:, at]) else DecisionTreeClassifier
        tree = kind(min_samples_leaf=5, random_state=0).fit(numbers[:, :at], numbers[:, at])
        donors = (leaves := tree.apply(numbers[:, :at])).argsort()
        trees.append((tree, donors, leaves[donors]))

    def sample(n: int) -> pd.DataFrame:
        chosen = random.integers(len(train), size=(n, 1))
        for tree, donors, leaves in trees:
            own = tree.apply(numbers[chosen, np.arange(chosen.shape[1])])
            places = random.integers(leaves.searchsorted(own), leaves.searchsorted(own, "right"))
            chosen = np.column_stack([chosen, donors[places]])
        return pd.DataFrame(
            {name: train[name].to_numpy()[chosen[:, at]] for at, name in enumerate(train)}
        )

    return sample


def tabular_argn(train: pd.DataFrame) -> Sampler:
    from mostlyai.engine import TabularARGN

    return TabularARGN(verbose=0, random_state=0).fit(train).sample


def imputing(model: Any, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    """Each number from the rest of its row: the mean of some draws, beside boosted trees."""
    names = [name for name in train if is_number(train[name]) and train[name].nunique() > 12]
    test, ratios, seconds = test.dropna()[:IMPUTED_ROWS], [], 0.0
    holed = pd.concat([test.assign(**{name: np.nan}) for name in names])
    filled, own_seconds = cpu_timed(lambda: [model.impute(holed, seed) for seed in range(DRAWS)])
    for at, name in enumerate(names):
        known, trees = train.dropna(subset=name), HistGradientBoostingRegressor(random_state=0)
        rows = coded(known.drop(columns=name), test)
        seconds += cpu_timed(partial(trees.fit, rows[: len(known)], known[name]))[1]
        draws = [each[name].to_numpy(float)[at * len(test) :][: len(test)] for each in filled]
        guesses = np.mean(draws, 0), trees.predict(rows[len(known) :])
        errors = [np.sqrt(np.mean((guess - test[name]) ** 2)) for guess in guesses]
        ratios.append(errors[0] / errors[1])
    speed = seconds / (own_seconds / DRAWS)
    return {"imputing error x": float(np.median(ratios)), "worst": max(ratios), "speed x": speed}


def split(path: Path, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    frame = pd.read_csv(path, na_values=" ").drop(columns=LEFT_OUT, errors="ignore")
    frame = frame.sample(frac=1, random_state=seed, ignore_index=True)
    count = min(2 * len(frame) // 3, 32_000)
    return frame[:count], frame[count : count + 16_000]


def measure(path: Path, method: str, seed: int) -> dict[str, float]:
    (train, test), target = split(path, seed), TABLES[path.stem]
    fit = {"trees": sequential_trees, "ARGN": tabular_argn}.get(method)
    model, fit_seconds = cpu_timed(partial(fit or partial(common.fit_lgan, seed=seed), train))
    sample = model if fit else partial(model.sample, seed=0)
    samples, seconds = cpu_timed(partial(sample, max(len(train), 2 * len(test))))

    def auc(samples: pd.DataFrame) -> float:
        return float(
            np.mean([detection(test, samples[at * len(test) :][: len(test)]) for at in (0, 1)])
        )

    row = {"AUC": auc(samples), "copy rate": copy_rate(train, test, samples)}
    row |= {"fit s": fit_seconds, "us a row": 1e6 * seconds / len(samples)}
    if target:
        real, made = (usefulness(rows, test, target) for rows in (train, samples[: len(train)]))
        row["AUC lost"] = real - made
    if method == "lgan":
        uniform = copy.deepcopy(model)
        for parameter in uniform.generator.last.parameters():
            parameter.data.zero_()
        row["AUC, no generator"] = auc(uniform.sample(len(samples), seed=0))
        row |= imputing(model, train, test)
    return row


def over_splits(path: Path, method: str, first: int, splits: int) -> dict[str, float]:
    return common.medians([measure(path, method, seed) for seed in range(first, first + splits)])


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seed", type=int, default=1)
    options = arguments.parse_args()
    results = Results("tables", options)
    for table in TABLES:
        for method in ("lgan", "trees", "ARGN"):
            # One split of 344 penguins is too noisy to rank methods by.
            splits = 7 if table == "penguins" else 1
            run = partial(
                over_splits, options.data / "tables" / f"{table}.csv", method, options.seed, splits
            )
            results.run(run, table=table, method=method)
    results.print_table()


if __name__ == "__main__":
    main()
