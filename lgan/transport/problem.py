"""One entropic transport problem: its set-up, its solution, and what follows from it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lgan.transport.clouds import Cloud, exact_arithmetic
from lgan.transport.kernels import KernelFactory, kernel_for, squared_norms
from lgan.transport.newton import dot
from lgan.transport.solver import DualIterate, solve_dual, solve_symmetric


@dataclass(frozen=True)
class Settings:
    eps: float
    rho: float | None
    tolerance: float
    max_iterations: int
    kernel: KernelFactory


@dataclass(frozen=True)
class Side:
    """One cloud of a solved problem, in coordinates centred at `origin`."""

    cloud: Cloud
    origin: Tensor
    potential: Tensor
    gradient: Tensor | None


@dataclass(frozen=True)
class Solution:
    """A solved problem, with one batch dimension. It holds no kernel, so it is cheap to keep."""

    x: Side
    y: Side
    eps: float
    rho: float | None
    value: Tensor
    marginal_error: Tensor
    iterations: int
    converged: bool

    def flipped(self) -> "Solution":
        return Solution(**{**vars(self), "x": self.y, "y": self.x})

    def centred_potential_at(self, centred: Tensor) -> Tensor:
        """The soft c-transform of y's potential (equation 20 of Luise et al.)."""
        with exact_arithmetic(centred.device):
            other = self.y
            kernel = kernel_for(centred, other.cloud.points)
            shift = kernel.absorb(other.potential / self.eps + other.cloud.weights.log(), self.eps)
            log_sums = shift + kernel.apply(torch.ones_like(other.potential)).log()
            return log_sums * -self.eps / (1 + (self.eps / self.rho if self.rho else 0))

    def uncentred(self, potential: Tensor, centred: Tensor) -> Tensor:
        """Add to x's potential the terms of the cost that centring the clouds took out."""
        offset = self.x.origin - self.y.origin
        return potential + dot(2 * centred + offset / 2, offset).mT

    def potential_at(self, points: Tensor) -> Tensor:
        centred = points.detach().to(self.value.dtype) - self.x.origin
        return self.uncentred(self.centred_potential_at(centred), centred)


def _solution(
    state: DualIterate,
    converged: bool,
    clouds: tuple[Cloud, Cloud],
    origins: tuple[Tensor, Tensor],
    wanted: tuple[bool, bool],
) -> Solution:
    x, y = clouds[0].points, clouds[1].points
    offset = origins[0] - origins[1]
    x_gradient = y_gradient = None
    # The envelope theorem: each point is pulled towards the mean of its targets under the plan.
    if wanted[0]:
        pulled = state.kernel.apply((state.v.mT * y).mT) * state.u
        x_gradient = 2 * (state.row_mass.mT * (x + offset) - pulled.mT)
    if wanted[1]:
        pulled = state.kernel.transpose(state.u * x.mT) * state.v
        y_gradient = 2 * (state.column_mass.mT * (y - offset) - pulled.mT)
        if state.rho is None:
            # Far apart clouds would multiply the small marginal error by their distance.
            y_gradient -= 2 * state.residual.mT * offset
    return Solution(
        Side(clouds[0], origins[0], state.f, x_gradient),
        Side(clouds[1], origins[1], state.g, y_gradient),
        state.eps,
        state.rho,
        state.value() + _separation(clouds, offset),
        state.error,
        state.iterations,
        converged,
    )


def _separation(clouds: tuple[Cloud, Cloud], offset: Tensor) -> Tensor:
    """The part of a balanced plan's cost that comes from the origins' distance."""
    leftover = sum(
        sign * torch.bmm(cloud.weights, cloud.points)
        for sign, cloud in zip((2, -2), clouds, strict=True)
    )
    return dot(offset + leftover, offset)


def solve_self(cloud: Cloud, settings: Settings, gradient: bool) -> Solution:
    """OT_eps of a cloud with itself. The gradient is that in one of the two arguments."""
    origin = cloud.mean()
    centred = Cloud(cloud.points - origin, cloud.weights)
    kernel = settings.kernel(centred.points, centred.points)
    state = DualIterate(kernel, cloud.weights, cloud.weights, settings.rho)
    converged = solve_symmetric(state, settings.eps, settings.max_iterations)
    return _solution(state, converged, (centred, centred), (origin, origin), (gradient, False))


def solve_pair(
    x: Cloud,
    y: Cloud,
    settings: Settings,
    wanted: tuple[bool, bool],
    baseline: Tensor | float = 0.0,
    warm_start: Solution | None = None,
) -> Solution:
    """OT_eps(x, y), accurate relative to its excess over `baseline`."""
    if y.points.shape[1] > x.points.shape[1]:
        # The unknowns are on the columns, so those are the smaller cloud.
        warm_start = warm_start and warm_start.flipped()
        return solve_pair(y, x, settings, wanted[::-1], baseline, warm_start).flipped()

    # A balanced plan doesn't change when a cloud is translated, so each gets its own origin.
    origins = x.mean(), (y if settings.rho is None else x).mean()
    x, y = Cloud(x.points - origins[0], x.weights), Cloud(y.points - origins[1], y.weights)
    eps = settings.eps
    state = DualIterate(settings.kernel(x.points, y.points), x.weights, y.weights, settings.rho)

    x_norms, y_norms = squared_norms(x.points), squared_norms(y.points)
    reach = torch.maximum(x_norms.amax(-1, True), y_norms.amax(-1, True)).clamp(min=eps)
    # Misplaced mass can end up on one point, and move its target across the whole cloud.
    leverage = reach * (x.points.shape[1] / 4)
    excess_offset = _separation((x, y), origins[0] - origins[1]) - baseline
    finest = 16 * torch.finfo(reach.dtype).eps

    def allowed() -> Tensor:
        excess = torch.minimum((state.value() + excess_offset).clamp_(min=0) / x.mass, reach)
        return (excess / leverage).sqrt_().mul_(settings.tolerance).clamp_(min=finest)

    start = None
    if warm_start is not None:
        start = (
            warm_start.flipped()
            .centred_potential_at(
                (y.points + (origins[1] - warm_start.y.origin)).to(warm_start.value.dtype)
            )
            .to(y.points.dtype)
        )
        if settings.rho is None:
            moved = (origins[1] - origins[0]) - (warm_start.y.origin - warm_start.x.origin)
            start = start - 2 * dot(y.points, moved.to(start.dtype)).mT
    converged = solve_dual(
        state, y.points, eps, _easy_eps(x, y), allowed, settings.max_iterations, start
    )
    return _solution(state, converged, (x, y), origins, wanted)


def _easy_eps(x: Cloud, y: Cloud) -> float:
    """An eps at which scaling steps converge at once: the spread of the clouds' inner products."""
    x_sample, y_sample = (c.points[:, :: math.ceil(c.points.shape[1] / 48)] for c in (x, y))
    return 0.3 * float(torch.bmm(x_sample, y_sample.mT).square().mean((1, 2)).amax().sqrt())
