"""Where a column's values must stop."""

import math
from collections.abc import Sequence

import numpy as np

from lgan.encoding.spec import NumberSpec
from lgan.errors import InputError

Bounds = Sequence[float | None]
_WINDOW, _SMALLEST_WINDOW = 200, 30


def set_bounds(spec: NumberSpec, ordered: np.ndarray, stated: Bounds | None, name: str) -> None:
    """Fill in both bounds: as stated where they are, otherwise as the sorted values show them."""
    stated_low, stated_high = checked_bounds(
        stated, (spec.low.seen, spec.high.seen), f"column {name!r}"
    )
    # The upper edge is the lower edge of the negated values.
    for edge, sign, inward, wanted in (
        (spec.low, 1, ordered, stated_low),
        (spec.high, -1, -ordered[::-1], stated_high),
    ):
        ties = int(np.searchsorted(inward, inward[0], side="right"))
        piled_up = ties >= max(5, 0.002 * len(inward)) or edge.seen in spec.atoms
        if spec.is_constant or spec.between_atoms == 0 or (wanted is None and piled_up):
            edge.bound, edge.holds_atom = edge.seen, True
            continue
        bound = _abrupt_start(inward, spec.step) if wanted is None else sign * wanted
        if wanted is None and sign == 1 and ordered[0] >= 0:
            bound = max(bound, 0.0)
        if spec.grid and math.isfinite(bound):
            bound = math.ceil(bound / spec.step - 1e-6) * spec.grid / 10**spec.decimals
        edge.bound = sign * min(bound, float(inward[0])) + 0.0
        edge.holds_atom = piled_up and edge.bound == edge.seen


def checked_bounds(
    stated: Bounds | None, seen: tuple[float, float], name: str
) -> tuple[float | None, float | None]:
    """The stated bounds as numbers, if they hold the range that was seen."""
    if stated is None:
        return None, None
    try:
        low, high = (None if bound is None else float(bound) for bound in stated)
    except (TypeError, ValueError):
        raise InputError(f"bounds for {name} must be (low, high), got {stated!r}") from None
    # Data held in float32 may miss a stated bound by a rounding error.
    slack = 1e-7 * max(map(abs, seen))
    if not (low is None or low <= seen[0] + slack) or not (high is None or high >= seen[1] - slack):
        raise InputError(
            f"{name} runs from {seen[0]:g} to {seen[1]:g}, outside its "
            f"bounds ({low}, {high}): widen the bounds or correct the data"
        )
    return low, high


def _abrupt_start(ordered: np.ndarray, step: float) -> float:
    """A bound just below the smallest value if the density doesn't vanish there, else -inf.

    Next to a hard edge the first values are spread evenly. In a tail they thin out towards
    the extreme, and across narrow modes they leave gaps.
    """
    count = min(_WINDOW, len(ordered) // 3)
    span = float(ordered[count] - ordered[0])
    if count < _SMALLEST_WINDOW or span == 0:
        return -math.inf
    positions = (ordered[: count + 1] - ordered[0]) / span
    # The k-th of m uniform points follows Beta(k, m - k).
    ranks = count // np.array([24, 12, 6])
    shares = ranks / count
    usual_limits = shares + 3.3 * np.sqrt(shares * (1 - shares) / count) + step / span / 2
    thins_out = positions.mean() > 0.6 + step / span / 2 or (positions[ranks] > usual_limits).any()
    has_gap = np.diff(positions).max() > 0.25 + step / span
    if thins_out or has_gap:
        return -math.inf
    return _roundest_below(float(ordered[0]), reach=5 * span / count)


def _roundest_below(value: float, reach: float) -> float:
    """Real limits tend to be round, such as -180 or 1, so the roundest one in reach is taken."""
    digits = -math.ceil(math.log10(reach))
    coarse = round(math.floor(value * 10.0**digits) / 10.0**digits, digits)
    return coarse if 0 <= value - coarse <= reach else value - reach / 5
