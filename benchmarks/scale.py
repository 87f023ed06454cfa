"""Value and gradient of S_eps on large clouds: time, peak memory and error, beside the peers.

Each contestant has its own process, and is timed after a small problem has compiled its code.
`--prepare` does the untimed part alone: the float64 references, and the peers' settings.
"""

import json
import math
import multiprocessing
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transport
from common import Results, parser, timed
from torch import Tensor

from lgan.transport import sinkhorn_divergence, solve

Problem = tuple[Tensor, Tensor, float]
CHECKED_POINTS = 1000
# A peer is stopped when it has taken this many times as long as lgan, and this many seconds.
PATIENCE, SHORTEST_WAIT = 30, 20.0


def unit(x: Tensor) -> Tensor:
    x = x - x.mean(0)
    return x / x.square().sum(1).mean().sqrt()


def sphere(n: int) -> Tensor:
    return torch.nn.functional.normalize(torch.randn(n, 3), dim=1)


def torus(n: int) -> Tensor:
    around, across = 2 * math.pi * torch.rand(2, n)
    radius = 1 + 0.4 * across.cos()
    return unit(torch.stack([radius * around.cos(), radius * around.sin(), 0.4 * across.sin()], 1))


def swiss_roll(n: int) -> Tensor:
    angle = 1.5 * math.pi * (1 + 2 * torch.rand(n))
    return unit(torch.stack([angle * angle.cos(), 21 * torch.rand(n), angle * angle.sin()], 1))


def clusters(n: int) -> Tensor:
    centres = unit(torch.randn(10, 2, generator=torch.Generator().manual_seed(0)))
    return centres[torch.multinomial(torch.rand(10) + 0.1, n, True)] + 0.05 * torch.randn(n, 2)


PROBLEMS: dict[str, Callable[[int], Problem]] = {
    "sheets_2d": lambda n: (unit(torch.rand(n, 2)), unit(torch.rand(n, 2) ** 1.3), 1e-3),
    "sphere_torus": lambda n: (sphere(n), torus(n), 1e-3),
    "swiss_rolls": lambda n: (swiss_roll(n), swiss_roll(n), 1e-3),
    "clusters_2d": lambda n: (clusters(n), clusters(n), 1e-3),
    "gaussians_3d": lambda n: (unit(torch.randn(n, 3)), unit(torch.randn(n, 3)), 1e-3),
    "gaussians_64d": lambda n: (torch.randn(n, 64) / 8, torch.randn(n, 64) / 8 + 0.02, 0.05),
}
MULTISCALE = ("multiscale",)
# Each problem and size, with its peers. Those left out would take very long.
ROWS: dict[tuple[str, int], tuple[str, ...]] = {
    **{(name, 20_000): MULTISCALE for name in list(PROBLEMS)[:5]},
    ("gaussians_64d", 20_000): ("POT", "OTT", "geomloss"),
    **{(name, 100_000): MULTISCALE for name in ("sheets_2d", "sphere_torus")},
    **{(name, 100_000): () for name in ("swiss_rolls", "clusters_2d")},
    ("sphere_torus", 1_000_000): (),
}


def problem(name: str, size: int) -> Problem:
    torch.manual_seed(0)
    return PROBLEMS[name](size)


