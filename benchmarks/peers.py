"""Other samplers, each tuned on held-out rows. All take and give rows in the data's units."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Sampler = Callable[..., Tensor]


def _split(x: Tensor) -> tuple[Tensor, Tensor]:
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    return order[len(x) // 10 :], order[: len(x) // 10]


def _standardised(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    mean, scale = x.mean(0), x.std(0).clamp(min=0.05 * float(x.std(0).max()))
    return (x - mean) / scale, lambda z: z * scale + mean


def gaussian_mixture(x: Tensor) -> Sampler:
    from sklearn.mixture import GaussianMixture

    (z, restore), (train, held_out) = _standardised(x), _split(x)
    z = z.double().numpy()
    sizes = [size for size in (1, 3, 6, 12, 25, 50, 100, 200) if size <= len(x) / 10]
    floors = (1e-6,) if x.shape[1] < 10 else (1e-3, 1e-2, 1e-1)
    trials = [
        GaussianMixture(n, reg_covar=floor, random_state=0) for n in sizes for floor in floors
    ]
    best = max(trials, key=lambda model: model.fit(z[train]).score(z[held_out])).fit(z)
    best.random_state = np.random.RandomState(0)
    return lambda n: restore(torch.tensor(best.sample(n)[0]).float()[torch.randperm(n)])


def kernel_density(x: Tensor) -> Sampler:
    (z, restore), (train, held_out) = _standardised(x), _split(x)
    distances = torch.cdist(z[held_out[:500]].double(), z[train].double()).square()

    def log_likelihood(width: float) -> float:
        return float((-distances / (2 * width**2)).logsumexp(1).mean()) - z.shape[1] * math.log(
            width
        )

    width = max(np.geomspace(1e-3, 1, 22), key=log_likelihood)
    return lambda n: restore(z[torch.randint(len(z), (n,))] + width * torch.randn(n, z.shape[1]))


def spline_flow(x: Tensor, y: Tensor | None = None) -> Sampler:
    """zuko's neural spline flow, with early stopping and a falling rate."""
    import zuko

    torch.manual_seed(0)
    (z, restore), (train, held_out) = _standardised(x), _split(x)
    scaled = (lambda given: (given - y.mean(0)) / y.std(0)) if y is not None else None
    context = None if scaled is None else scaled(y)
    flow = zuko.flows.NSF(
        x.shape[1], 0 if y is None else y.shape[1], transforms=5, hidden_features=(64, 64)
    )

    def loss(rows: Tensor) -> Tensor:
        return -flow(None if context is None else context[rows]).log_prob(z[rows]).mean()

    optimizer, best, state, misses = (
        torch.optim.Adam(flow.parameters(), 1e-3, fused=True),
        math.inf,
        None,
        0,
    )
    for _ in range(150):
        for _ in range(40):
            optimizer.zero_grad()
            loss(train[torch.randint(len(train), (256,))]).backward()
            nn.utils.clip_grad_norm_(flow.parameters(), 5.0)
            optimizer.step()
        with torch.no_grad():
            score = float(loss(held_out))
        misses += 1
        if score < best:
            best, state, misses = score, copy.deepcopy(flow.state_dict()), 0
        if misses in (5, 10):
            optimizer.param_groups[0]["lr"] /= 3
        if misses == 15:
            break
    flow.load_state_dict(state)

    @torch.no_grad()
    def sample(n: int, given: Any = None) -> Tensor:
        return restore(flow(None if scaled is None else scaled(given)).sample((n,)))

    return sample


def flow_matching(x: Tensor, steps: int = 6000) -> Sampler:
    """Straight paths from Gaussian noise, integrated with 25 midpoint steps."""
    from lgan.nets import mlp

    torch.manual_seed(0)
    (z, restore), (train, held_out) = _standardised(x), _split(x)
    frequencies = math.pi * 2.0 ** torch.arange(4)
    network = mlp(x.shape[1] + 8, x.shape[1], [128 if x.shape[1] < 10 else 256] * 4)

    def velocity(points: Tensor, times: Tensor) -> Tensor:
        angles = times.expand(len(points), 1) * frequencies
        return network(torch.cat([points, angles.sin(), angles.cos()], 1))

    def loss(ends: Tensor, generator: torch.Generator | None = None) -> Tensor:
        starts, times = (
            torch.randn(ends.shape, generator=generator),
            torch.rand(len(ends), 1, generator=generator),
        )
        return (velocity(starts.lerp(ends, times), times) - (ends - starts)).square().mean()

    optimizer = torch.optim.Adam(network.parameters(), 3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 3e-3, total_steps=steps, pct_start=0.05
    )
    checks, judged = [], z[held_out].repeat(max(1, 10_000 // len(held_out)), 1)
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        loss(z[train[torch.randint(len(train), (512,))]]).backward()
        optimizer.step()
        schedule.step()
        if step % 500 == 0:
            with torch.no_grad():
                score = float(loss(judged, torch.Generator().manual_seed(0)))
            checks.append((score, copy.deepcopy(network.state_dict())))
    network.load_state_dict(min(checks, key=lambda check: check[0])[1])

    @torch.no_grad()
    def sample(n: int) -> Tensor:
        points = torch.randn(n, x.shape[1])
        for time in torch.arange(25) / 25:
            middle = points + velocity(points, time) / 50
            points = points + velocity(middle, time + 1 / 50) / 25
        return restore(points)

    return sample
