"""Kernel operators: all that the solver knows about the cost.

An operator stands for the matrix K_ij = exp(offset_j - |x_i - y_j|^2 / eps - shift_i), where
shift_i makes the largest entry of each row about 1. Clouds are (batch, points, dim). Vectors are
(batch, count, points), so that several pass through the kernel in one product.
"""

import math
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

LOG2_E = math.log2(math.e)


class Kernel(Protocol):
    """What every operator has. The protocols below it are optional."""

    def absorb(self, offset: Tensor, eps: float) -> Tensor:
        """Set the column offsets and eps. Returns the row shifts."""

    def apply(self, columns: Tensor) -> Tensor:
        """K v, for each vector v on the columns."""

    def transpose(self, rows: Tensor) -> Tensor:
        """K^T u, for each vector u on the rows."""

    def round_trip(self, columns: Tensor, row_weights: Tensor) -> Tensor:
        """K^T diag(row_weights) K v. It needs no rows but its own, so ranks send one message."""

    def gram(self, row_scale: Tensor, basis: Tensor | None) -> Tensor:
        """M M^T for M = basis K^T diag(row_scale). No basis stands for the identity."""


class Sweeping(Protocol):
    """An operator that computes its entries for each product, and so gains by joining products."""

    def sweep(self, scaling: Tensor, weights: Tensor, power: float) -> tuple[Tensor, Tensor]:
        """s = K scaling, and K^T (`row_masses` / s)."""

    def absorb_and_sweep(
        self, offset: Tensor, eps: float, weights: Tensor, power: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The shifts, and then the sweep of a scaling of ones. It may be left out."""


class Truncated(Protocol):
    """An operator that leaves out the entries that don't matter to the present plan."""

    def focus(self, scaling: Tensor, target: Tensor) -> None:
        """From now on, the plan has this column scaling, and column masses near `target`."""

    def clusters(self, count: int) -> Tensor:
        """Labels (batch, 1, columns) of at most `count` compact groups of columns."""

    def cluster_gram(self, row_scale: Tensor, scaling: Tensor, labels: Tensor) -> Tensor:
        """`gram`, for the basis that is `scaling` on each cluster and zero outside it."""

    def transport_bound(self, imbalance: Tensor) -> Tensor:
        """A mass that, moved across all the columns, does as much as evening out `imbalance`."""


KernelFactory = Callable[[Tensor, Tensor], Kernel]


def squared_norms(points: Tensor) -> Tensor:
    return points.square().sum(-1).unsqueeze(1)


def dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1, keepdim=True)


def least_mass(dtype: torch.dtype) -> float:
    return math.sqrt(torch.finfo(dtype).tiny)


def row_masses(weights: Tensor, shift: Tensor, row_sums: Tensor, power: float) -> Tensor:
    """The row marginal that is best for the columns' potential. `power` is 0 if it is fixed."""
    if not power:
        return weights
    return (weights * ((shift + row_sums.log()) * power).exp()).clamp(min=least_mass(shift.dtype))


def gram_by_round_trip(kernel: Kernel, y: Tensor, scale: Tensor, basis: Tensor | None) -> Tensor:
    """`Kernel.gram`, for an operator that has no quicker way."""
    basis = torch.ones_like(y[..., 0]).diag_embed() if basis is None else basis
    return torch.bmm(kernel.round_trip(basis, scale.square()), basis.mT)
