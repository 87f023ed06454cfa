"""Real processes that talk over loopback. They fork from a server that has done the imports."""

import multiprocessing
import os
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.distributed as dist

LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
# Only a hang takes this long.
DEADLINE = 300
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.distributed.cases", "geomloss", "torch._dynamo", "pytest"])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _run_rank(rank, count, folder, function, arguments):
    os.environ.update(LOOPBACK)
    if count > 1:
        os.environ.update(LOCAL_RANK=str(rank), WORLD_SIZE=str(count))
        store = dist.FileStore(f"{folder}/store", count)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=count)
    torch.save(function(*arguments), f"{folder}/{rank}")
    if count > 1:
        dist.barrier()


@contextmanager
def _finished(count, function, arguments):
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            CONTEXT.Process(target=_run_rank, args=(rank, count, folder, function, arguments))
            for rank in range(count)
        ]
        for process in processes:
            process.start()
        try:
            for process in processes:
                process.join(DEADLINE)
                assert process.exitcode is not None, "a rank hangs"
        finally:
            for process in processes:
                process.kill()
        yield [process.exitcode for process in processes], Path(folder)


def exit_codes(count, function, *arguments):
    """How each of `count` ranks ends, when they all call a function."""
    with _finished(count, function, arguments) as (codes, _):
        return codes


def results(count, function, *arguments):
    """What the function returns on each of `count` ranks."""
    with _finished(count, function, arguments) as (codes, folder):
        assert codes == [0] * count
        return [torch.load(folder / str(rank)) for rank in range(count)]
