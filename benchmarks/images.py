"""Generating MNIST digits: the particle latent against the fixed one, and the three costs."""

from functools import partial

import torch
from common import Results, fit_lgan, parser, timed, warm_up
from digits import HELD_OUT, Judge, mnist, save_grid

import lgan
from lgan.metrics import closeness_to_train, copy_rate

SAMPLES = 4_000


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seed", type=int, default=1)
    options = arguments.parse_args()
    results, seed = Results("images", options), options.seed
    judge, (images, labels) = Judge(options.data, options.out), mnist(options.data, seed)
    held_out, train = images[:HELD_OUT], images[HELD_OUT:]
    warm_up()

    def judged(samples: torch.Tensor) -> dict[str, float]:
        shares = 100 * judge(samples).argmax(1).bincount(minlength=10) / len(samples)
        clouds = [x.flatten(1) for x in (samples, train, held_out)]
        return {
            "Frechet": judge.frechet(samples, held_out),
            "rarest digit %": float(shares.min()),
            "commonest %": float(shares.max()),
            "copy rate": float(copy_rate(*clouds)),
            "closeness": float(closeness_to_train(*clouds)),
        }

    def measure(latent: str, cost: str) -> dict[str, float]:
        particles = {"fixed": False, "random": lgan.ParticleLatent(start="random")}.get(
            latent, True
        )
        given = labels[HELD_OUT:] if latent == "classes" else None
        model, seconds = timed(
            lambda: fit_lgan(
                train, given, model=lgan.ImageGAN(cost), particles=particles, seed=seed
            )
        )
        if given is None:
            samples, more = model.sample(SAMPLES, seed=seed).unflatten(0, (10, -1)), {}
        else:
            samples = model.sample(SAMPLES // 10, given=range(10), seed=seed)
            named = judge(samples.flatten(0, 1)).argmax(1).view(10, -1) == torch.arange(10)[:, None]
            more = {"right class %": 100 * float(named.float().mean())}
        save_grid(samples[:, :14], options.out / f"digits_{latent}_{cost}.png")
        return {"seconds": seconds} | judged(samples.flatten(0, 1)) | more

    results.run(lambda: judged(train), latent="data", cost="none", seed=seed)
    for latent in "particles", "fixed", "random", "classes":
        results.run(partial(measure, latent, "features"), latent=latent, cost="features", seed=seed)
    for cost in "pixels", "learned":
        results.run(partial(measure, "particles", cost), latent="particles", cost=cost, seed=seed)
    results.print_table()


if __name__ == "__main__":
    main()
