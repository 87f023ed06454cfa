"""lgan on a GPU: a training step at the paper's size, and S_eps to a 1% gradient error.

A ratio above 1 means that lgan's best is faster. Each peer gets the cheapest of its settings that
comes within 1% of a float64 solve. Rows that the time budget does not reach are named.
"""

import argparse
import math
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any

import torch
from common import Results, fit_lgan, parser, timed, typical_time
from lightning.pytorch.callbacks import LambdaCallback
from torch import Tensor

from lgan.callbacks import Compile, ParticleLatent
from lgan.data import SpiralDataModule
from lgan.data.distributions import Spiral
from lgan.modules import SinkhornGAN
from lgan.nets.mlp import mlp
from lgan.transport import sinkhorn_divergence, solve
from lgan.transport.gpu import FusedKernel

Loss = Callable[[Tensor, Tensor], Tensor]
DIMS, SIZES = (2, 64), (1_000, 10_000, 30_000, 100_000)
# A peer's search ends once one call takes this many times as long as lgan's. The target is 2.
PATIENCE = 5
# geomloss keeps several n x n matrices up to this size, and needs KeOps above it.
LARGEST_TENSORIZED = 10_000
# As in configs/paper_spiral.yaml.
ROWS, BATCH, PARTICLES, NOISE, EPS = 1000, 100, 1000, 0.02, 0.005
WIDTHS, ACTIVATIONS = [256, 1024, 256, 256], ["relu", "relu", "tanh", "identity"]


def finish_work(device: str) -> float:
    """The time, once the device has done all that it was given."""
    torch.get_device_module(device).synchronize()
    return time.perf_counter()


def clouds(n: int, dim: int) -> tuple[Tensor, Tensor, float]:
    if dim == 2:
        return Spiral().sample(n, 1), Spiral().sample(n, 2), EPS
    x, y = torch.randn(2, n, dim, generator=torch.Generator().manual_seed(0)) / math.sqrt(dim)
    return x, y + 0.02, 0.05


def gradient_of(loss: Loss, x: Tensor, y: Tensor) -> Tensor:
    x = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(x, y), x)
    finish_work(x.device.type)
    return gradient


def slower_annealing() -> Iterator[float]:
    return (0.5 ** (0.5**halvings) for halvings in range(12))


def geomloss_loss(eps: float, scaling: float = 0.5, backend: str = "tensorized") -> Loss:
    from geomloss import SamplesLoss

    loss = SamplesLoss(blur=math.sqrt(eps / 2), scaling=scaling, backend=backend)
    return lambda x, y: 2 * loss(x, y)


def geomloss_ladders(n: int, eps: float, device: str) -> list[Iterator[Loss]] | str:
    backend = "tensorized" if n <= LARGEST_TENSORIZED else "auto"
    if backend == "auto" and not find_spec("pykeops"):
        return "missing pykeops"
    return [(geomloss_loss(eps, scaling, backend) for scaling in slower_annealing())]


def flash_ladders(n: int, eps: float, device: str) -> list[Iterator[Loss]] | str:
    if not find_spec("flash_sinkhorn"):
        return "missing"
    if device != "cuda":
        return "needs CUDA"
    from flash_sinkhorn import SamplesLoss

    def ladders(tf32: bool) -> Iterator[Iterator[Loss]]:
        make = partial(SamplesLoss, blur=math.sqrt(eps), debias=True, allow_tf32=tf32)
        yield (make(scaling=scaling) for scaling in slower_annealing())
        yield (make(use_epsilon_scaling=False, eps=eps, n_iters=2**k) for k in range(1, 14))

    return [*ladders(True), *ladders(False)]


def transport_row(dim: int, n: int, device: str) -> dict[str, Any]:
    x, y, eps = clouds(n, dim)
    x, y = x.to(device), y.to(device)
    plain = partial(sinkhorn_divergence, eps=eps)
    fused = partial(plain, kernel=FusedKernel)
    start = solve(x, y, eps, kernel=FusedKernel)
    exact = gradient_of(partial(fused, tolerance=1e-3, warm_start=start), x.double(), y.double())

    def error(loss: Loss) -> tuple[float, float]:
        """The gradient's relative error, and the time that it took."""
        gradient, seconds = timed(partial(gradient_of, loss, x, y))
        return float((gradient - exact).norm() / exact.norm()), seconds

    def speed(loss: Loss, seconds: float) -> float:
        """A call of over a second is not repeated: the budget is tight, and the spread small."""
        return seconds if seconds > 1 else typical_time(partial(gradient_of, loss, x, y), 0.2)

    row, best = {}, math.inf
    for name, loss in (("fused", fused), ("default", plain)):
        if name == "default" and n > LARGEST_TENSORIZED:
            continue  # Tiles built by torch would take most of the budget.
        error(loss)  # It compiles.
        missed, seconds = error(loss)
        seconds = speed(loss, seconds)
        row |= {f"{name} ms": 1000 * seconds, f"{name} error %": 100 * missed}
        best = min(best, seconds if missed <= 0.01 else math.inf)

    def time_to_one_percent(ladder: Iterator[Loss], patience: float) -> tuple[float, bool]:
        """The time of the first setting that is accurate, or else of the last that was tried."""
        for rung, loss in enumerate(ladder):
            if rung == 0:
                error(loss)  # It compiles and tunes.
            missed, seconds = error(loss)
            if missed <= 0.01:
                return speed(loss, seconds), True
            if seconds > patience:
                break
        return seconds, False

    def ratio(ladders: list[Iterator[Loss]] | str) -> float | str:
        if isinstance(ladders, str):
            return ladders
        if best == math.inf:
            return "lgan missed 1%"
        tries = [time_to_one_percent(ladder, PATIENCE * best) for ladder in ladders]
        if reached := [seconds for seconds, is_accurate in tries if is_accurate]:
            return min(reached) / best
        return f"over {min(tries)[0] / best:.2g}"

    for name, peer in (("flash-sinkhorn x", flash_ladders), ("geomloss x", geomloss_ladders)):
        try:
            row[name] = ratio(peer(n, eps, device))
        except Exception as failure:  # A peer that fails must not cost the other rows.
            row[name] = f"failed: {failure!r:.80}"
    return row


