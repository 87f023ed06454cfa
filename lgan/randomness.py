"""Random draws as pure functions of (seed, step, stream).

Nothing in training reads the global random state. That one rule gives exact resume, and the
same run on any number of processes.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def stream_seed(seed: int, step: int, stream: str) -> int:
    """A 63-bit seed for one named stream at one step."""
    digest = hashlib.blake2b(f"{seed}/{step}/{stream}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def random_stream(seed: int, step: int, stream: str) -> torch.Generator:
    """A CPU generator, so that a run draws the same numbers on every kind of device."""
    return torch.Generator().manual_seed(stream_seed(seed, step, stream))


@contextmanager
def seeded_globally(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators on the CPU and this device, and put them back afterwards."""
    on_cpu = device.type == "cpu"
    with torch.random.fork_rng([] if on_cpu else [device], device_type=device.type):
        # torch.manual_seed visits every kind of device, which is slow for a call at each step.
        (torch.default_generator if on_cpu else torch).manual_seed(seed)
        yield
