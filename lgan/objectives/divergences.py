"""Divergences between a generated cloud and a real one."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from lgan.transport import Transport, solve
from lgan.transport.clouds import exact_arithmetic
from lgan.transport.kernels import kernel_for
from lgan.transport.protocol import KernelFactory

GeomlossName = Literal["geomloss", "energy", "gaussian", "laplacian"]
# Sampling noise in a neighbourhood's gradient is many times this, and what error is left has the
# same law in the two terms that are subtracted.
LOCAL_TOLERANCE = 0.1
# The last batch's share in the warm start. Averaging takes out the noise of each batch's sample.
NEWEST = 0.3


class SinkhornObjective:
    """The converged S_eps. It keeps the data term for as long as the data and eps stay the same.

    Args:
        memory: For data that is the same at every call. The warm start is kept in it as a tensor,
            so a run that saves it resumes to the same bits.
    """

    def __init__(
        self,
        rho: float | None = None,
        kernel: KernelFactory = kernel_for,
        memory: dict[str, Any] | None = None,
    ) -> None:
        self.rho, self.kernel, self._memory = rho, kernel, memory
        self._last: Transport | None = None

    def __call__(self, generated: Tensor, real: Tensor, eps: float) -> Tensor:
        guess = None if self._memory is None else self._memory.get("warm_start")
        result = solve(
            generated,
            real,
            eps,
            rho=self.rho,
            warm_start=guess,
            cache=self._last,
            kernel=self.kernel,
        )
        value, self._last = result.checked_value(), result.detach()
        if self._memory is not None:
            new = result.y_guess
            self._memory["warm_start"] = new if guess is None else guess.to(new).lerp(new, NEWEST)
        return value


class GeomlossObjective:
    """geomloss's Sinkhorn divergence or an MMD, scaled so that eps means what it does in lgan."""

    def __init__(self, name: GeomlossName, p: int = 2, rho: float | None = None) -> None:
        self.name, self.p, self.rho = name, p, rho

    def __call__(self, generated: Tensor, real: Tensor, eps: float) -> Tensor:
        from geomloss import SamplesLoss

        if self.name == "geomloss":
            # geomloss's cost is |x - y|^p / p, and its blur and reach are lengths.
            blur, reach = (v and (v / self.p) ** (1 / self.p) for v in (eps, self.rho))
            loss = SamplesLoss("sinkhorn", p=self.p, blur=blur, reach=reach, backend="tensorized")
        else:
            loss = SamplesLoss(self.name, blur=math.sqrt(eps / 2), backend="tensorized")
        differentiate = torch.is_grad_enabled()
        # The outer context also restores the grad mode, which geomloss leaves switched on.
        with exact_arithmetic(generated.device), torch.set_grad_enabled(differentiate):
            centre = real.mean(0)
            value = loss(generated - centre, real - centre)
            value = value * (self.p if self.name == "geomloss" else 1)
        return value if differentiate else value.detach()


def local_divergence(generated: Tensor, real: Tensor, eps: float) -> Tensor:
    """An unbiased Sinkhorn divergence in each neighbourhood, for clouds (groups, 2 * size, dim).

    S_eps between small samples is least for a model narrower than the data, because its self
    terms pair each point with itself. Here they compare two independent halves instead (Salimans
    et al., 2018), so the expected gradient is zero at the truth, for any size and dimension.
    """
    first, second = generated.chunk(2, dim=1)
    real_first, real_second = real.chunk(2, dim=1)
    sources = torch.stack([first, second, first, real_first])
    targets = torch.stack([real_first, real_second, second, real_second])
    costs = solve(sources, targets, eps, debias=False, tolerance=LOCAL_TOLERANCE).checked_value()
    return (costs[:2].sum(0) - costs[2:].sum(0)) / 2