def exact_rows(x: Tensor, y: Tensor, g: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Untruncated sums: the potential that gives x's rows mass 1, and their mean targets."""
    parts = []
    for rows in x.split(max(1, 2**23 // len(y))):
        exponents = (g - torch.cdist(rows, y).square_()).div_(eps)
        log_sums = exponents.logsumexp(1)
        weights = exponents.sub_(log_sums[:, None]).clamp_(min=-300).exp_()
        parts.append((-eps * (log_sums - math.log(len(y))), weights @ y))
    return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])


def reference(name: str, size: int) -> dict[str, Any]:
    """A tight float64 solve's potentials. Plain sums on some points check all four marginals,
    and give the gradient there."""
    x, y, eps = problem(name, size)
    start = solve(x, y, eps, debias=False)
    x, y, some = x.double(), y.double(), slice(CHECKED_POINTS)
    result = solve(x.requires_grad_(), y, eps, tolerance=1e-4, warm_start=start)
    x = x.detach()
    f, g = result.x_potential(x), result.y_potential(y)
    own_f, own_g = (
        t.potential_at(c[None])[0, 0] for t, c in zip(result._self_terms, (x, y), strict=True)
    )
    sides = (x, f, y, g), (x, own_f, x, own_f), (y, g, x, f), (y, own_g, y, own_g)
    sums = [exact_rows(p[some], q, other, eps) for p, _, q, other in sides]
    errors = [(exact - side[1][some]) / eps for (exact, _), side in zip(sums, sides, strict=True)]
    return {
        "value": float((f - own_f).mean() + (g - own_g).mean()),
        "gradient": (2 * (sums[1][1] - sums[0][1]) / size).tolist(),
        "marginal error": max(float(error.square().mean().sqrt()) for error in errors),
    }


def value_and_gradient(loss: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Any:
    value = loss(x := x.clone().requires_grad_(), y)
    return float(value.detach()), torch.autograd.grad(value, x)[0]


def lgan_settings(x: Tensor, y: Tensor, eps: float) -> Iterator[transport.Solver]:
    yield partial(value_and_gradient, partial(sinkhorn_divergence, eps=eps), x, y)


def multiscale_settings(x: Tensor, y: Tensor, eps: float) -> Iterator[transport.Solver]:
    from geomloss import SamplesLoss

    loss = SamplesLoss(blur=math.sqrt(eps / 2), backend="multiscale")
    yield partial(value_and_gradient, lambda p, q: 2 * loss(p, q), x, y)


CONTESTANTS: dict[str, Callable[..., Iterator[transport.Solver]]] = {
    "lgan": lgan_settings,
    "multiscale": multiscale_settings,
    "POT": partial(transport.pot_settings, dtype=np.float32),
    "OTT": transport.ott_settings,
    "geomloss": transport.geomloss_settings,
}


def contest(pipe: Any, who: str, setting: int, name: str, size: int) -> None:
    warnings.simplefilter("ignore")
    next(CONTESTANTS[who](*problem(name, 3000)))()
    solver = next(islice(CONTESTANTS[who](*problem(name, size)), setting, None))
    pipe.send("started")
    result, seconds = timed(solver)
    value, gradient = result if isinstance(result, tuple) else (math.nan, result)
    # Linux's own count. getrusage would include what the parent held when it started this process.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    pipe.send((seconds, peak, value, np.asarray(gradient)[:CHECKED_POINTS]))


def run(exact: dict[str, Any], *entry: Any, limit: float | None = None) -> dict[str, float]:
    """One solve in a process of its own. Its time is infinite if it is stopped at `limit`."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=contest, args=(theirs, *entry))
    process.start()
    theirs.close()
    ours.recv()
    report = ours.recv() if ours.poll(limit) else None
    if report is None:  # One that has finished must exit by itself: KeOps saves its cache then.
        process.kill()
    process.join()
    if report is None:
        return {"s": math.inf}
    seconds, peak, value, gradient = report
    error = np.linalg.norm(gradient - exact["gradient"]) / np.linalg.norm(exact["gradient"])
    value_error = abs(value / exact["value"] - 1)
    return {"s": seconds, "GB": peak, "value %": 100 * value_error, "gradient %": 100 * error}


def cheapest_setting(exact: dict[str, Any], who: str, name: str, size: int) -> int | None:
    """The first whose gradient is within 1%. A fifth of the points shows where to start."""
    small = problem(name, size // 5)
    wanted = next(lgan_settings(*small))()[1].numpy()
    seconds = timed(next(lgan_settings(*small)))[1]
    for start, solver in enumerate(CONTESTANTS[who](*small)):
        gradient, took = timed(solver)
        if np.linalg.norm(np.asarray(gradient) - wanted) < 0.015 * np.linalg.norm(wanted):
            settings = range(start, start + 8)
            return next(s for s in settings if run(exact, who, s, name, size)["gradient %"] <= 1)
        if took > PATIENCE * seconds:
            break
    return None


def prepared(folder: Path, name: str, size: int) -> dict[str, Any]:
    path = folder / f"scale_{name}_{size}.json"
    if not path.exists():
        exact = reference(name, size)
        peers = {
            who: 0 if who in MULTISCALE else cheapest_setting(exact, who, name, size)
            for who in ROWS[name, size]
        }
        path.write_text(json.dumps(exact | {"peers": peers}))
    return json.loads(path.read_text())


def measure(folder: Path, name: str, size: int) -> dict[str, float]:
    exact = prepared(folder, name, size)
    ours = run(exact, "lgan", 0, name, size)
    row = {"eps": problem(name, 2)[2], **ours, "reference's marginals": exact["marginal error"]}
    for who, setting in exact["peers"].items():
        peer = {"s": math.inf}
        if setting is not None:
            peer = run(
                exact, who, setting, name, size, limit=max(SHORTEST_WAIT, PATIENCE * ours["s"])
            )
        peer["x"] = peer["s"] / ours["s"]
        row |= {f"{who} {key}": value for key, value in peer.items() if not math.isnan(value)}
    return row


def main() -> None:
    warnings.simplefilter("ignore")
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--prepare", action="store_true", help="time nothing")
    options = arguments.parse_args()
    results = Results("scale_prepared" if options.prepare else "scale", options)

    def preparation(name: str, size: int) -> dict[str, Any]:
        found = prepared(options.out, name, size)
        return {"marginal error": found["marginal error"], **found["peers"]}

    for name, size in ROWS:
        work = preparation if options.prepare else partial(measure, options.out)
        results.run(partial(work, name, size), problem=name, points=size)
    results.print_table()


if __name__ == "__main__":
    main()
