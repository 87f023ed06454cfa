"""Where the modes of the standard Gaussian mixtures lie, and what they weigh."""

import math
from typing import Literal

import torch
from torch import Tensor

from lgan.errors import InputError
from lgan.randomness import random_stream

Layout = Literal["line", "four", "ring", "grid"]

DEFAULT_SIDES = {"line": 3, "four": 2, "ring": 8, "grid": 5}
MAX_MODES = 100_000


def mode_centres(layout: Layout, side: int | None = None, spacing: float = 1.0) -> Tensor:
    """Centres around the origin, with neighbours `spacing` apart.

    `side` counts the modes on the 1-D line, around the ring, or along one side of the grid.
    """
    if layout not in DEFAULT_SIDES:
        raise InputError(f"Unknown layout {layout!r}. Choose from {', '.join(DEFAULT_SIDES)}.")
    side = DEFAULT_SIDES[layout] if side is None else side
    if layout == "four" and side != 2:
        raise InputError(f"The layout 'four' has a side of 2. For {side}, use the layout 'grid'.")
    if side < 2 or (side**2 if layout == "grid" else side) > MAX_MODES:
        raise InputError(f"side must be 2 or more, for up to {MAX_MODES:,} modes, but got {side}.")
    if not 0 < spacing < math.inf:
        raise InputError(f"spacing must be positive, but got {spacing}.")
    steps = torch.arange(side, dtype=torch.float64)
    if layout == "ring":
        angles = math.tau * steps / side
        radius = spacing / (2 * math.sin(math.pi / side))
        return radius * torch.stack([angles.cos(), angles.sin()], dim=1)
    line = spacing * (steps - steps.mean())
    return line[:, None] if layout == "line" else torch.cartesian_prod(line, line)


def unequal_masses(modes: int, smallest: float, seed: int = 0) -> Tensor:
    """Masses that rise evenly from `smallest` and sum to 1, dealt to the modes at random."""
    if not 0 < smallest <= 1 / modes:
        raise InputError(
            f"The smallest of {modes} masses lies above 0 and at most at {1 / modes:.3g}, "
            f"but got {smallest}."
        )
    masses = torch.linspace(smallest, 2 / modes - smallest, modes, dtype=torch.float64)
    return masses[torch.randperm(modes, generator=random_stream(seed, 0, "mode masses"))]
