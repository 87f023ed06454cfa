"""Gives each CPU rank of a machine its own cores.

Left to the scheduler, the thread that receives a message often waits behind another rank's
arithmetic, which makes each message several times slower.
"""

import os
from collections.abc import Callable
from contextlib import suppress

from lightning.pytorch import Trainer


def _run_on(cores: set[int]) -> None:
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


def take_own_cores(trainer: Trainer) -> Callable[[], None]:
    """Keep this process to its share of the cores. Returns the function that undoes it."""
    ranks = trainer.num_devices
    if (
        ranks == 1
        or trainer.strategy.root_device.type != "cpu"
        or not hasattr(os, "sched_setaffinity")
    ):
        return lambda: None
    cores = os.sched_getaffinity(0)
    if len(cores) != os.cpu_count() or len(cores) < ranks:  # A launcher has placed it already.
        return lambda: None
    share = len(cores) // ranks
    _run_on(set(sorted(cores)[trainer.local_rank * share :][:share]))
    return lambda: _run_on(cores)
