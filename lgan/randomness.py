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
    if device.type != "cpu":
        with torch.random.fork_rng([device], device_type=device.type):
            torch.manual_seed(seed)
            yield
        return
    # Those two calls visit every kind of device, which is slow at each of many short steps.
    state = torch.get_rng_state()
    try:
        torch.default_generator.manual_seed(seed)
        yield
    finally:
        torch.set_rng_state(state)
