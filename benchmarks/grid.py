"""A 10 x 10 grid of Gaussians (spacing 1, sd 0.03, 20,000 points): lgan beside particlegan."""

import time
from functools import partial
from typing import Any

import torch
from common import Results, fit_lgan, medians, parser, timed, warm_up
from torch import Tensor

import lgan
from lgan.data.distributions import GaussianMixture
from lgan.data.layouts import mode_centres, unequal_masses
from lgan.nets import mlp

POINTS, SAMPLES, SD = 20_000, 100_000, 0.03


def quality(grid: GaussianMixture, samples: Tensor) -> dict[str, float]:
    distances, modes = torch.cdist(samples.double(), grid.centres.double()).min(1)
    counts, close = modes.bincount(minlength=100), distances < 3 * SD
    widths = (modes.bincount(distances.square() / 2, 100) / counts.clamp(min=1)).sqrt() / SD
    return {
        "modes": int(
            (modes[close].bincount(minlength=100) > 0.2 * grid.masses * len(samples)).sum()
        ),
        "within 3 sd %": 100 * float(close.float().mean()),
        "mean width": float(widths.mean()),
        "widths within 10% %": 100 * float(((widths - 1).abs() <= 0.1).float().mean()),
        "mass TV": float((counts / len(samples) - grid.masses).abs().sum() / 2),
    }


def is_solved(row: dict[str, float]) -> bool:
    sharp = 97 <= row["within 3 sd %"] <= 99.5 and abs(row["mean width"] - 1) <= 0.1
    return row["modes"] == 100 and sharp and row["mass TV"] <= 0.05


def with_lgan(grid: GaussianMixture, seeds: int, objective: Any = "auto") -> dict[str, float]:
    rows = []
    for seed in range(11, 11 + seeds):
        x, module = grid.sample(POINTS, seed), lgan.SinkhornGAN(objective)
        limit = {} if objective == "auto" else {"max_steps": 300}
        model, seconds = timed(partial(fit_lgan, x, seed=seed, model=module, **limit))
        rows.append(quality(grid, model.sample(SAMPLES, seed=0)) | {"fit s": seconds})
    return medians(rows)


def with_particlegan(grid: GaussianMixture, name: str, limit: float) -> dict[str, float]:
    """Its default recipe, or the one that it publishes for this grid, which is told the sd."""
    from particlegan import GANTrainer, get_recipe, init

    settings = {"num_particles": 20_000, "z_dim": 2, "batch_size": 2048, "output_noise_std": 0.029}
    recipe = get_recipe("e22", **settings) if name == "e22" else get_recipe(total_steps=20_000)
    networks = mlp(recipe.z_dim, 2, [128] * 3, "leaky_relu"), mlp(2, 1, [128] * 3, "leaky_relu")
    for seed, network in enumerate(networks):
        init.deterministic_orthogonal_(network, seed=seed)
    prior = init.deterministic_orthogonal_(recipe.make_prior())
    trainer, x = GANTrainer(recipe, *networks, prior=prior, seed=0), grid.sample(POINTS, 11)
    seconds, steps = 0.0, 0
    while True:
        start = time.perf_counter()
        for _ in range(50):
            trainer.step(x[torch.randint(POINTS, (recipe.batch_size,))])
        seconds, steps = seconds + time.perf_counter() - start, steps + 50
        row = quality(grid, trainer.sample(20_000, output_noise=name == "e22"))
        if is_solved(row) or seconds > limit or steps == 20_000:
            return row | {"fit s": seconds, "steps": steps}


def main() -> None:
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--limit", type=float, default=60, help="seconds for particlegan")
    options = arguments.parse_args()
    results = Results("grid", options)
    warm_up()
    centres = mode_centres("grid", 10)
    equal = GaussianMixture(centres, SD)
    unequal = GaussianMixture(centres, SD, masses=unequal_masses(100, 0.002))
    for masses, grid in (("equal", equal), ("unequal", unequal)):
        own = partial(quality, grid, grid.sample(POINTS, 11))
        results.run(own, masses=masses, method="training_rows")
        results.run(partial(with_lgan, grid, 3), masses=masses, method="lgan")
    results.run(partial(with_lgan, equal, 1, "sinkhorn"), masses="equal", method="lgan_global")
    for name in ("default", "e22"):
        run = partial(with_particlegan, equal, name, options.limit)
        results.run(run, masses="equal", method=f"particlegan_{name}")
    results.print_table()


if __name__ == "__main__":
    main()
