"""Whether things happen as often as a model of a category says that they will."""

import numpy as np

from lgan.encoding.column import Column
from lgan.metrics.chance import FALSE_ALARMS, chance_of_share

EDGES = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
# A probability matters if it is off by this much, or by this factor.
NOTABLE_GAP, NOTABLE_RATIO, SMALLEST_GAP = 0.05, 2.0, 0.005


def check_probabilities(
    column: Column, chances: np.ndarray, codes: np.ndarray, worth: float, checks: int
) -> dict[str, float]:
    """Bins the rows by each level's probability, (rows, levels), and names the worst bin.

    Args:
        worth: How much of an independent trial each row is.
        checks: How many columns are checked.

    Returns:
        `calibration_error`, the mean gap over rows for the likeliest level, and for a fault
        `calibration/EVENT` as it happened, and `calibration_due/EVENT` as the model expected.
    """
    happened = codes[:, None] == np.arange(chances.shape[1])
    likeliest = np.arange(len(codes)), chances.argmax(1)
    rows, due, seen = _binned(chances[likeliest][:, None], happened[likeliest][:, None])
    results = {"calibration_error": float((rows * np.abs(due - seen)).sum() / len(codes))}
    first = int(chances.shape[1] == 2)  # Each of two levels says the same as the other.
    rows, due, seen = _binned(chances[:, first:], happened[:, first:])
    gaps, rarer = np.abs(due - seen), np.min([due, seen, 1 - due, 1 - seen], 0)
    matters = gaps > np.clip((NOTABLE_RATIO - 1) * rarer, SMALLEST_GAP, NOTABLE_GAP)
    chance = np.where(matters, chance_of_share(seen, rows * worth, due), 1.0)
    worst = np.unravel_index(chance.argmin(), chance.shape)
    if chance[worst] * (rows > 0).sum() * checks < 2 * FALSE_ALARMS:
        level = [*map(repr, column.levels), "missing"][first + worst[0]]
        event = f"{column.name} is {level}"
        results |= {f"calibration/{event}": seen[worst], f"calibration_due/{event}": due[worst]}
    return results


def _binned(chances: np.ndarray, happened: np.ndarray) -> list[np.ndarray]:
    """For each level and bin: its rows, their mean probability, and the share that happened."""
    shape = chances.shape[1], len(EDGES) + 1
    bins = (np.digitize(chances, EDGES) + shape[1] * np.arange(shape[0])).ravel()
    rows, *sums = (
        np.bincount(bins, weights, shape[0] * shape[1]).reshape(shape)
        for weights in (None, chances.ravel(), happened.ravel())
    )
    return [rows, *(each / rows.clip(1) for each in sums)]
