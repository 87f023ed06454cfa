"""Takes the sampling noise out of the counts of a column's ordered cells.

A model that gave each of hundreds of cells its exact count would copy that noise, and new rows
don't have it. Bumps that chance can't explain, such as those at round numbers, are kept.
"""

import numpy as np

BANDWIDTHS = (1.5, 3.0, 6.0, 12.0)  # In cells.
REACH = 6  # In bandwidths.
JUDGED_BANDWIDTH, FEWEST_CELLS, OUTLIER = 12.0, 16, 12.0


def smoothed_counts(counts: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Each count, shrunk towards its neighbours' density as far as they differ only by chance."""
    if len(counts) < FEWEST_CELLS:
        return counts
    # Each is from the neighbours alone, so the bandwidth that predicts best is the right one.
    trials = [_from_neighbours(counts, widths, bandwidth) for bandwidth in BANDWIDTHS]
    misses = [(counts - trial) ** 2 / (counts + trial) * 2 for trial in trials]
    local = np.stack([_around(miss.clip(max=OUTLIER), JUDGED_BANDWIDTH) for miss in misses])
    best, cells = local.argmin(0), np.arange(len(counts))
    expected, miss = np.stack(trials)[best, cells], np.stack(misses)[best, cells]
    # A Poisson count's variance is its mean, so 1 of the squared miss is chance.
    chance = np.where(miss < OUTLIER, 1 / local.min(0).clip(min=1), 0)
    shrunk = counts + chance * (expected - counts)
    return shrunk * counts.sum() / shrunk.sum()


def _kernel(bandwidth: float) -> np.ndarray:
    reach = round(REACH * bandwidth)
    return np.exp(-((np.arange(-reach, reach + 1) / bandwidth) ** 2) / 2)


def _sums(values: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return np.convolve(values, kernel)[len(kernel) // 2 :][: len(values)]


def _around(values: np.ndarray, bandwidth: float) -> np.ndarray:
    kernel = _kernel(bandwidth)
    return _sums(values, kernel) / _sums(np.ones_like(values), kernel)


def _from_neighbours(counts: np.ndarray, widths: np.ndarray, bandwidth: float) -> np.ndarray:
    kernel = _kernel(bandwidth)
    kernel[len(kernel) // 2] = 0
    return widths * _sums(counts, kernel) / _sums(widths, kernel)
