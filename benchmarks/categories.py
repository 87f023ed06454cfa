"""A category as the target: the log-loss of lgan's probabilities, beside tuned boosted trees."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import Results, parser, warm_up
from lightgbm import LGBMClassifier, early_stopping
from sklearn.metrics import log_loss
from tables import TABLES, coded, cpu_timed, split

from lgan.sklearn import Classifier


def tuned_trees(rows: pd.DataFrame, labels: pd.Series) -> LGBMClassifier:
    """The size and number of the trees are chosen on a fifth of the rows. Then all rows train."""
    trees = partial(LGBMClassifier, learning_rate=0.05, colsample_bytree=0.7, verbose=-1, n_jobs=1)
    count = 4 * len(rows) // 5
    checks = {"eval_set": [(rows[count:], labels[count:])]}
    trials = (
        trees(n_estimators=1500, num_leaves=leaves).fit(
            rows[:count], labels[:count], callbacks=[early_stopping(40, verbose=False)], **checks
        )
        for leaves in (4, 8, 31)
    )
    best = min(trials, key=lambda trial: trial.best_score_["valid_0"]["binary_logloss"])
    rounds = int(1.1 * best.best_iteration_)
    return trees(n_estimators=rounds, num_leaves=best.num_leaves).fit(rows, labels)


def measure(path: Path, most: int, seed: int) -> dict[str, float]:
    train, test = split(path, seed)
    train, target = train[:most].copy(), TABLES[path.stem]
    labels, truth = train.pop(target), test.pop(target)
    model, seconds = cpu_timed(lambda: Classifier(random_state=seed).fit(train, labels))
    rows = coded(train, test)
    trees, their_seconds = cpu_timed(lambda: tuned_trees(rows[: len(train)], labels))
    own = log_loss(truth, model.predict_proba(test))
    theirs = log_loss(truth, trees.predict_proba(rows[len(train) :]))
    times = {"fit s": seconds, "trees s": their_seconds}
    return {"log-loss": own, "trees": theirs, "ratio": own / theirs, **times}


def over_splits(path: Path, most: int, first: int, splits: int) -> dict[str, float]:
    rows = [measure(path, most, seed) for seed in range(first, first + splits)]
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seed", type=int, default=1)
    options = arguments.parse_args()
    results = Results("categories", options)
    warm_up()
    warnings.simplefilter("ignore")  # New rows pass the ranges of 2,000 old ones.
    for table in ("adult", "magic", "telco"):
        path = options.data / "tables" / f"{table}.csv"
        for rows, most, splits in (("2000", 2_000, 3), ("all", 32_000, 1)):
            run = partial(over_splits, path, most, options.seed, splits)
            results.run(run, table=table, rows=rows)
    results.print_table()


if __name__ == "__main__":
    main()
