"""Values that many rows share. Each gets an interval, so that a smooth generator can hit it."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from lgan.encoding.base import Constants
from lgan.encoding.spec import NumberSpec

_FEW_VALUES = 32
_MOST_DECIMALS = 8
_UNIT_WIDTH = 12**0.5  # of a uniform variable with unit variance


def find_grid(distinct: np.ndarray, precision: float) -> tuple[float, int]:
    """(grid, decimals) such that all values are multiples of grid / 10**decimals, or (0, 0).

    `precision` is the relative rounding error of the type that the values were stored in.
    """
    largest = float(np.abs(distinct).max())
    for decimals in range(_MOST_DECIMALS + 1):
        # Past this size every float looks like a whole number.
        if largest * 10**decimals > (0.01 / precision if decimals else 2**53):
            break
        tolerance = 2 * precision if decimals else 0.0
        if all(_are_whole(part * 10**decimals, tolerance) for part in (distinct[:64], distinct)):
            # A few values can share a factor by chance.
            whole = np.rint(distinct * 10**decimals).astype(np.int64)
            return float(np.gcd.reduce(whole)) if len(distinct) >= 12 else 1.0, decimals
    return 0.0, 0


def _are_whole(values: np.ndarray, tolerance: float) -> bool:
    return bool((np.abs(values - np.rint(values)) <= tolerance * np.abs(values)).all())


def find_atoms(distinct: np.ndarray, counts: np.ndarray, precision: float) -> np.ndarray:
    """Which of the sorted distinct values are atoms. None are, in a merely rounded column."""
    n_rows = counts.sum()
    if len(distinct) <= min(_FEW_VALUES, n_rows / 5):
        return np.ones(len(distinct), dtype=bool)
    frequent = counts >= max(5, 0.002 * n_rows)
    if not frequent.any():
        return frequent
    neighbourhoods = sliding_window_view(np.pad(counts, 5, mode="reflect"), 11)[frequent]
    usual, found = np.median(neighbourhoods, axis=1), counts[frequent]
    spikes = found >= np.maximum(3 * usual + 4 * np.sqrt(usual), max(10, 0.01 * n_rows))
    # Most rows rounded and a few not: rounding to the finer grid would miss the usual values.
    mostly_coarser = found.sum() >= 0.5 * n_rows and (
        _step(distinct[frequent], precision) > _step(distinct, precision)
    )
    if found[spikes].sum() < 0.03 * n_rows and not mostly_coarser:
        return np.zeros_like(frequent)
    # A single leftover value has no spread to fit a scale to.
    return frequent if (~frequent).sum() > 1 else np.ones_like(frequent)


def _step(distinct: np.ndarray, precision: float) -> float:
    grid, decimals = find_grid(distinct, precision)
    return grid / 10**decimals


class AtomMap(Constants):
    """A monotone map of one standardised column that opens each atom into an interval.

    Intervals are as wide as their atoms are frequent and the rest shrinks to its own share, so
    the encoded density has neither spikes nor holes.
    """

    values: Tensor
    opened: Tensor
    starts: Tensor
    widths: Tensor

    def __init__(self, spec: NumberSpec, standardised_atoms: Tensor) -> None:
        super().__init__()
        shares = torch.tensor(spec.atom_shares, dtype=torch.float64)
        # A dominant atom, such as zero, takes half the room at most: the rest needs resolution.
        room = torch.minimum(shares, 1 - shares)
        total = float(room.sum()) + spec.between_atoms
        self.slope = spec.between_atoms / total
        widths = _UNIT_WIDTH * room / total
        opened = torch.cat([widths.new_zeros(1), widths.cumsum(0)])
        middles = self.slope * standardised_atoms + opened[:-1] + widths / 2
        opened = opened - (shares @ middles + widths @ widths.new_tensor(spec.shares_above))
        self.keep("values", spec.atoms)
        self.keep("widths", widths)
        self.keep("opened", opened)
        self.keep("starts", self.slope * standardised_atoms + opened[:-1])

    def open(self, values: Tensor, standardised: Tensor, uniform: Tensor) -> Tensor:
        below = torch.searchsorted(self.values, values.contiguous())
        atom = below.clamp(max=len(self.values) - 1)
        return torch.where(
            self.values[atom] == values,
            self.starts[atom] + uniform * self.widths[atom],
            self.slope * standardised + self.opened[below],
        )

    def close(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        """The standardised value, and the atom that `encoded` falls on (NaN where on none)."""
        passed = torch.searchsorted(self.starts, encoded.contiguous(), right=True)
        atom = (passed - 1).clamp(min=0)
        if self.slope == 0:
            return torch.zeros_like(encoded), self.values[atom]
        on_atom = (passed > 0) & (encoded <= self.starts[atom] + self.widths[atom])
        standardised = (encoded - self.opened[passed]) / self.slope
        return standardised, torch.where(on_atom, self.values[atom], torch.nan)
