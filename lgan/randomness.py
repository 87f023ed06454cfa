"""Random draws as pure functions of (seed, step, stream).

Nothing in training reads the global random state. That one rule gives exact resume, and the
same run on any number of processes.
"""

import hashlib

import torch


def stream_seed(seed: int, step: int, stream: str) -> int:
    """A 63-bit seed for one named stream at one step."""
    digest = hashlib.blake2b(f"{seed}/{step}/{stream}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def random_stream(seed: int, step: int, stream: str) -> torch.Generator:
    """A CPU generator, so that a run draws the same numbers on every kind of device."""
    return torch.Generator().manual_seed(stream_seed(seed, step, stream))
