"""One entropic transport problem: its set-up, its solution, and what follows from it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lgan.transport.clouds import Cloud, exact_arithmetic
from lgan.transport.iterate import DualIterate, soft_transform
from lgan.transport.kernels import is_large_and_low, kernel_for
from lgan.transport.levels import Levels
from lgan.transport.protocol import KernelFactory, dot, squared_norms
from lgan.transport.solver import solve_dual, solve_symmetric


@dataclass(frozen=True)
class Settings:
    eps: float
    rho: float | None
    tolerance: float
    max_iterations: int
    kernel: KernelFactory
    resolution: float = 0.0
    """The least value that can be told from rounding, as a share of the squared radius."""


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
        with exact_arithmetic(centred.device):
            other = self.y
            return soft_transform(
                centred, other.cloud, other.potential, self.eps, self.rho, kernel_for
            )

    def uncentred(self, potential: Tensor, centred: Tensor) -> Tensor:
        """Add to x's potential the terms of the cost that centring the clouds took out."""
        offset = self.x.origin - self.y.origin
        return potential + dot(2 * centred + offset / 2, offset).mT

    def potential_at(self, points: Tensor) -> Tensor:
        centred = points.detach().to(self.value.dtype) - self.x.origin
        return self.uncentred(self.centred_potential_at(centred), centred)


@dataclass(frozen=True)
class Guess:
    """A potential near that of one of the centred clouds."""

    potential: Tensor
    on_y: bool = True

    def flipped(self) -> "Guess":
        return Guess(self.potential, not self.on_y)


def _solution(
    state: DualIterate, converged: bool, origins: tuple[Tensor, Tensor], wanted: tuple[bool, bool]
) -> Solution:
    clouds, x, y = (state.x, state.y), state.x.points, state.y.points
    offset = origins[0] - origins[1]
    x_gradient = y_gradient = None
    # The envelope theorem: each point is pulled towards the mean of its targets under the plan.
    if wanted[0]:
        pulled = state.kernel.apply(y.mT.contiguous() * state.v) * state.u
        x_gradient = 2 * (state.row_mass.mT * (x + offset) - pulled.mT)
    if wanted[1]:
        pulled = state.kernel.transpose(x.mT.contiguous() * state.u) * state.v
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
    state = DualIterate(centred, centred, settings.rho, settings.kernel)
    # It must serve for the least divergence that can be resolved. An error e in the log-marginals
    # puts at most eps e^2 into the value, and into the square of the gradient.
    spread = dot(squared_norms(centred.points), cloud.weights) / cloud.mass + settings.eps
    share = 0.1 * settings.resolution * settings.tolerance ** (2 if gradient else 1)
    allowed = (spread * (share / settings.eps)).sqrt_().clamp_(max=settings.tolerance)
    allowed.clamp_(min=torch.finfo(spread.dtype).eps ** 0.7)
    converged = solve_symmetric(state, settings.eps, allowed, settings.max_iterations)
    return _solution(state, converged, (origin, origin), (gradient, False))


def solve_pair(
    x: Cloud,
    y: Cloud,
    settings: Settings,
    wanted: tuple[bool, bool],
    baseline: Tensor | float = 0.0,
    warm_start: Solution | Guess | None = None,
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
    state = DualIterate(x, y, settings.rho, settings.kernel)

    x_norms, y_norms = squared_norms(x.points), squared_norms(y.points)
    reach = torch.maximum(x_norms.amax(-1, True), y_norms.amax(-1, True)).clamp(min=eps)
    excess_offset = _separation((x, y), origins[0] - origins[1]) - baseline

    def allowed() -> Tensor:
        share = ((state.value() + excess_offset) / (x.mass * reach)).clamp_(0, 1)
        # Misplaced mass may have to cross the whole cloud. That changes the value by its share,
        # and the gradient by most if it all ends up on one point.
        return share.minimum((share * (4 / x.points.shape[1])).sqrt_()).mul_(settings.tolerance)

    start = None
    if isinstance(warm_start, Guess):
        start = warm_start.potential.to(y.points)
        if not warm_start.on_y:
            start = soft_transform(y.points, x, start, eps, settings.rho, settings.kernel)
    elif warm_start is not None:
        start = _carried(warm_start, y.points, origins, settings.rho is None)
    levels = Levels(state, settings.kernel)
    converged = solve_dual(levels, eps, _easy_eps(x, y), allowed, settings.max_iterations, start)
    return _solution(state, converged, origins, wanted)


def _carried(old: Solution, y: Tensor, origins: tuple[Tensor, Tensor], balanced: bool) -> Tensor:
    """An earlier potential, at the centred points `y` of a problem with other origins."""
    points = (y + (origins[1] - old.y.origin)).to(old.value.dtype)
    potential = old.flipped().centred_potential_at(points).to(y.dtype)
    if not balanced:
        return potential
    moved = (origins[1] - origins[0]) - (old.y.origin - old.x.origin)
    return potential - 2 * dot(y, moved.to(y.dtype)).mT


def _easy_eps(x: Cloud, y: Cloud) -> float:
    """An eps at which scaling steps converge at once: the spread of the clouds' inner products."""
    if is_large_and_low(x.points, y.points):
        # Stages on merged points cost little, so they start where even outliers are in reach.
        return 0.1 * math.prod(float(squared_norms(c.points).amax()) for c in (x, y)) ** 0.5
    x_sample, y_sample = (c.points[:, :: math.ceil(c.points.shape[1] / 48)] for c in (x, y))
    return 0.3 * float(torch.bmm(x_sample, y_sample.mT).square().mean((1, 2)).amax().sqrt())
