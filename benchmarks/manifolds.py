"""Spiral, swiss roll and helix, from 1,000 points: the default model, its ablations and geomloss.

The ratio is exact W2^2 from 3,000 samples to the truth, over that from the training set.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from common import Results, exact_w2, fit_lgan, medians, parser, timed, warm_up
from torch import Tensor

import lgan
from lgan.data.distributions import Distribution, Helix, Spiral, SwissRoll
from lgan.metrics.neighbours import copy_rate
from lgan.nets import mlp

SHAPES = {"spiral": Spiral(), "swiss_roll": SwissRoll(), "helix": Helix()}
POINTS, SAMPLES, SMALL = 1000, 3000, [32, 32]
Sampler = Callable[[int], Tensor]


@cache
def floor(shape: Distribution, seed: int) -> float:
    return exact_w2(shape.sample(POINTS, seed), shape.reference(SAMPLES))


def quality(shape: Distribution, samples: Tensor, seed: int) -> dict[str, float]:
    train, others = shape.sample(POINTS, seed), [shape.sample(POINTS, 100 + i) for i in range(4)]
    return {
        "W2 ratio": exact_w2(samples, shape.reference(SAMPLES)) / floor(shape, seed),
        "within 0.02 %": 100 * float((shape.distance(samples) < 0.02).float().mean()),
        "copy rate": sum(float(copy_rate(samples, train, other)) for other in others) / len(others),
    }


def with_lgan(
    x: Tensor, seed: int, options: Callable[[], dict[str, Any]], independent: bool = False
) -> Sampler:
    """Stratified draws show the model's error, which the noise of 3,000 samples would hide."""
    return partial(fit_lgan(x, seed=seed, **options()).sample, seed=0, independent=independent)


def geomloss_loop(x: Tensor, seed: int) -> Sampler:
    """Algorithm 1 at the paper's spiral settings, as one would write it on geomloss."""
    from geomloss import SamplesLoss

    torch.manual_seed(seed)
    network = mlp(1, x.shape[1], [256, 1024, 256, 256], ["relu", "relu", "tanh", "identity"])
    particles = (0.5 + torch.randn(1000, 1)).requires_grad_()
    groups = [{"params": network.parameters(), "lr": 1e-4}, {"params": [particles], "lr": 1e-3}]
    optimizer, loss = torch.optim.Adam(groups, fused=True), SamplesLoss(blur=math.sqrt(0.005 / 2))

    def draw(n: int) -> Tensor:
        return network(particles[torch.randint(1000, (n,))] + 0.02 * torch.randn(n, 1))

    for _ in range(3000):
        optimizer.zero_grad()
        loss(draw(100), x).backward()
        optimizer.step()
    return lambda n: draw(n).detach()


def _global(
    rate: float, particles: Any, intrinsic: bool, x: Tensor, seed: int, widths: Any = None
) -> Sampler:
    """Training on the global S_eps, in the data's dimension or one fewer."""
    module = lgan.SinkhornGAN(
        "sinkhorn", lr=rate, batch_size=128, widths=widths, latent_dim=x.shape[1] - intrinsic
    )
    return with_lgan(x, seed, lambda: {"model": module, "particles": particles and particles()})


RANDOM_START = partial(lgan.ParticleLatent, start="random")
METHODS: dict[str, Callable[[Tensor, int], Sampler]] = {
    "default": partial(with_lgan, options=dict),
    "independent_draws": partial(with_lgan, options=dict, independent=True),
    "start_alone": partial(
        with_lgan, options=lambda: {"model": lgan.SinkhornGAN(lr=1e-12), "max_steps": 1}
    ),
    "one_noise_scale": partial(
        with_lgan, options=lambda: {"particles": lgan.ParticleLatent(36, noise=0.1)}
    ),
    "global_objective": partial(_global, 3e-3, lgan.ParticleLatent, False),
    "random_start": partial(_global, 3e-3, RANDOM_START, True),
    "fixed": partial(_global, 3e-3, False, False),
    "fixed_narrow": partial(_global, 3e-3, False, True),
    "small_learned": partial(with_lgan, options=lambda: {"model": lgan.SinkhornGAN(widths=SMALL)}),
    "small_fixed": partial(_global, 1e-2, False, False, widths=SMALL),
    "small_fixed_narrow": partial(_global, 1e-2, False, True, widths=SMALL),
    "geomloss_loop": geomloss_loop,
}


def measure(shape: Distribution, method: str, seeds: int) -> dict[str, float]:
    rows = []
    for seed in range(11, 11 + seeds):
        sampler, seconds = timed(partial(METHODS[method], shape.sample(POINTS, seed), seed))
        rows.append(quality(shape, sampler(SAMPLES), seed) | {"fit s": seconds})
    return medians(rows)


def main() -> None:
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--seeds", type=int, default=3)
    options = arguments.parse_args()
    results = Results("manifolds", options)
    warm_up()
    for method in METHODS:
        for name, shape in SHAPES.items():
            if method != "geomloss_loop" or name == "spiral":
                run = partial(measure, shape, method, options.seeds)
                results.run(run, data=name, method=method, seeds=options.seeds)
    results.print_table()


if __name__ == "__main__":
    main()
