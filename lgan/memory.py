"""Keeps memory that one step or slice frees at hand for the next."""

from functools import cache

import torch

# Just under the largest block that glibc's thresholds adapt to.
LARGEST_ADAPTED = 31 * 2**20


@cache
def keep_freed_memory() -> None:
    """Stop glibc from giving activations back to the system, only to page them in again.

    It keeps up to twice the largest block that was ever freed, so this frees an untouched one.
    """
    torch.empty(LARGEST_ADAPTED, dtype=torch.uint8, device="cpu")
