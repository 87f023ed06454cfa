"""The one iteration that solves entropic transport, on any kernel operator.

The row potential is eliminated, which leaves a concave problem in the column potential. Scaling
(Sinkhorn) steps run while they converge quickly, and damped Newton steps take over when they
don't. eps is annealed from a value where the problem is easy.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from lgan.transport.kernels import Kernel, squared_norms
from lgan.transport.newton import NewtonSystem, dot

ANNEALING_FACTOR = 3.0
# The marginal error at which an annealing stage is good enough to start the next.
STAGE_ERROR = 0.01
# Scaling steps go on while each leaves at most this share of the error.
QUICK_RATE = 0.7
# They also go on if so few more will finish the job, which is what a Newton step costs.
FEW_STEPS = 12
# Log-scalings are moved into the kernel past this, before entries that were floored matter.
LARGEST_SCALING = 8.0
# Newton steps: the ridge for each unit of error, the largest change of a log-scaling, and the
# loosest relative residual of the linear solve.
DAMPING = 0.005
LONGEST_STEP = 15.0
FORCING = 0.2
# A warm start that leaves more error than this is slower than annealing.
WARM_ERROR = 0.3
PATIENCE = 8


class DualIterate:
    """Potentials and the plan that they define: P_ij = u_i K_ij v_j, with exact row marginals.

    `softness` is eps / rho, which is 0 for balanced transport.
    """

    def __init__(self, kernel: Kernel, a: Tensor, b: Tensor, rho: float | None) -> None:
        self.kernel, self.a, self.b, self.rho = kernel, a, b, rho
        self._log_b = b.log()
        self._tiny = math.sqrt(torch.finfo(a.dtype).tiny)
        self.iterations = 0

    def restart(self, g: Tensor, eps: float) -> None:
        self.eps = eps
        self.softness = 0.0 if self.rho is None else eps / self.rho
        self._absorbed = g / eps
        self._shift = self.kernel.absorb(self._absorbed + self._log_b, eps)
        self.move_to(torch.zeros_like(g))

    def move_to(self, log_scaling: Tensor) -> None:
        self.log_scaling, self.v = log_scaling, log_scaling.exp()
        self.row_sums = self.kernel.apply(self.v)
        self.row_mass, self.target = self.a, self.b
        if self.rho is not None:
            self.row_mass = (self.a * torch.exp(self.f / -self.rho)).clamp(min=self._tiny)
            self.target = (self.b * torch.exp(self.g / -self.rho)).clamp(min=self._tiny)
        self.u = self.row_mass / self.row_sums

    def advance(self, step: Tensor) -> None:
        log_scaling = self.log_scaling + step
        if float(log_scaling.abs().amax()) > LARGEST_SCALING:
            self.restart((self._absorbed + log_scaling) * self.eps, self.eps)
        else:
            self.move_to(log_scaling)

    def measure(self) -> Tensor:
        """Update the column masses. Returns their root mean square relative error."""
        self.column_mass = (self.v * self.kernel.transpose(self.u)).clamp_(min=self._tiny)
        self.residual = self.target - self.column_mass
        spread = torch.maximum(self.target, self.column_mass)
        self.error = dot(self.residual, self.residual / spread)
        if self.rho is not None:
            self.error /= spread.sum(-1, keepdim=True)
        return self.error.sqrt_()

    @property
    def f(self) -> Tensor:
        return (self._shift + self.row_sums.log()) * (-self.eps / (1 + self.softness))

    @property
    def g(self) -> Tensor:
        return (self._absorbed + self.log_scaling) * self.eps

    def value(self) -> Tensor:
        """The dual objective, which is a lower bound on OT_eps."""
        if self.rho is None:
            return dot(self.a, self.f) + dot(self.b, self.g)
        rows = dot(self.a, torch.expm1(self.f / -self.rho)) * -(self.rho + self.eps)
        columns = dot(self.b, torch.expm1(self.g / -self.rho)) * -self.rho
        mass_a, mass_b = self.a.sum(-1, keepdim=True), self.b.sum(-1, keepdim=True)
        return rows + columns + self.eps * mass_a * (mass_b - 1)


def _newton_step(state: DualIterate, system: NewtonSystem, forcing: float) -> None:
    """Take a Newton step, damped by the error and shortened until the objective rises."""
    softness, row_mass, target = state.softness, state.row_mass, state.target
    diagonal = torch.maximum(state.column_mass, target) * (1 + softness + DAMPING * state.error)
    row_scale = state.u / (row_mass * (1 + softness)).sqrt()
    step = system.solve(state.residual, diagonal, state.v, row_scale, forcing)
    step = step.nan_to_num_(0, 0, 0)
    step = step * (LONGEST_STEP / step.abs().amax(-1, keepdim=True)).clamp_(max=1)

    start, row_sums = state.log_scaling, state.row_sums
    noise = 4 * torch.finfo(step.dtype).eps * row_mass.sum(-1, keepdim=True)
    for _ in range(8):
        state.move_to(start + step)
        row_change = (state.row_sums / row_sums).log_()
        if softness:
            rate = softness / (1 + softness)
            gain = dot(target, torch.expm1(-softness * step)) / -softness
            gain -= dot(row_mass, torch.expm1(rate * row_change)) / rate
        else:
            gain = dot(target, step) - dot(row_mass, row_change)
        rose = gain + noise >= 0.1 * dot(state.residual, step)
        if rose.all():
            break
        step = torch.where(rose, step, 0.4 * step)


def _solve_stage(
    state: DualIterate,
    system: NewtonSystem,
    allowed: Callable[[], Tensor | float],
    limit: int,
    patience: int,
) -> bool:
    """Iterate at one eps until the error is what `allowed` returns.

    It gives up at `limit` iterations in all, or when the error has not halved in `patience`.
    """
    system.forget()
    previous, slow = math.inf, False
    milestone, deadline = math.inf, limit
    while True:
        error = state.measure()
        worst = float(error.amax())
        excess = float((error / allowed()).amax()) if worst <= STAGE_ERROR else math.inf
        if excess <= 1:
            return True
        if worst < milestone / 2:
            milestone, deadline = worst, min(limit, state.iterations + patience)
        if state.iterations >= deadline or not math.isfinite(worst):
            return False
        state.iterations += 1
        state.advance((state.target / state.column_mass).log_() / (1 + state.softness))
        rate = worst / previous
        slow = slow or (rate > QUICK_RATE and excess * min(rate, 1) ** FEW_STEPS > 1)
        previous = worst
        if slow:
            state.measure()
            _newton_step(state, system, min(FORCING, max(0.5 / excess, math.sqrt(worst))))


def solve_dual(
    state: DualIterate,
    columns: Tensor,
    eps: float,
    easy_eps: float,
    allowed: Callable[[], Tensor],
    max_iterations: int,
    start: Tensor | None = None,
) -> bool:
    """Solve at `eps`, from the column potential `start` or by annealing from `easy_eps`."""
    system = NewtonSystem(state.kernel, columns)
    stages = max(0, round(math.log(max(easy_eps, eps) / eps, ANNEALING_FACTOR)))

    def annealed(stages: int, stage_error: Tensor | float, patience: int) -> bool:
        # For centred clouds, this is the balanced potential at a large eps.
        g, last = squared_norms(columns) * (state.rho is None), None
        for remaining in range(stages, 0, -1):
            state.restart(g, eps * ANNEALING_FACTOR**remaining)
            _solve_stage(state, system, lambda: stage_error, max_iterations, PATIENCE)
            g = state.g
            # Potentials are close to linear in eps, so two stages predict the next.
            g, last = g if last is None else g + (g - last) / ANNEALING_FACTOR, g
        state.restart(g, eps)
        return _solve_stage(state, system, allowed, max_iterations, patience)

    if start is not None:
        state.restart(start, eps)
        close = float(state.measure().amax()) < WARM_ERROR
        if close and _solve_stage(state, system, allowed, max_iterations, PATIENCE):
            return True
    if annealed(stages, STAGE_ERROR, PATIENCE):
        return True
    if state.iterations >= max_iterations:
        return False
    # A little mass that must cross a wide gap slips through loose stages, and then stalls the last
    # one, where the gap is thousands of eps wide. Tight stages move it while that is easy.
    return annealed(stages + 2, allowed().nan_to_num(1e-6).clamp(max=1e-3), max_iterations)


def solve_symmetric(state: DualIterate, eps: float, max_iterations: int) -> bool:
    """Solve a cloud against itself, to the precision of its type. It takes about ten steps."""
    state.restart(torch.zeros_like(state.b), eps)
    # The kernel is positive definite, so this weight contracts the error by 3 at every step.
    weight = 1 / (1 + 0.5 / (1 + state.softness))
    goal = torch.finfo(state.b.dtype).eps ** 0.7
    first_sums = state.row_sums
    first_f = state.f / eps
    while True:
        f = first_f - (state.row_sums / first_sums).log_() / (1 + state.softness)
        mismatch = f - state.log_scaling
        converged = float(mismatch.abs().amax()) <= goal
        if converged or state.iterations >= max_iterations:
            state.measure()
            return converged
        state.iterations += 1
        state.move_to(torch.add(state.log_scaling, mismatch, alpha=weight))
