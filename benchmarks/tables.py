"""Whole tables: lgan beside CTGAN, TVAE and a Gaussian copula, each at its defaults."""

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import common
import ctgan
import numpy as np
import pandas as pd
import torch
from common import Results, boosted_c2st, parser, timed
from scipy.stats import ks_2samp

from lgan.metrics.neighbours import copy_rate

Sampler = Callable[[int], pd.DataFrame]
SAMPLES = 10_000


def categorical(frame: pd.DataFrame) -> list[str]:
    return [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]


def fit_lgan(train: pd.DataFrame) -> Sampler:
    model = common.fit_lgan(train)
    return lambda n: model.sample(n, seed=0)


def fit_sdv_network(name: str, train: pd.DataFrame) -> Sampler:
    model = getattr(ctgan, name)()
    model.set_random_state(0)
    model.fit(train.astype(dict.fromkeys(categorical(train), object)), categorical(train))
    return model.sample


def fit_copula(train: pd.DataFrame) -> Sampler:
    """As SDV builds it: categories become intervals, and each margin is a beta distribution."""
    from copulas.multivariate import GaussianMultivariate
    from copulas.univariate import BetaUnivariate

    random, numbers, levels = np.random.default_rng(0), train.copy(), {}
    for name in categorical(train):
        shares = train[name].value_counts(normalize=True)
        levels[name] = ends = shares.cumsum()
        offsets = random.random(len(train)) * train[name].map(shares).astype(float)
        numbers[name] = train[name].map(ends).astype(float) - offsets
    model = GaussianMultivariate(distribution=BetaUnivariate, random_state=0)
    model.fit(numbers)

    def sample(n: int) -> pd.DataFrame:
        drawn = model.sample(n)
        for name, ends in levels.items():
            drawn[name] = ends.index[ends.searchsorted(drawn[name]).clip(max=len(ends) - 1)]
        return drawn

    return sample


METHODS: dict[str, Callable[[pd.DataFrame], Sampler]] = {
    "lgan": fit_lgan,
    "CTGAN": partial(fit_sdv_network, "CTGAN"),
    "TVAE": partial(fit_sdv_network, "TVAE"),
    "copula": fit_copula,
}


def tidied(samples: pd.DataFrame, train: pd.DataFrame) -> pd.DataFrame:
    """Clip and round as SDV does by default, so that no method loses on its digits."""
    samples = samples.copy()
    for name in train.columns.difference(categorical(train)):
        column = train[name]
        digits = next((d for d in range(8) if np.allclose(column, column.round(d), rtol=0)), 8)
        samples[name] = samples[name].astype(float).clip(column.min(), column.max()).round(digits)
    return samples


def as_numbers(frame: pd.DataFrame, train: pd.DataFrame) -> np.ndarray:
    parts = [
        frame[name].to_numpy(object)[:, None] == train[name].unique().astype(object)
        if name in categorical(train)
        else (frame[name].to_numpy(float)[:, None] - train[name].mean()) / train[name].std()
        for name in train
    ]
    return np.concatenate(parts, axis=1, dtype=float)


def fit_errors(samples: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    """Mean Kolmogorov-Smirnov or total variation distance of columns, and of binned pairs."""
    both = pd.concat([samples, test], keys=["samples", "test"])
    bins = max(2, min(10, int((len(test) / 8) ** 0.5)))
    for name in test.columns.difference(categorical(test)):
        edges = np.unique(test[name].quantile(np.arange(1, bins) / bins))
        both[name] = np.searchsorted(edges, both[name])

    def variation(names: list[str]) -> float:
        first, second = (
            both.loc[k, names].value_counts(normalize=True) for k in ("samples", "test")
        )
        return float(first.sub(second, fill_value=0).abs().sum() / 2)

    margins = [
        variation([name]) if name in categorical(test) else ks_2samp(samples[name], test[name])[0]
        for name in test
    ]
    pairs = [variation(list(pair)) for pair in itertools.combinations(test, 2)]
    return {"marginal": float(np.mean(margins)), "pairwise": float(np.mean(pairs))}


def measure(path: Path, method: str, seed: int = 0) -> dict[str, Any]:
    # CTGAN and TVAE refuse missing numbers, so all methods get the complete rows.
    frame = pd.read_csv(path).drop(columns="rownames", errors="ignore").dropna()
    frame = frame.sample(frac=1, random_state=seed).reset_index(drop=True)
    held_out = min(len(frame) // 3, SAMPLES)
    test, train = frame[:held_out], frame[held_out:].reset_index(drop=True)
    if method == "training rows":
        samples, seconds = train[:SAMPLES], 0.0
    else:
        sampler, seconds = timed(lambda: METHODS[method](train))
        samples = tidied(sampler(SAMPLES), train)
    drawn, seen, unseen = (as_numbers(rows, train) for rows in (samples, train, test))
    repeats = min(10, len(drawn) // held_out)
    scores = [boosted_c2st(drawn[i * held_out :], unseen) for i in range(repeats)]
    return {
        "fit s": seconds,
        "C2ST": float(np.mean(scores)),
        **fit_errors(samples, test),
        "copy rate": float(copy_rate(*map(torch.tensor, (drawn[:3000], seen, unseen)))),
    }


def over_splits(path: Path, method: str, splits: int) -> dict[str, float]:
    return common.medians([measure(path, method, seed) for seed in range(splits)])


def main() -> None:
    options = parser(__doc__).parse_args()
    results = Results("tables", options)
    common.warm_up()
    # One split of 333 penguins is too noisy to rank methods by.
    for table, splits in (("penguins", 7), ("diamonds", 1)):
        for method in ("training rows", *METHODS):
            path = options.data / "tables" / f"{table}.csv"
            results.run(partial(over_splits, path, method, splits), table=table, method=method)
    results.print_table()


if __name__ == "__main__":
    main()
