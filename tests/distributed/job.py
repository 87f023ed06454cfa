"""A user's script, for the tests that go through Lightning's launcher and torchrun."""

import os
import sys
from pathlib import Path

import torch

from lgan.callbacks import Checkpoints
from lgan.transport import sharded
from tests.distributed.cases import AfterStep, Gradients, fit, weights

NAMES = ("alternating", "wgan")


def gradients_of(name, **options):
    gradients = Gradients()
    module = fit(name, [gradients], max_steps=20, precision="64-true", **options)
    return torch.cat([g for _, g in gradients.seen[:12]]), weights(module)


def two_nodes(folder):
    sharded.SMALLEST_SHARDED = 0
    found = {name: gradients_of(name, devices=1, num_nodes=2) for name in NAMES}
    torch.save(found, folder / os.environ["RANK"])


def signalled(folder, rank, number):
    def send(module):
        if module.global_step == 5 and module.global_rank == int(rank):
            os.kill(os.getpid(), int(number))

    fit("wgan", [AfterStep(send), Checkpoints(folder)], devices=2, max_steps=10_000)


if __name__ == "__main__":
    {"two_nodes": two_nodes, "signalled": signalled}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
