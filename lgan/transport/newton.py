"""Newton steps on the semi-dual problem.

The Hessian is a weighted graph Laplacian on the columns. Its slow modes are smooth in space, or
constant on clusters, so conjugate gradients get a coarse preconditioner. Where that is not enough
the coarse space grows, up to a direct solve.
"""

import math

import torch
from torch import Tensor

from lgan.transport.coarse import Bumps, Clusters
from lgan.transport.iterate import DualIterate
from lgan.transport.protocol import dot

DIRECT_COLUMNS = 192
FIRST_BUMPS = 48
# The first count of clusters, over the square root of the number of columns.
FIRST_CLUSTERS = 5
LARGEST_SPACE = 3072
# Bumps are stored, so their count stops growing at this many entries.
BUMP_ENTRIES = 2**24
# The ridge for each unit of error, and the largest change of a log-scaling.
DAMPING = 0.005
LONGEST_STEP = 15.0
TRIALS = 8


class Newton:
    """Steps solve H step = residual, for H = diag(diagonal) - M M^T, M = V K^T diag(row_scale)."""

    def __init__(self, state: DualIterate) -> None:
        self._state, self._columns = state, state.b.shape[2]
        if state.truncated:
            self._size = min(LARGEST_SPACE, round(FIRST_CLUSTERS * math.sqrt(self._columns)))
        else:
            self._size = self._columns if self._columns <= DIRECT_COLUMNS else FIRST_BUMPS
        self._space: Bumps | Clusters | None = None
        self._factor: Tensor | None = None

    @property
    def direct(self) -> bool:
        return self._size == self._columns and not self._state.truncated

    @property
    def space(self) -> Bumps | Clusters:
        state = self._state
        if self._space is None and state.truncated:
            self._space = Clusters(state.kernel, self._size)
        elif self._space is None:
            self._space = Bumps(state.kernel, state.y.points, self._size)
        return self._space

    def forget(self) -> None:
        """Drop the preconditioner: the Hessian has changed a lot."""
        self._factor = None

    def step(self, forcing: float) -> None:
        """Take a step, solved to a relative residual of `forcing` and damped by the error."""
        state = self._state
        if not self.direct:
            step = self._conjugate_gradients(*self._hessian(), forcing)
        else:
            diagonal, row_scale = self._hessian()
            scale = diagonal.rsqrt()
            weights = state.v * scale
            hessian = state.kernel.gram(row_scale, None).mul_(weights).mul_(-weights.mT)
            hessian.diagonal(dim1=1, dim2=2).add_(1)
            step = _solved(_cholesky(hessian), state.residual * scale) * scale
        step = step.nan_to_num_(0, 0, 0)
        self._search_line(step * (LONGEST_STEP / step.abs().amax(-1, keepdim=True)).clamp_(max=1))

    def _hessian(self) -> tuple[Tensor, Tensor]:
        state = self._state
        # With this ridge, a cluster that is cut off from the rest takes the longest step.
        diagonal = torch.add(state.column_mass, state.residual.abs(), alpha=1 / LONGEST_STEP)
        diagonal.addcmul_(state.spread, state.softness + DAMPING * state.error)
        return diagonal, state.u / (state.row_mass * (1 + state.softness)).sqrt()

    def _search_line(self, step: Tensor) -> None:
        """Shorten the step until the objective rises."""
        state = self._state
        softness, row_mass, target = state.softness, state.row_mass, state.target
        start, row_sums, residual = state.log_scaling, state.row_sums, state.residual
        noise = 4 * torch.finfo(step.dtype).eps * row_mass.sum(-1, keepdim=True)
        for trial in range(TRIALS):
            state.move_to(start + step)
            row_change = (state.row_sums / row_sums).log_()
            if softness:
                rate = softness / (1 + softness)
                gain = dot(target, torch.expm1(-softness * step)) / -softness
                gain -= dot(row_mass, torch.expm1(rate * row_change)) / rate
            else:
                gain = dot(target, step) - dot(row_mass, row_change)
            rose = gain + noise >= 0.1 * dot(residual, step)
            if trial % state.block == 0 and rose.all():
                break
            step = torch.where(rose, step, 0.4 * step)

    def _conjugate_gradients(self, diagonal: Tensor, row_scale: Tensor, forcing: float) -> Tensor:
        state, space = self._state, self.space
        if self._factor is None:
            hessian, coupling = space.hessian_terms(diagonal, state.v, row_scale)
            # Scaled, so that tiny weights don't spoil its condition.
            self._scale = hessian.diagonal(dim1=1, dim2=2).rsqrt().unsqueeze(1)
            self._factor = _cholesky(hessian.sub_(coupling).mul_(self._scale).mul_(self._scale.mT))

        row_weights, remainder = row_scale.square(), state.residual
        goal = forcing**2 * dot(remainder, remainder / diagonal)
        tiny = torch.finfo(remainder.dtype).tiny
        step = direction = torch.zeros_like(remainder)
        previous = torch.ones_like(goal)
        # About the number of products that the next larger coarse space costs.
        budget = 40 if state.truncated else 12 + self._size // 3
        for count in range(budget):
            smoothed = remainder / diagonal
            pending = dot(remainder, smoothed) > goal
            if count and count % state.block == 0 and not pending.any():
                if count > budget // 2:
                    self.forget()
                return step
            coarse = _solved(self._factor, space.restrict(remainder) * self._scale)
            smoothed += space.prolong(coarse * self._scale)
            alignment = dot(remainder, smoothed)
            direction = torch.addcmul(smoothed, alignment / previous, direction)
            previous = alignment.clamp(min=tiny)
            coupled = state.kernel.round_trip(direction * state.v, row_weights)
            curved = torch.addcmul(diagonal * direction, state.v, coupled, value=-1)
            length = alignment / dot(direction, curved).clamp(min=tiny)
            step = torch.addcmul(step, length, direction)
            remainder = torch.addcmul(remainder, length, curved, value=-1)
        self._grow()
        return step

    def _grow(self) -> None:
        self.forget()
        if self._state.truncated:
            size = min(2 * self._size, LARGEST_SPACE)
        else:
            size = self._columns if 8 * self._size > self._columns else 4 * self._size
            if size > LARGEST_SPACE or size * self._columns > BUMP_ENTRIES:
                return
        if size != self._size:
            self._size, self._space = size, None


def _cholesky(hessian: Tensor) -> Tensor:
    # Rounding can leave a nearly singular Laplacian slightly indefinite.
    ridge = 8 * torch.finfo(hessian.dtype).eps
    for _ in range(16):
        hessian.diagonal(dim1=1, dim2=2).add_(ridge)
        factor, failed = torch.linalg.cholesky_ex(hessian, upper=True)
        if not failed.any():
            break
        ridge *= 10
    return factor


def _solved(factor: Tensor, vector: Tensor) -> Tensor:
    # Unlike cholesky_solve, these neither copy the factor nor read a status back to the host.
    half = torch.linalg.solve_triangular(factor.mT, vector.mT, upper=False)
    return torch.linalg.solve_triangular(factor, half, upper=True).mT
