"""The public functions: entropic transport and the Sinkhorn divergence, with their gradients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lgan.errors import ConvergenceError, InputError
from lgan.transport.clouds import Cloud, check_positive, checked_clouds, exact_arithmetic
from lgan.transport.kernels import is_sparse, kernel_for
from lgan.transport.limits import check_affordable, check_resolvable
from lgan.transport.problem import Guess, Settings, Solution, solve_pair, solve_self
from lgan.transport.protocol import KernelFactory

TOLERANCE = 0.01
MAX_ITERATIONS = 500
# Past this ratio of squared radius to eps, float32 can't resolve the kernel's exponents.
FLOAT32_SHARPNESS = 1e5
# Below this share of the squared radius, a result is mostly rounding.
RESOLUTION = {torch.float32: 5e-5, torch.float64: 1e-13}
# A truncated kernel takes the large terms out of its exponents in float64, and so resolves more.
SPARSE_RESOLUTION = 0.04
# The same for a gradient, as a share of the radius for each unit of mass.
FLOAT32_PULL = 1e-4


@dataclass(frozen=True)
class Transport:
    """The result of `solve`.

    Attributes:
        value: OT_eps or S_eps, one for each problem of the batch. It is differentiable once, in
            both clouds and their weights.
    """

    value: Tensor
    _cross: Solution
    _self_terms: tuple[Solution, ...]
    _data: Cloud
    _settings: Settings

    @property
    def converged(self) -> bool:
        """Whether every problem of the batch reached the tolerance."""
        return all(term.converged for term in (self._cross, *self._self_terms))

    @property
    def iterations(self) -> int:
        """Scaling and Newton steps between x and y, over all annealing stages."""
        return self._cross.iterations

    @property
    def marginal_error(self) -> Tensor:
        """The root mean square relative error of the plan's marginals."""
        return self._cross.marginal_error.reshape(self.value.shape)

    @property
    def y_guess(self) -> Tensor:
        """A number for each point of y, which is all that a warm start with the same y needs."""
        guess = self._cross.y.potential
        constant = guess.mean(-1, keepdim=True) if self._cross.rho is None else 0.0
        return (guess - constant).reshape(*self.value.shape, -1).to(self.value.dtype)

    def x_potential(self, points: Tensor) -> Tensor:
        """The potential f of OT_eps(x, y) on x's side, at any points (..., count, dim)."""
        return self._evaluate(self._cross, points)

    def y_potential(self, points: Tensor) -> Tensor:
        """The potential g of OT_eps(x, y) on y's side, at any points (..., count, dim)."""
        return self._evaluate(self._cross.flipped(), points)

    def _evaluate(self, solution: Solution, points: Tensor) -> Tensor:
        points = torch.as_tensor(points)
        points = points[:, None] if points.ndim == 1 else points
        cloud, _, batch = checked_clouds(points, self._data.points[0], None, None, True)
        if batch not in ((), self.value.shape):
            raise InputError(
                f"points must have the batch dimensions {tuple(self.value.shape)}, or none, "
                f"but have shape {tuple(points.shape)}"
            )
        batched = cloud.points.expand(self.value.numel(), -1, -1)
        return solution.potential_at(batched).reshape(*self.value.shape, -1).to(self.value.dtype)

    def _data_term(self, y: Cloud, settings: Settings) -> Solution | None:
        """OT_eps(y, y), if this result holds it."""
        if not self._self_terms or not self._data.equals(y):
            return None
        term = self._self_terms[1]
        same = replace(self._settings, kernel=settings.kernel) == settings
        return term if same and term.converged else None

    def detach(self) -> "Transport":
        """The same result without its autograd graph, to keep for a later solve."""
        return replace(self, value=self.value.detach())

    def checked_value(self) -> Tensor:
        """The value, or a ConvergenceError."""
        if not self.converged:
            raise ConvergenceError(
                f"transport did not converge in {self.iterations} iterations at eps="
                f"{self._cross.eps:g} (marginal error {float(self.marginal_error.max()):.1e}): "
                "raise eps or max_iterations"
            )
        return self.value


