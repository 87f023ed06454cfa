"""Two ranks against one: the time of a Sinkhorn step, and the solver's memory on each rank.

Every rank has one thread, so it needs two idle cores.
"""

import logging
import multiprocessing
import os
import socket
import tempfile
import time
import warnings
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from common import Results, parser
from lightning.pytorch import Callback, Trainer

from lgan.callbacks import ParticleLatent
from lgan.data import ArrayDataModule, Spiral
from lgan.modules import SinkhornGAN
from lgan.objectives import Sinkhorn

WARM_STEPS = 2
MESSAGES = ("gloo:all_reduce", "gloo:send")


class Clock(Callback):
    def __init__(self) -> None:
        self.readings: list[tuple[float, float]] = []

    def on_train_batch_start(self, *_: Any) -> None:
        self.readings.append((time.perf_counter(), time.process_time()))


def solver_memory(module: SinkhornGAN, real: torch.Tensor) -> tuple[float, int, float]:
    """The peak megabytes of one solve, its messages, and their megabytes."""
    latent = module.model.latent
    with torch.no_grad():
        generated = module.model(latent.draw_stratified(len(real), module.random("benchmark")))
    with torch.profiler.profile(profile_memory=True, record_shapes=True) as profile:
        Sinkhorn(module.objective.eps)(generated[:, 0].requires_grad_(), real)
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    peak = max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
    sent = [torch.Size(e.shapes()[0]).numel() for e in events if e.name() in MESSAGES]
    return peak / 1e6, len(sent), 4 * sum(sent) / 1e6


def run_rank(rank: int, ranks: int, batch: int, steps: int, folder: Path, objective: str) -> None:
    if ranks > 1:
        os.environ.update(LOCAL_RANK=str(rank), GLOO_SOCKET_IFNAME=socket.if_nameindex()[0][1])
        store = dist.FileStore(str(folder / "store"), ranks)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    # More rows than a batch, so that every step solves all three terms.
    data = ArrayDataModule(Spiral().sample(2 * batch))
    sizes = {"data_batch_size": batch} if objective == "sinkhorn" else {}
    module = SinkhornGAN(objective, batch_size=batch, **sizes)
    clock = Clock()
    Trainer(
        accelerator="cpu",
        devices=ranks,
        max_steps=WARM_STEPS + steps + 1,
        callbacks=[ParticleLatent(100), clock],
        barebones=True,
    ).fit(module, data)
    wall, busy = (torch.tensor(clock.readings, dtype=torch.float64)[WARM_STEPS:].diff(dim=0)).mean(
        0
    )
    figures = [1e3 * float(wall), 1e3 * float(busy)]
    if objective == "sinkhorn":
        figures += solver_memory(module, data.train.x[:batch])
    torch.save(figures, folder / str(rank))


def measure(objective: str, ranks: int, batch: int, steps: int) -> dict[str, float]:
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as name:
        processes = [
            context.Process(
                target=run_rank, args=(rank, ranks, batch, steps, Path(name), objective)
            )
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        each = [torch.load(Path(name) / str(rank)) for rank in range(ranks)]
    names = "step ms", "CPU ms a rank", "solver MB a rank", "messages a solve", "MB sent a solve"
    return dict(zip(names, map(max, zip(*each, strict=True)), strict=False))


def main() -> None:
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--batch", type=int, default=4096)
    arguments.add_argument("--steps", type=int, default=10)
    options = arguments.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # Or Lightning picks a number for each rank.
    torch.set_num_threads(1)
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", ".*(LeafSpec|barebones)")
    results = Results("distributed", options)
    for objective, steps in (("sinkhorn", options.steps), ("local", 8 * options.steps)):
        for ranks in (1, 2):
            run = partial(measure, objective, ranks, options.batch, steps)
            results.run(run, objective=objective, batch=options.batch, ranks=ranks)
    results.print_table()


if __name__ == "__main__":
    main()
