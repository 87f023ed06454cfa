"""Where the training conditions lie as whole rows, which their columns' ranges can't tell.

A few ellipsoids cover them. They are fitted on half of the rows, and sized by the other half.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

FEWEST_ROWS, FITTED_ROWS, MOST_COLUMNS = 1_000, 10_000, 200
MOST_ELLIPSOIDS, STORED_VALUES = 32, 10_000
# In encoded units. An observation is rounded, even where the simulations obey an exact law.
LEAST_SD = 0.01
# Times the farthest held-out row's distance, so that many honest rows still give no warning.
MARGIN = 1.5


@dataclass(frozen=True)
class Support:
    centres: np.ndarray  # (ellipsoids, columns)
    whitenings: np.ndarray  # (ellipsoids, columns, columns), onto the unit ball

    @classmethod
    def fit(cls, encoded: np.ndarray) -> Self:
        from scipy.cluster.vq import kmeans, vq

        rows, held_out = _tamed(encoded[::2]), encoded[1::2]
        dim = rows.shape[1]
        count = max(1, min(MOST_ELLIPSOIDS, STORED_VALUES // dim**2, len(rows) // (10 * dim)))
        centres = kmeans(rows, rows[:: len(rows) // count][:count], thresh=1e-3)[0]
        owners = vq(rows, centres)[0]
        residuals = rows - centres[owners]
        # A small cluster borrows its shape from all of them.
        pooled, borrowed = residuals.T @ residuals / len(rows), dim + 5
        covariances = [
            (own.T @ own + borrowed * pooled) / (len(own) + borrowed) + LEAST_SD**2 * np.eye(dim)
            for own in (residuals[owners == at] for at in range(len(centres)))
        ]
        whitenings = np.linalg.inv(np.linalg.cholesky(covariances))
        reach = MARGIN * max(1.0, cls(centres, whitenings).distances(held_out).max())
        return cls(centres, whitenings / reach)

    @classmethod
    def restore(cls, description: dict[str, Any]) -> Self:
        return cls(**{name: np.array(values) for name, values in description.items()})

    def describe(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in vars(self).items()}

    def distances(self, encoded: np.ndarray) -> np.ndarray:
        """The Mahalanobis distance to the nearest ellipsoid's centre. Past 1, a row is outside."""
        rows, nearest = _tamed(encoded), np.inf
        for centre, whitening in zip(self.centres, self.whitenings, strict=True):
            nearest = np.minimum(nearest, np.linalg.norm((rows - centre) @ whitening.T, axis=1))
        return np.asarray(nearest)

    def outside(self, encoded: np.ndarray) -> list[str]:
        if not (is_far := self.distances(encoded) > 1).any():
            return []
        return [
            f"{is_far.sum():,} condition(s), such as row {is_far.argmax() + 1}, are unlike any in "
            "training as a whole, though each of their values is within its range"
        ]


def _tamed(encoded: np.ndarray) -> np.ndarray:
    """Nearly the same in the bulk, so linear laws stay flat, but with no heavy tails."""
    return 3 * np.arcsinh(encoded.reshape(len(encoded), -1).astype(float) / 3)
