"""What is learned about one numeric column. Primitives only: it is saved with the model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Edge:
    """One end of a column."""

    seen: float
    """The training extreme."""
    bound: float
    """No sample lies beyond it. Infinite where the column is unbounded."""
    knee: float
    """The standardised value past which a far tail is compressed. Infinite where there is none."""
    holds_atom: bool = False
    """Whether rows pile up on the bound: samples are then clamped to it, and not reflected."""


@dataclass
class NumberSpec:
    """x is bent (if skewed), standardised, compressed in far tails, and opened at its atoms."""

    low: Edge
    high: Edge
    centre: float
    scale: float
    bend_origin: float = 0.0
    bend_width: float = 0.0
    """With a positive width, x becomes asinh((x - origin) / width) first."""
    grid: float = 0.0
    """Values are multiples of grid / 10**decimals. Zero for a continuous column."""
    decimals: int = 0
    atoms: list[float] = field(default_factory=list)
    atom_shares: list[float] = field(default_factory=list)
    shares_above: list[float] = field(default_factory=list)
    """For each atom, the share of rows that lie above it and on no atom."""
    between_atoms: float = 1.0
    """The share of rows that lie on no atom."""

    @property
    def step(self) -> float:
        return self.grid / 10**self.decimals

    @property
    def is_constant(self) -> bool:
        return self.low.seen == self.high.seen

    @classmethod
    def restore(cls, description: dict) -> "NumberSpec":
        edges = {side: Edge(**description[side]) for side in ("low", "high")}
        return cls(**{**description, **edges})

    def limit_to(self, dtype: np.dtype) -> None:
        """Keep samples within an integer type, so that casting to it can't wrap around."""
        if dtype.kind == "b":
            smallest, largest = 0.0, 1.0
        elif dtype.kind in "iu":
            smallest, largest = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
        else:
            return
        # A limit that no generator can reach would only slow sampling down.
        reach = 100 * (self.high.seen - self.low.seen)
        if self.low.seen - reach < smallest:
            self.low.bound = max(self.low.bound, smallest)
        if self.high.seen + reach > largest:
            self.high.bound = min(self.high.bound, largest)

    def outside(
        self, values: np.ndarray, name: str, show: Callable[[float], str] = "{:g}".format
    ) -> str | None:
        """A message if any value is clearly outside the training range, not just a new extreme."""
        low, high = self.low.seen, self.high.seen
        margin = 1e-6 * abs(high) if self.is_constant else 0.1 * (high - low)
        beyond = values[(values < low - margin) | (values > high + margin)]
        if beyond.size == 0:
            return None
        return (
            f"{name}: {beyond.size} value(s), such as {show(float(beyond[0]))}, lie outside the "
            f"training range {show(low)} to {show(high)}"
        )

    def in_words(self) -> str:
        if self.is_constant:
            return f"constant, {self.low.seen:g}"
        whole = self.grid > 0 and self.decimals == 0
        notes = [f"{'integer' if whole else 'real'}, {self.low.seen:g} to {self.high.seen:g}"]
        if self.between_atoms == 0:
            return f"{notes[0]}, {len(self.atoms)} distinct values"
        if self.step not in (0, 1):
            notes.append(f"in steps of {self.step:g}")
        if self.atoms:
            notes.append(f"{1 - self.between_atoms:.0%} on {len(self.atoms)} repeated value(s)")
        if self.bend_width:
            notes.append("long-tailed (log scale)")
        if math.isfinite(self.low.knee) or math.isfinite(self.high.knee):
            notes.append("far values compressed")
        for word, edge in (("least", self.low), ("most", self.high)):
            if math.isfinite(edge.bound):
                notes.append(f"at {word} {edge.bound:g}")
        return ", ".join(notes)
