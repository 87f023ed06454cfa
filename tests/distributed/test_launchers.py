"""Jobs started as users start them, with no strategy flag."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import torch

from lgan.model.storage import read_file
from tests.distributed.cases import same_bits
from tests.distributed.job import NAMES, gradients_of
from tests.distributed.processes import DEADLINE, LOOPBACK, free_port

JOB = "tests.distributed.job"


def run_together(*commands):
    """The exit code and the errors of each command, once every process of its own has ended."""
    jobs = [
        subprocess.Popen(
            [sys.executable, "-m", *map(str, command)],
            cwd=Path(__file__).parents[2],
            env=os.environ | LOOPBACK,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        for command in commands
    ]
    try:
        # The pipe closes only when the ranks that inherited it have gone too.
        errors = [job.communicate(timeout=DEADLINE)[1] for job in jobs]
    finally:
        for job in jobs:
            if job.returncode is None:
                os.killpg(job.pid, signal.SIGKILL)
    return [(job.returncode, text) for job, text in zip(jobs, errors, strict=True)]


def test_two_torchrun_nodes_train_as_one_process(tmp_path):
    torchrun = "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"
    port = f"--master-port={free_port()}"
    nodes = [(*torchrun, port, f"--node-rank={n}", "-m", JOB, "two_nodes", tmp_path) for n in "01"]
    for code, errors in run_together(*nodes):
        assert code == 0, errors
    first, second = (torch.load(tmp_path / rank) for rank in "01")
    for name in NAMES:
        expected, _ = gradients_of(name)
        assert (first[name][0] - expected).norm() < 1e-6 * expected.norm()
        assert same_bits(first[name][1], second[name][1])


def test_sigterm_to_the_first_process_stops_the_ranks_that_it_started(tmp_path):
    [(code, errors)] = run_together((JOB, "signalled", tmp_path, 0, int(signal.SIGTERM)))
    assert code == 143, errors
    assert errors.count("Stopped by SIGTERM") == 1
    assert "Traceback" not in errors
    assert 5 <= read_file(tmp_path / "last.ckpt")["global_step"] <= 26
