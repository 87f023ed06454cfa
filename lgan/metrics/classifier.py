"""The classifier two-sample test: how well boosted trees tell samples from real rows, and by what.

scikit-learn is slow to import, and training never needs it, so the functions import it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lgan.errors import InputError
from lgan.metrics.inputs import as_clouds, subsample
from lgan.metrics.tables import Tables, Values

FOLDS = 5
MIN_ROWS, ENOUGH_ROWS = 10, 3_000
# A round of boosting costs in proportion to the columns, however few the rows are.
MOST_ROUNDS, ROUNDS_TIMES_COLUMNS = 300, 15_000
# An AUC counts when it is this many standard errors over a half. Folds share training rows, which
# adds about a fifth to the error of independent scores.
STANDARD_ERRORS, SHARING, NOTABLE_AUC = 3, 1.2, 0.03
MOST_SHUFFLED, MOST_NAMED, NAMED_SHARE = 24, 3, 0.3


class Fold(NamedTuple):
    """Trees, and the rows that they never saw. A label is True for a real row."""

    trees: Any
    rows: np.ndarray
    labels: np.ndarray

    def accuracy(self) -> float:
        is_right = self.trees.predict(self.rows) == self.labels
        return (is_right[self.labels].mean() + is_right[~self.labels].mean()) / 2

    def auc(self, shuffled: np.ndarray | None = None) -> float:
        from sklearn.metrics import roc_auc_score

        rows = self.rows.copy()
        if shuffled is not None:
            rows[:, shuffled] = np.random.default_rng(0).permutation(rows[:, shuffled])
        return roc_auc_score(self.labels, self.trees.decision_function(rows))


def c2st(samples: Tensor, reference: Tensor, seed: int = 0, steps: int = 1000) -> Tensor:
    """Cross-validated accuracy: 0.5 if the sets can't be told apart, and 1 if they never overlap.

    The larger set is cut at random to the size of the smaller. For each of five folds,
    scikit-learn's gradient-boosted trees train for up to `steps` rounds. They stop early on a tenth
    of their own training rows, since an overfitted classifier would flatter the samples.

    Trees split on one column at a time, so units don't matter, but a small shift that is spread
    over many columns takes many rows to find. To compare with published sbibm figures, use that
    benchmark's own classifier.
    """
    if steps < 1:
        raise InputError(f"steps must be at least 1, but got {steps}.")
    samples, reference = as_clouds(MIN_ROWS, samples=samples, reference=reference)
    size = min(len(samples), len(reference))
    samples, real = subsample(samples, size, seed, "c2st"), subsample(reference, size, seed, "real")
    folds = _cross_fit(samples.numpy(), Values(real.numpy()), steps)
    return torch.tensor(np.mean([fold.accuracy() for fold in folds]))


def check_classifier(tables: Tables, names_columns: bool = True) -> dict[str, float]:
    """`c2st`, `c2st_auc`, and `c2st_auc_limit`, past which the difference is clear.

    If it is, `giveaway/COLUMN` is the AUC that the trees lose when that column is shuffled.
    """
    real = tables.real(min(len(tables.samples), ENOUGH_ROWS))
    size = len(real.rows)
    if size < MIN_ROWS or real.independent < FOLDS:
        return {}
    rounds = min(MOST_ROUNDS, ROUNDS_TIMES_COLUMNS // len(tables.columns))
    folds = _cross_fit(tables.samples[:size], real, rounds)
    auc = float(np.mean([fold.auc() for fold in folds]))
    error = SHARING * math.sqrt((1 / size + 1 / real.independent) / 12)
    limit = 0.5 + max(NOTABLE_AUC, STANDARD_ERRORS * error)
    results: dict[str, Any] = {
        "c2st": np.mean([fold.accuracy() for fold in folds]),
        "c2st_rows": size,
    }
    if auc > limit and names_columns:
        losses = _giveaways(folds[: 1 + ENOUGH_ROWS // size], len(tables.columns))
        results |= {f"giveaway/{tables.columns[at].name}": loss for at, loss in losses.items()}
    return results | {"c2st_auc": auc, "c2st_auc_limit": limit}


def _cross_fit(samples: np.ndarray, real: Values, rounds: int) -> list[Fold]:
    """A group's rows share a fold, or the trees would know real rows by their people."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import GroupKFold

    fold_of = np.arange(len(real.rows)) % FOLDS
    if real.groups is not None:
        for fold, (_, held) in enumerate(GroupKFold(FOLDS).split(real.rows, groups=real.groups)):
            fold_of[held] = fold
    rows, fold_of = np.r_[samples, real.rows], np.tile(fold_of, 2)
    labels, folds = np.arange(len(rows)) >= len(samples), []
    # The trees refuse a column that is all missing, and split a far value off just the same.
    rows = np.nan_to_num(rows, nan=float(np.finfo("f4").min))
    for fold in range(FOLDS):
        trees = HistGradientBoostingClassifier(
            max_iter=rounds,
            learning_rate=0.2,
            # Small trees overfit slowly. Leaves of the default 20 rows would miss the blur of a
            # thin curve in a few hundred rows, and could not split the smallest sets at all.
            max_leaf_nodes=8,
            min_samples_leaf=5,
            early_stopping=True,
            n_iter_no_change=20,
            # The seed has already shuffled the rows, and scikit-learn takes none beyond 32 bits.
            random_state=0,
        )
        held = fold_of == fold
        folds.append(Fold(trees.fit(rows[~held], labels[~held]), rows[held], labels[held]))
    return folds


def _giveaways(folds: list[Fold], width: int) -> dict[int, float]:
    """Permutation importance. A wide table is searched by blocks of columns first."""
    whole, columns = np.mean([fold.auc() for fold in folds]), np.arange(width)
    while True:
        blocks = np.array_split(columns, min(MOST_SHUFFLED, len(columns)))
        losses = np.array([whole - np.mean([f.auc(block) for f in folds]) for block in blocks])
        worst = (-losses).argsort(stable=True)[:MOST_NAMED]
        if len(blocks) == len(columns):
            named = worst[losses[worst] > NAMED_SHARE * max(0, losses.max())]
            return {int(columns[at]): losses[at] for at in named}
        columns = np.concatenate([blocks[at] for at in worst])