class _KnownGradient(torch.autograd.Function):
    """A value whose gradients in its inputs are already computed."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: list[Tensor | None], *_: Tensor) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("transport has no second derivative: don't use create_graph=True")
        return None, None, *(None if g is None else upstream[0] * g for g in ctx.gradients)


def _weight_gradient(solution: Solution, cloud: Cloud) -> Tensor:
    """The derivative of OT_eps in the weights of its first argument."""
    potential = solution.potential_at(cloud.points)
    if solution.rho is None:
        return potential
    relaxed = torch.expm1(potential / -solution.rho) * -(solution.rho + solution.eps)
    return relaxed + solution.eps * (solution.y.cloud.mass - 1)


def _solve_terms(
    x: Cloud,
    y: Cloud,
    settings: Settings,
    debias: bool,
    wanted: tuple[bool, bool],
    start: Solution | Guess | None,
    cache: Transport | None,
) -> Transport:
    sparse = settings.kernel is kernel_for and all(is_sparse(c.points, c.points) for c in (x, y))
    resolution = RESOLUTION[x.points.dtype] * (SPARSE_RESOLUTION if sparse else 1)
    settings = replace(settings, resolution=resolution)
    for first, second in ((x, y), (x, x), (y, y))[: 3 if debias else 1]:
        check_affordable(first.points, second.points, settings.eps)
    self_terms: tuple[Solution, ...] = ()
    baseline: Tensor | float = 0.0
    if debias:
        data_term = None if wanted[1] or cache is None else cache._data_term(y, settings)
        self_terms = (
            solve_self(x, settings, wanted[0]),
            data_term or solve_self(y, settings, wanted[1]),
        )
        baseline = (self_terms[0].value + self_terms[1].value) / 2
        if settings.rho is not None:
            baseline = baseline - settings.eps / 2 * (x.mass - y.mass).square()
    cross = solve_pair(x, y, settings, wanted, baseline, start)
    # A copy, so that a later change to the caller's tensor can't pass for the cached cloud.
    data = Cloud(y.points.clone(), y.weights.clone())
    return Transport(cross.value - baseline, cross, self_terms, data, settings)


def _is_resolved(result: Transport, squared_radius: Tensor) -> bool:
    """Whether a float32 result is clear of its rounding."""
    settings, cross = result._settings, result._cross
    least = settings.resolution * squared_radius + RESOLUTION[torch.float32] * settings.eps
    resolved = result.value.flatten() >= least
    if settings.rho is not None:
        # Destroyed mass has a cost and no gradient, so a large value doesn't vouch for it.
        for side, solution in enumerate((cross, cross.flipped())):
            if (gradient := _point_gradient(result, solution, side)) is not None:
                pull = gradient.norm(dim=2).sum(1) / solution.x.cloud.mass.flatten()
                resolved &= pull >= FLOAT32_PULL * squared_radius.sqrt()
    return bool(resolved.all())


def _solve_precisely(
    x: Cloud,
    y: Cloud,
    settings: Settings,
    start: Solution | Guess | None,
    solve_terms: Callable[[Cloud, Cloud, Solution | Guess | None], Transport],
) -> Transport:
    """Solve in the clouds' type, or in float64 where float32 can't give the tolerance."""
    balanced = settings.rho is None
    first, second = (cloud.for_solver(x.points.dtype, balanced) for cloud in (x, y))
    origins = first.mean(), (second if balanced else first).mean()
    offsets = torch.cat([first.points - origins[0], second.points - origins[1]], 1)
    norms = offsets.square().sum(-1)
    check_resolvable(squared_radius := float(norms.amax()), settings.eps)
    if x.points.dtype == torch.float64 or x.points.device.type == "mps":
        return solve_terms(first, second, start)
    if 1e-20 < settings.eps < 1e20 and squared_radius < FLOAT32_SHARPNESS * settings.eps:
        result = solve_terms(first, second, start)
        if result.converged and _is_resolved(result, norms.mean(1)):
            return result
        start = result._cross if result.converged else start
    first, second = (cloud.for_solver(torch.float64, balanced) for cloud in (x, y))
    return solve_terms(first, second, start)


def solve(
    x: Tensor,
    y: Tensor,
    eps: float,
    a: Tensor | None = None,
    b: Tensor | None = None,
    *,
    debias: bool = True,
    rho: float | None = None,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    warm_start: Transport | Tensor | None = None,
    cache: Transport | None = None,
    kernel: KernelFactory = kernel_for,
) -> Transport:
    """Solve entropic transport with the cost |x - y|^2, and report on the solve.

    Args:
        x: Points, (..., n, dim).
        y: Points, (..., m, dim). One cloud may be shared by a batch of the other.
        eps: The entropic regularisation, in units of squared distance.
        a: Weights of x, (..., n). Uniform by default, and normalised unless `rho` is given.
        b: Weights of y, (..., m).
        debias: Give S_eps = OT_eps(x, y) - OT_eps(x, x) / 2 - OT_eps(y, y) / 2, not OT_eps.
        rho: For unbalanced transport, the weight of the KL penalty on each marginal.
        tolerance: The relative error allowed in the value and in the gradient.
        max_iterations: The most steps to take.
        warm_start: An earlier result. Its potentials start this solve. It is the `cache` too.
            For the same y, it can also be a result's `y_guess`, or an average of several.
        cache: An earlier result, whose OT_eps(y, y) is reused if y, b and eps are the same.
        kernel: Builds the operator that stands for the kernel matrix.
    """
    for name, number in (("eps", eps), ("tolerance", tolerance), ("rho", rho)):
        if number is not None or name != "rho":
            check_positive(name, number)
    source, target, batch = checked_clouds(x, y, a, b, balanced=rho is None)
    start = None if warm_start is None else _checked_start(warm_start, target, batch)
    if cache is None and isinstance(warm_start, Transport):
        cache = warm_start
    settings = Settings(float(eps), rho, tolerance, max_iterations, kernel)
    inputs = source.points, source.weights, target.points, target.weights
    needed = [torch.is_grad_enabled() and tensor.requires_grad for tensor in inputs]
    wanted = needed[0] or needed[1], needed[2] or needed[3]

    # Inference mode makes each of the many small operations a fifth quicker.
    with exact_arithmetic(source.points.device), torch.inference_mode():
        result = _solve_precisely(
            source,
            target,
            settings,
            start,
            lambda p, q, first: _solve_terms(p, q, settings, debias, wanted, first, cache),
        )
        gradients = [
            *_gradients(result, result._cross, 0, source, needed[1]),
            *_gradients(result, result._cross.flipped(), 1, target, needed[3]),
        ]
        # The dual is a lower bound, so it can fall a rounding error below zero.
        value = result.value.clamp(min=0).to(source.points.dtype)
    value = _KnownGradient.apply(value, gradients, *inputs) if any(needed) else value.clone()
    return replace(result, value=value.reshape(batch))


def _checked_start(start: Transport | Tensor, y: Cloud, batch: torch.Size) -> Solution | Guess:
    if isinstance(start, Transport):
        if start._data.points.shape[::2] != y.points.shape[::2]:
            raise InputError("warm_start comes from clouds of another dimension or batch size")
        return start._cross
    if start.shape != (shape := (*batch, y.points.shape[1])):
        raise InputError(f"warm_start must have shape {shape}, but has {tuple(start.shape)}")
    return Guess(start.detach().reshape(y.weights.shape))


def _point_gradient(result: Transport, cross: Solution, side: int) -> Tensor | None:
    if cross.x.gradient is None or not result._self_terms:
        return cross.x.gradient
    own = result._self_terms[side].x.gradient
    assert own is not None
    return cross.x.gradient - own


def _gradients(
    result: Transport, cross: Solution, side: int, cloud: Cloud, in_weights: bool
) -> list[Tensor | None]:
    """The gradients in the points and the weights of `cloud`, the first argument of `cross`."""
    own = result._self_terms[side] if result._self_terms else None
    points, weights = _point_gradient(result, cross, side), None
    if points is not None:
        points = points * (cloud.weights.mT > 0)
    if in_weights:
        weights = _weight_gradient(cross, cloud)
        if own is not None:
            weights = weights - _weight_gradient(own, cloud)
            if cross.rho is not None:
                weights = weights + cross.eps * (cross.x.cloud.mass - cross.y.cloud.mass)
    return [None if g is None else g.to(cloud.points.dtype) for g in (points, weights)]


def sinkhorn_divergence(
    x: Tensor,
    y: Tensor,
    eps: float = 0.005,
    a: Tensor | None = None,
    b: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """The converged, differentiable Sinkhorn divergence S_eps. Takes the options of `solve`.

    Raises:
        ConvergenceError: If the tolerance was not reached.

    >>> x = torch.tensor([[0.0], [1.0]])
    >>> round(float(sinkhorn_divergence(x, x + 3, eps=0.01)), 3)
    9.0
    """
    return solve(x, y, eps, a, b, **options).checked_value()
