"""The classifier two-sample test: how well boosted trees tell samples from real rows."""

import numpy as np
import torch
from torch import Tensor

from lgan.errors import InputError
from lgan.metrics.inputs import as_clouds, subsample

FOLDS = 5
MIN_ROWS = 10


def c2st(samples: Tensor, reference: Tensor, seed: int = 0, steps: int = 1000) -> Tensor:
    """Cross-validated accuracy: 0.5 if the sets can't be told apart, and 1 if they never overlap.

    The larger set is cut at random to the size of the smaller. For each of five folds,
    scikit-learn's gradient-boosted trees train for up to `steps` rounds. They stop early on a tenth
    of their own training rows, since an overfitted classifier would flatter the samples.

    Trees split on one column at a time, so units don't matter, but a small shift that is spread
    over many columns takes many rows to find. To compare with published sbibm figures, use that
    benchmark's own classifier.
    """
    # scikit-learn is slow to import, and training never needs it.
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import cross_val_score

    if steps < 1:
        raise InputError(f"steps must be at least 1, but got {steps}.")
    samples, reference = as_clouds(MIN_ROWS, samples=samples, reference=reference)
    size = min(len(samples), len(reference))
    sides = [subsample(samples, size, seed, "c2st"), subsample(reference, size, seed, "real")]
    trees = HistGradientBoostingClassifier(
        max_iter=steps,
        learning_rate=0.2,
        # Small trees overfit slowly. Leaves of the default 20 rows would miss the blur of a thin
        # curve in a few hundred rows, and could not split the smallest sets at all.
        max_leaf_nodes=8,
        min_samples_leaf=5,
        early_stopping=True,
        n_iter_no_change=20,
        # The seed has already shuffled the rows, and scikit-learn takes none beyond 32 bits.
        random_state=0,
    )
    rows, labels = torch.cat(sides).numpy(), np.repeat([0, 1], size)
    return torch.tensor(cross_val_score(trees, rows, labels, cv=FOLDS, error_score="raise").mean())
