"""Value and gradient of S_eps, from cold: lgan beside POT, OTT-JAX and geomloss.

Each peer gets the cheapest setting that brings its gradient within 1% of a float64 solve. POT and
OTT are spared the data's own term, which has no gradient. lgan and geomloss compute it.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from common import Results, parser, timed, typical_time
from torch import Tensor

from lgan.data.distributions import Helix, Spiral, SwissRoll
from lgan.transport import sinkhorn_divergence, solve

Solver = Callable[[], Any]
# A peer's search ends once one call takes this many times as long as lgan's.
PATIENCE = 30


def problems() -> dict[str, tuple[Tensor, Tensor, float]]:
    torch.manual_seed(1)
    spiral, roll, helix, normal = Spiral(), SwissRoll(), Helix(), torch.randn
    centres = 2 * normal(12, 10)

    def clusters(n: int) -> Tensor:
        return centres[torch.randint(12, (n,))] + 0.5 * normal(n, 10)

    return {
        "spiral_100x1000": (spiral.sample(100, 1), spiral.sample(1000, 2), 0.005),
        "spiral_1000": (spiral.sample(1000, 1), spiral.sample(1000, 2), 0.005),
        "swiss_roll_1000": (roll.sample(1000, 1), roll.sample(1000, 2), 0.001),
        "gaussian_64d_1000": (normal(1000, 64) / 8, normal(1000, 64) / 8 + 0.02, 0.05),
        "helix_500x2000": (helix.sample(500, 1), helix.sample(2000, 2), 0.01),
        "clusters_10d_1500": (clusters(1500), clusters(1500), 1.0),
        "uniform_2d_3000": (torch.rand(3000, 2), torch.rand(3000, 2) ** 1.3, 0.002),
        "easy_3d_1000": (normal(1000, 3), 0.7 * normal(1000, 3) + 0.3, 2.0),
    }


def gradient_of(loss: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    x = x.clone().requires_grad_()
    return torch.autograd.grad(loss(x, y), x)[0]


def reference_gradient(x: Tensor, y: Tensor, eps: float) -> np.ndarray:
    """From plans rebuilt in NumPy, whose marginals prove them optimal whoever found them."""

    def targets(other: Tensor) -> np.ndarray:
        result = solve(x.double(), other.double(), eps, debias=False, tolerance=1e-9)
        f, g = result.x_potential(x.double()).numpy(), result.y_potential(other.double()).numpy()
        cost = torch.cdist(x.double(), other.double()).square().numpy()
        plan = np.exp((f[:, None] + g - cost) / eps)
        assert max(abs(plan.mean(0) - 1).max(), abs(plan.mean(1) - 1).max()) < 1e-6
        return plan @ other.double().numpy() / len(other)

    return 2 * (targets(x) - targets(y)) / len(x)


def geomloss_settings(x: Tensor, y: Tensor, eps: float) -> Iterator[Solver]:
    from geomloss import SamplesLoss

    for halvings in range(12):
        loss = SamplesLoss(
            blur=math.sqrt(eps / 2), scaling=0.5 ** (0.5**halvings), backend="tensorized"
        )
        yield partial(gradient_of, lambda p, q, loss=loss: 2 * loss(p, q), x, y)


def pot_settings(x: Tensor, y: Tensor, eps: float, dtype: type) -> Iterator[Solver]:
    import ot

    def gradient(iterations: int, own_iterations: int) -> np.ndarray:
        def pulled(other: np.ndarray, count: int) -> np.ndarray:
            a, b = (np.full(len(c), 1 / len(c), dtype) for c in (points, other))
            cost = ot.dist(points, other)
            return ot.sinkhorn(a, b, cost, eps, numItermax=count, stopThr=0, warn=False) @ other

        points = x.numpy().astype(dtype)
        return 2 * (pulled(points, own_iterations) - pulled(y.numpy().astype(dtype), iterations))

    for power in range(2, 34):
        count = round(1.41**power)
        # In many dimensions a cloud is all but matched with itself, and one step is enough.
        if x.shape[1] > 32:
            yield partial(gradient, count, 1)
        yield partial(gradient, count, min(count, 100))
        if count > 100:
            yield partial(gradient, count, count)


def ott_settings(x: Tensor, y: Tensor, eps: float) -> Iterator[Solver]:
    import jax
    from ott.geometry.pointcloud import PointCloud
    from ott.solvers import linear

    @jax.jit
    def gradient(p: Any, q: Any, threshold: float) -> Any:
        def loss(p: Any) -> Any:
            solved = partial(
                linear.solve, threshold=threshold, max_iterations=20_000, inner_iterations=5
            )
            # As OTT's own divergence does, the self term takes averaged, parallel updates.
            own = solved(
                PointCloud(p, p, epsilon=eps),
                parallel_dual_updates=True,
                momentum=linear.acceleration.Momentum(start=0, value=0.5),
            )
            return solved(PointCloud(p, q, epsilon=eps)).reg_ot_cost - own.reg_ot_cost / 2

        return jax.value_and_grad(loss)(p)[1]

    p, q = jax.numpy.asarray(x.numpy()), jax.numpy.asarray(y.numpy())
    gradient(p, q, 10.0).block_until_ready()
    for power in range(1, 12):
        yield lambda power=power: gradient(p, q, 0.4**power).block_until_ready()


def measure(x: Tensor, y: Tensor, eps: float) -> dict[str, Any]:
    exact = reference_gradient(x, y, eps)

    def error(gradient: Any) -> float:
        return float(np.linalg.norm(np.asarray(gradient) - exact) / np.linalg.norm(exact))

    ours = partial(gradient_of, partial(sinkhorn_divergence, eps=eps), x, y)
    seconds = typical_time(ours)
    cached = partial(sinkhorn_divergence, eps=eps, cache=solve(x, y, eps))

    def ratio(settings: Iterator[Solver]) -> float:
        """Infinite if the peer ran out of patience, or broke down, short of 1%."""
        for solver in settings:
            gradient, took = timed(solver)
            if error(gradient) <= 0.01:
                return typical_time(solver, 0.2) / seconds
            if took > PATIENCE * seconds:
                break
        return math.inf

    default = next(geomloss_settings(x, y, eps))
    return {
        "lgan ms": 1000 * seconds,
        "data term cached ms": 1000 * typical_time(partial(gradient_of, cached, x, y)),
        "error %": 100 * error(ours()),
        "POT x": min(ratio(pot_settings(x, y, eps, dtype)) for dtype in (np.float32, np.float64)),
        "OTT x": ratio(ott_settings(x, y, eps)),
        "geomloss x": ratio(geomloss_settings(x, y, eps)),
        "geomloss default x": typical_time(default) / seconds,
        "its error %": 100 * error(default()),
    }


def main() -> None:
    warnings.simplefilter("ignore")
    results = Results("transport", parser(__doc__, data=False).parse_args())
    for name, problem in problems().items():
        results.run(partial(measure, *problem), problem=name, eps=problem[2])
    results.print_table()


if __name__ == "__main__":
    main()
