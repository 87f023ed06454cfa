"""Early stopping by paired tests on the held-out rows' own scores.

Lightning's EarlyStopping sees only their mean, and so can't tell a gain from noise.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from lgan.recipes import Phase


def errors_worse(scores: Tensor, other: Tensor) -> float:
    """How many standard errors worse `scores` are than `other`, on the same rows."""
    gaps = (scores - other).double()
    error = gaps.std() / math.sqrt(len(gaps))
    return float((gaps.mean() / error.clamp(min=1e-12)).nan_to_num(nan=math.inf))


@dataclass
class ScoreHistory:
    """What a phase's checks have shown so far.

    Attributes:
        best: The lowest scores.
        milestone, milestone_at: The scores at the last clear gain, and the step of that.
        misses: How many checks in a row were clearly worse than the best.
    """

    best: Tensor | None = None
    milestone: Tensor | None = None
    milestone_at: int = 0
    misses: int = 0

    def add(self, scores: Tensor, done: int, phase: Phase) -> bool:
        """Take in the scores after `done` steps. Returns whether to keep their weights."""
        assert phase.tolerance is not None
        if self.best is not None and not (
            self.best.isfinite().all() and self.best.shape == scores.shape
        ):
            self.best = self.milestone = None  # Nothing could ever be shown to beat them.
        worse = -math.inf if self.best is None else errors_worse(scores, self.best)
        keep = worse <= phase.tolerance
        if keep and worse < 0:
            self.best = scores
        if self.milestone is None or (
            errors_worse(scores, self.milestone) < -2
            and (self.milestone - scores).mean() > phase.min_delta
        ):
            self.milestone, self.milestone_at = scores, done
        self.misses = self.misses + 1 if worse > 2 else 0
        return keep

    def is_overfitting(self, phase: Phase) -> bool:
        """After long progress it takes long to be sure."""
        shortest = phase.patience * phase.check_every
        return self.misses * phase.check_every >= max(shortest, self.milestone_at) / 2

    def is_on_plateau(self, done: int, phase: Phase) -> bool:
        shortest = phase.patience * phase.check_every
        return done - self.milestone_at >= max(shortest, 2 * self.milestone_at)
