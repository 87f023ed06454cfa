"""The converged Sinkhorn divergence to real data, beside what real data itself scores."""

from functools import partial
from typing import NamedTuple

from torch import Tensor

from lgan.metrics.floors import with_floors
from lgan.metrics.inputs import as_clouds
from lgan.transport import sinkhorn_divergence

EPS_PER_VARIANCE = 0.01


class DivergenceAndFloor(NamedTuple):
    divergence: Tensor
    floor: Tensor


def default_eps(real: Tensor) -> float:
    """A hundredth of the data's total variance: a blur of a tenth of its size, in any units."""
    (real,) = as_clouds(real=real)
    return EPS_PER_VARIANCE * (float(real.square().sum(dim=1).mean()) or 1.0)


def sinkhorn_with_floor(
    samples: Tensor,
    real: Tensor,
    second: Tensor | None = None,
    eps: float | None = None,
    seed: int = 0,
) -> DivergenceAndFloor:
    """S_eps(samples, real), and the noise floor S_eps(second, real).

    `second` is another real sample, such as the training set. Without it, `real` is split in two.
    The larger of `samples` and `second` is cut at random to the other's size, because the
    divergence falls as a sample grows. `eps` defaults to 1% of the total variance. Raises
    ConvergenceError rather than return a loose value.
    """
    if second is None:
        samples, real = as_clouds(2, samples=samples, real=real)
    else:
        samples, second, real = as_clouds(samples=samples, second=second, real=real)
    divergence = partial(sinkhorn_divergence, eps=default_eps(real) if eps is None else eps)
    return DivergenceAndFloor(*with_floors(divergence, samples, real, second, seed))
