"""The solver's state: two potentials, and the plan that they define."""

from typing import Any

import torch
from torch import Tensor

from lgan.transport.clouds import Cloud
from lgan.transport.protocol import KernelFactory, dot, least_mass, row_masses

# Log-scalings are moved into the kernel past this, before entries that were floored matter.
LARGEST_SCALING = 8.0
# A column that a truncated kernel has left out of every row is taken to have this share of its
# target. It has less, so its step falls short and never overshoots.
STARVED = 1e-4
NEGLIGIBLE_MASS = 1e-8
# An accelerator takes this many steps of a loop between two reads by the host.
ACCELERATOR_BLOCK = 4


def steps_between_reads(device: torch.device) -> int:
    """A read costs a CPU nothing, but makes an accelerator's queue run dry."""
    return 1 if device.type == "cpu" else ACCELERATOR_BLOCK


def soft_transform(
    points: Tensor,
    other: Cloud,
    potential: Tensor,
    eps: float,
    rho: float | None,
    factory: KernelFactory,
) -> Tensor:
    """The potential at `points` that is best for the other cloud's (equation 20, Luise et al.)."""
    kernel = factory(points, other.points)
    shift = kernel.absorb(potential / eps + other.weights.log(), eps)
    log_sums = shift + kernel.apply(torch.ones_like(potential)).log()
    return log_sums * (-eps / (1 + (eps / rho if rho else 0)))


class DualIterate:
    """The plan P_ij = u_i K_ij v_j between rows x and columns y, with exact row marginals.

    `softness` is eps / rho, which is 0 for balanced transport.
    """

    u: Tensor
    row_mass: Tensor
    _column_sums: Tensor | None
    # These are as of the last `measure`. The spread is the larger of a column's mass and target.
    column_mass: Tensor
    residual: Tensor
    spread: Tensor
    error: Tensor

    def __init__(self, x: Cloud, y: Cloud, rho: float | None, factory: KernelFactory) -> None:
        self.x, self.y, self.a, self.b, self.rho = x, y, x.weights, y.weights, rho
        self.kernel: Any = factory(x.points, y.points)
        self.truncated = hasattr(self.kernel, "focus")
        self.block = steps_between_reads(x.points.device)
        self.iterations = 0
        self._log_b, self._least = self.b.log(), least_mass(self.b.dtype)
        # A self term's iteration needs no column masses.
        self._sweeps = hasattr(self.kernel, "sweep") and x is not y

    def restart(self, g: Tensor, eps: float) -> None:
        self.eps = eps
        self.softness = 0.0 if self.rho is None else eps / self.rho
        self._power = self.softness / (1 + self.softness)
        self._absorbed = g / eps
        offset, kernel = self._absorbed + self._log_b, self.kernel
        if self._sweeps and hasattr(kernel, "absorb_and_sweep"):
            self._scale_columns(torch.zeros_like(g))
            self._shift, *sums = kernel.absorb_and_sweep(offset, eps, self.a, self._power)
            self._scale_rows(*sums)
        else:
            self._shift = kernel.absorb(offset, eps)
            self.move_to(torch.zeros_like(g))

    def move_to(self, log_scaling: Tensor) -> None:
        self._scale_columns(log_scaling)
        if self._sweeps:
            self._scale_rows(*self.kernel.sweep(self.v, self.a, self._power))
        else:
            self._scale_rows(self.kernel.apply(self.v))

    def advance(self, step: Tensor, may_read: bool = True) -> None:
        """Without a read by the host, a step that the kernel should absorb is cut short."""
        log_scaling = self.log_scaling + step
        if not may_read:
            self.move_to(log_scaling.clamp_(-LARGEST_SCALING, LARGEST_SCALING))
        elif float(log_scaling.abs().amax()) > LARGEST_SCALING:
            self.restart((self._absorbed + log_scaling) * self.eps, self.eps)
        else:
            self.move_to(log_scaling)

    def measure(self) -> Tensor:
        """Update the column masses. Returns their root mean square relative error."""
        if self._column_sums is None:
            self._column_sums = self.kernel.transpose(self.u)
        self.column_mass = (self.v * self._column_sums).clamp_(min=self._least)
        if self.truncated:
            self.column_mass.clamp_(min=STARVED * self.target)
        self.residual = self.target - self.column_mass
        self.spread = torch.maximum(self.target, self.column_mass)
        self.error = self.relative_size(self.residual, self.spread)
        return self.error

    def relative_size(self, residual: Tensor, masses: Tensor) -> Tensor:
        squared = dot(residual, residual / masses)
        return (squared if self.rho is None else squared / self.total_mass()).sqrt_()

    def total_mass(self) -> Tensor:
        """What errors are relative to. A plan that moves next to nothing needn't do so exactly."""
        return torch.add(self.spread, self.b, alpha=NEGLIGIBLE_MASS).sum(-1, keepdim=True)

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

    def _scale_columns(self, log_scaling: Tensor) -> None:
        self.log_scaling, self.v, self.target = log_scaling, log_scaling.exp(), self.b
        if self.rho is not None:
            self.target = (self.b * torch.exp(self.g / -self.rho)).clamp(min=self._least)
        if self.truncated:
            self.kernel.focus(self.v, self.target)

    def _scale_rows(self, row_sums: Tensor, column_sums: Tensor | None = None) -> None:
        self.row_sums, self._column_sums = row_sums, column_sums
        self.row_mass = row_masses(self.a, self._shift, row_sums, self._power)
        self.u = self.row_mass / row_sums
