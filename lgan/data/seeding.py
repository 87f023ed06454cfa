"""Makes the user's code reproducible, if it draws from the global generators."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from lgan.randomness import seeded_globally


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the generators of `random`, NumPy and torch for a while, and then restore them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    # Asking an unused GPU for its state would start CUDA on it.
    device = torch.device("cuda" if torch.cuda.is_initialized() else "cpu")
    try:
        with seeded_globally(seed, device):
            random.seed(seed)
            np.random.seed(divmod(seed, 2**32))
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def next_global_draws() -> tuple[float, ...]:
    """One draw from each. Under one seed, they differ only if something else drew first."""
    return random.random(), np.random.random(), torch.rand(()).item()
