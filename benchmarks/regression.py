"""Predictive distributions on three UCI sets, over their standard splits, beside two peers."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import Results, fit_lgan, parser, timed, warm_up

from lgan.metrics.scores import row_crps

DRAWS = 1000


def lgan_sampler(features: np.ndarray, target: np.ndarray):
    model = fit_lgan(target, given=features)
    return lambda given: model.sample(DRAWS, given=given, seed=0)


def ngboost_sampler(features: np.ndarray, target: np.ndarray):
    """As its paper does: choose the number of trees on held-out rows, then refit on all."""
    from ngboost import NGBRegressor

    held = np.random.default_rng(0).random(len(target)) < 0.2
    trial = NGBRegressor(n_estimators=2000, verbose=False, random_state=0)
    trial.fit(
        features[~held], target[~held], features[held], target[held], early_stopping_rounds=50
    )
    trees = trial.best_val_loss_itr + 1
    model = NGBRegressor(n_estimators=trees, verbose=False, random_state=0).fit(features, target)
    return lambda given: np.asarray(model.pred_dist(given).sample(DRAWS)).T


def forest_sampler(features: np.ndarray, target: np.ndarray):
    """A quantile forest of extra trees (Meinshausen, 2006). Held-out rows choose its leaf size."""
    from sklearn.ensemble import ExtraTreesRegressor

    random = np.random.default_rng(0)

    def fitted(features: np.ndarray, target: np.ndarray, leaf: int):
        forest = ExtraTreesRegressor(DRAWS // 2, min_samples_leaf=leaf, random_state=0)
        leaves = forest.fit(features, target).apply(features).T
        donors, leaves = leaves.argsort(1), np.sort(leaves, 1)

        def sample(given: np.ndarray) -> np.ndarray:
            """From each tree, the targets of two training rows in the same leaf."""
            draws = []
            for own, known, rows in zip(forest.apply(given).T, leaves, donors, strict=True):
                ends = known.searchsorted(own), known.searchsorted(own, "right")
                draws.append(target[rows[random.integers(*ends, (2, len(own)))]])
            return np.concatenate(draws).T

        return sample

    held = random.random(len(target)) < 0.2

    def score(leaf: int) -> float:
        return crps(fitted(features[~held], target[~held], leaf)(features[held]), target[held])

    return fitted(features, target, min((1, 2, 5, 10), key=score))


def crps(samples: np.ndarray, truth: np.ndarray) -> float:
    return float(row_crps(torch.tensor(samples)[..., None], torch.tensor(truth)[:, None]).mean())


SAMPLERS = {"lgan": lgan_sampler, "NGBoost": ngboost_sampler, "forest": forest_sampler}


def measure(path: Path, method: str, splits: int) -> dict[str, float]:
    data, rows = np.load(path), []
    features, target = data["features"], data["target"].ravel()
    for train, test in zip(data["train_idx"][:splits], data["test_idx"], strict=False):
        sampler, seconds = timed(partial(SAMPLERS[method], features[train], target[train]))
        samples, truth = sampler(features[test]), target[test]
        row = {"CRPS": crps(samples, truth)}
        for level in (50, 90):
            low, high = np.percentile(samples, [50 - level / 2, 50 + level / 2], axis=1)
            row[f"{level}% cover"] = 100 * np.mean((low <= truth) & (truth <= high))
        rows.append(
            row | {"RMSE": np.sqrt(np.mean((samples.mean(1) - truth) ** 2)), "fit s": seconds}
        )
    means = {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
    return means | {"slowest s": max(row["fit s"] for row in rows), "splits": splits}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--splits", type=int, default=5)
    options = arguments.parse_args()
    results = Results("regression", options)
    warm_up()
    for name in ("concrete", "energy", "yacht"):
        for method in SAMPLERS:
            path = options.data / "uci_splits" / f"{name}.npz"
            results.run(partial(measure, path, method, options.splits), data=name, method=method)
    results.print_table()


if __name__ == "__main__":
    main()
