"""lgan beside a Gaussian mixture, a kernel density estimate, a spline flow and flow matching.

The distance is exact W2^2 from samples to held-out rows, over that from as many training rows.
"""

from functools import cache, partial
from pathlib import Path

import numpy as np
import peers
import torch
from common import Results, boosted_c2st, exact_w2, fit_lgan, parser, timed, typical_time, warm_up
from torch import Tensor

from lgan.data.distributions import GaussianMixture, Helix, Spiral, SwissRoll
from lgan.data.layouts import mode_centres
from lgan.metrics.neighbours import copy_rate
from lgan.tables import read_table

SYNTHETIC = {
    "spiral": (Spiral(), 1000),
    "swiss_roll": (SwissRoll(), 1000),
    "helix": (Helix(), 1000),
    "grid": (GaussianMixture(mode_centres("grid", 10), 0.03), 20_000),
}
METHODS = {
    "lgan": lambda x: fit_lgan(x).sample,
    "mixture": peers.gaussian_mixture,
    "KDE": peers.kernel_density,
    "flow": peers.spline_flow,
    "flow_matching": peers.flow_matching,
}
COMPARED, REPEATS = 1500, 3


@cache
def split(data: Path, name: str) -> tuple[Tensor, Tensor]:
    if name in SYNTHETIC:
        shape, size = SYNTHETIC[name]
        return shape.sample(size, 21), shape.sample(max(size, 3000), 22)
    if name == "digits":
        rows = np.load(data / "images" / "digits.npz")["images"].reshape(-1, 64)
    else:
        rows = np.asarray(read_table(data / "points" / "earthquakes_noaa.csv"))
    rows = torch.tensor(np.random.default_rng(0).permutation(rows)).float()
    return rows[len(rows) // 3 :], rows[: len(rows) // 3]


def distance(rows: Tensor, train: Tensor, held_out: Tensor) -> float:
    """The mean over a few subsets, each no larger than the training set."""
    size, random = min(len(train), COMPARED), torch.Generator().manual_seed(0)
    subsets = (torch.randperm(len(rows), generator=random)[:size] for _ in range(REPEATS))
    return float(np.mean([exact_w2(rows[subset], held_out[:3000]) for subset in subsets]))


def measure(data: Path, name: str, method: str) -> dict[str, float]:
    train, held_out = split(data, name)
    sampler, seconds = timed(lambda: METHODS[method](train))
    torch.manual_seed(0)
    samples = sampler(6000)
    if name == "digits":  # Or a classifier would only have to look for fractions.
        samples = samples.round().clamp(0, 16)
    return {
        "distance": distance(samples, train, held_out) / distance(train, train, held_out),
        "C2ST": boosted_c2st(samples, held_out),
        "copy rate": float(copy_rate(samples, train, held_out[: len(train)])),
        "fit s": seconds,
        "ms per 1,000": 1000 * typical_time(lambda: sampler(1000), 0.2),
    }


def main() -> None:
    options = parser(__doc__).parse_args()
    results = Results("samplers", options)
    warm_up()
    for name in (*SYNTHETIC, "earthquakes", "digits"):
        for method in METHODS:
            results.run(partial(measure, options.data, name, method), data=name, method=method)
    results.print_table()


if __name__ == "__main__":
    main()
