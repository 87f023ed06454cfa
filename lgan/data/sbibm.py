"""Four tasks of the sbibm benchmark (Lueckmann et al. 2021), as plain simulators.

Each returns `n` pairs (x, y): parameters drawn from the prior, and a measurement of each.
"""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

# The priors that are uniform on a box, which is the same in every coordinate.
SBIBM_BOUNDS = {"two_moons": (-1.0, 1.0), "gaussian_mixture": (-10.0, 10.0), "slcp": (-3.0, 3.0)}


def two_moons(n: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """A posterior of two thin crescents."""
    x = _uniform((n, 2), SBIBM_BOUNDS["two_moons"], generator)
    angle = _uniform((n,), (-math.pi / 2, math.pi / 2), generator)
    radius = 0.1 + 0.01 * torch.randn(n, generator=generator)
    first = radius * angle.cos() + 0.25 - (x[:, 0] + x[:, 1]).abs() / math.sqrt(2)
    second = radius * angle.sin() + (x[:, 1] - x[:, 0]) / math.sqrt(2)
    return x, torch.stack([first, second], dim=1)


def gaussian_mixture(n: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """A posterior with a narrow peak on a wide base."""
    x = _uniform((n, 2), SBIBM_BOUNDS["gaussian_mixture"], generator)
    sd = torch.where(torch.rand(n, 1, generator=generator) < 0.5, 1.0, 0.1)
    return x, x + sd * torch.randn(n, 2, generator=generator)


def gaussian_linear(n: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """Ten dimensions, with the posterior N(y / 2, 0.05 I)."""
    x, error = math.sqrt(0.1) * torch.randn(2, n, 10, generator=generator)
    return x, x + error


def slcp(n: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """Simple likelihood, complex posterior: four draws of a Gaussian that x describes."""
    x = _uniform((n, 5), SBIBM_BOUNDS["slcp"], generator)
    sd_a, sd_b, correlation = x[:, 2:3].square(), x[:, 3:4].square(), x[:, 4:5].tanh()
    # The Cholesky factor of the 2 x 2 covariance, which has 1e-6 added to its diagonal.
    factor_aa = (sd_a.square() + 1e-6).sqrt()
    factor_ba = correlation * sd_a * sd_b / factor_aa
    factor_bb = (sd_b.square() + 1e-6 - factor_ba.square()).sqrt()
    first, second = torch.randn(2, n, 4, generator=generator)
    a = x[:, 0:1] + factor_aa * first
    b = x[:, 1:2] + factor_ba * first + factor_bb * second
    return x, torch.stack([a, b], dim=2).flatten(start_dim=1)


SBIBM_TASKS: dict[str, Callable[[int, Generator], tuple[Tensor, Tensor]]] = {
    task.__name__: task for task in (two_moons, gaussian_mixture, gaussian_linear, slcp)
}


def _uniform(shape: tuple[int, ...], bounds: tuple[float, float], generator: Generator) -> Tensor:
    return torch.empty(shape).uniform_(*bounds, generator=generator)