def lgan_step(device: str, steps: int, backend: str | None = None) -> float:
    times = []
    clock = LambdaCallback(on_train_batch_start=lambda *_: times.append(finish_work(device)))
    sizes = {"latent_dim": 1, "widths": WIDTHS, "activations": ACTIVATIONS, "batch_size": BATCH}
    module = SinkhornGAN(
        "sinkhorn", EPS, latent_mean=0.5, lr=1e-4, validation_fraction=0, settle=False, **sizes
    )
    fit_lgan(
        SpiralDataModule(ROWS, standardize=False),
        model=module,
        particles=ParticleLatent(PARTICLES, NOISE, "random", lr=1e-3),
        callbacks=[clock, Compile(backend)] if backend else [clock],
        accelerator=device,
        max_steps=steps,
    )
    return median_step(times)


def geomloss_step(device: str, steps: int) -> float:
    """The paper's loop in plain PyTorch, on geomloss's default schedule, which doesn't converge."""
    torch.manual_seed(0)
    real, network = Spiral().sample(ROWS, 0).to(device), mlp(1, 2, WIDTHS, ACTIVATIONS).to(device)
    particles = (torch.randn(PARTICLES, 1, device=device) + 0.5).requires_grad_()
    groups = [{"params": network.parameters()}, {"params": [particles], "lr": 1e-3}]
    optimizer, loss, times = torch.optim.Adam(groups, 1e-4), geomloss_loss(EPS), []
    for _ in range(steps):
        times.append(finish_work(device))
        z = particles[torch.randint(PARTICLES, (BATCH,), device=device)]
        optimizer.zero_grad()
        loss(network(z + NOISE * torch.randn_like(z)), real).backward()
        optimizer.step()
    return median_step(times)


def median_step(times: list[float]) -> float:
    """Of the second half, when compiling and recording graphs are over."""
    return float(torch.tensor(times[len(times) // 2 :], dtype=torch.float64).diff().median())


def training_row(device: str, steps: int) -> dict[str, Any]:
    eager, peer = lgan_step(device, steps), geomloss_step(device, steps)
    compiled = lgan_step(device, steps, "inductor" if device == "cuda" else "aot_eager")
    return {
        "default ms": 1000 * eager,
        "compiled ms": 1000 * compiled,
        "geomloss x": peer / min(eager, compiled),
    }


def planned_rows(options: argparse.Namespace) -> list[tuple[dict[str, Any], Callable[[], Any]]]:
    device, rows = options.device, []
    card = torch.cuda.get_device_name() if device == "cuda" else "no GPU"
    for n, dim in product(options.sizes, DIMS):
        key = {"card": card, "task": "S_eps", "n": n, "d": dim}
        rows.append((key, partial(transport_row, dim, n, device)))
    key = {"card": card, "task": "step", "n": ROWS, "d": 2}
    return [(key, partial(training_row, device, options.steps)), *rows]


def measure(options: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    results = Results("gpu", options)
    for key, row in planned_rows(options):
        results.run(row, **key)


def main() -> None:
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    arguments.add_argument("--steps", type=int, default=200)
    arguments.add_argument("--seconds", type=float, default=240, help="the time budget")
    options = arguments.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        arguments.exit(2, "torch sees no GPU. `make gpu DEVICE=cpu` tries the code without one.\n")
    results = Results("gpu", options)
    if not options.only:  # Or an earlier run's rows would hide those that this one misses.
        results.path.unlink(missing_ok=True)
    # Only another process can be stopped in the middle of a kernel or a compiler.
    worker = multiprocessing.get_context("spawn").Process(target=measure, args=[options])
    worker.start()
    worker.join(options.seconds)
    failed = bool(worker.exitcode)
    worker.kill()
    results.print_table()
    for key, _ in planned_rows(options):
        if not any(key.items() <= row.items() for row in results.rows()):
            print("Not measured:", *key.values())
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
