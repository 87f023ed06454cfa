"""The linear system of a Newton step on the semi-dual problem.

The Hessian is a weighted graph Laplacian on the columns. Its slow modes are smooth in space, or
constant on clusters, so conjugate gradients get a coarse preconditioner of bump functions.
Where that is not enough the coarse space grows, up to a direct solve.
"""

import torch
from torch import Tensor

from lgan.transport.kernels import Kernel, squared_norms

DIRECT_COLUMNS = 192
FIRST_BUMPS = 48
MOST_BUMPS = 3072


def dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1, keepdim=True)


def _bumps(points: Tensor, count: int) -> Tensor:
    """A partition of unity, (batch, count, points), around evenly strided points."""
    chosen = torch.linspace(0, points.shape[1] - 1, count, device=points.device).long()
    landmarks = points[:, chosen]
    distances = torch.baddbmm(squared_norms(landmarks).mT, landmarks, points.mT, alpha=-2)
    distances -= distances.amin(1, keepdim=True)
    # The gap to the next landmark sets the overlap. It holds in any dimension, unlike the
    # distance to the nearest, which concentrates.
    gap = distances.masked_fill(distances == 0, torch.inf).amin(1, keepdim=True)
    width = gap.nan_to_num(posinf=0).mean(-1, keepdim=True).clamp(min=1e-30)
    bumps = (distances * (-1.5 / width)).clamp_(min=-25).exp2_()
    return bumps / bumps.sum(1, keepdim=True)


class NewtonSystem:
    """Solves H step = residual, for H = diag(diagonal) - M M^T and M = V K^T diag(row_scale)."""

    def __init__(self, kernel: Kernel, columns: Tensor) -> None:
        self._kernel, self._columns = kernel, columns
        self._size = columns.shape[1] if columns.shape[1] <= DIRECT_COLUMNS else FIRST_BUMPS
        self._basis: Tensor | None = None
        self._factor: Tensor | None = None

    @property
    def _direct(self) -> bool:
        return self._size == self._columns.shape[1]

    def forget(self) -> None:
        """Drop the preconditioner: the Hessian has changed a lot."""
        self._factor = None

    def solve(
        self, residual: Tensor, diagonal: Tensor, scaling: Tensor, row_scale: Tensor, forcing: float
    ) -> Tensor:
        """The step, to a relative residual of `forcing`."""
        if self._direct:
            self._factorize(diagonal, scaling, row_scale)
            return self._coarse_solve(residual / diagonal.sqrt()) / diagonal.sqrt()
        if self._factor is None:
            self._factorize(diagonal, scaling, row_scale)

        row_weights = row_scale.square()
        step, remainder = torch.zeros_like(residual), residual
        goal = forcing**2 * dot(residual, residual / diagonal)
        tiny = torch.finfo(residual.dtype).tiny
        direction, previous = step, torch.ones_like(goal)
        # About the number of products that the next larger coarse space costs.
        budget = 12 + self._size // 3
        for count in range(budget):
            smoothed = remainder / diagonal
            if count and bool((dot(remainder, smoothed) <= goal).all()):
                if count > budget // 2:
                    self.forget()
                return step
            assert self._basis is not None
            coarse = self._coarse_solve(torch.bmm(remainder, self._basis.mT) / self._norms)
            smoothed = torch.baddbmm(smoothed, coarse / self._norms, self._basis)
            alignment = dot(remainder, smoothed)
            direction = torch.addcmul(smoothed, alignment / previous, direction)
            previous = alignment.clamp(min=tiny)
            coupled = self._kernel.round_trip(direction * scaling, row_weights)
            curved = torch.addcmul(diagonal * direction, scaling, coupled, value=-1)
            length = alignment / dot(direction, curved).clamp(min=tiny)
            step = torch.addcmul(step, length, direction)
            remainder = torch.addcmul(remainder, length, curved, value=-1)
        self._grow()
        return step

    def _grow(self) -> None:
        self.forget()
        columns = self._columns.shape[1]
        size = columns if 8 * self._size > columns else 4 * self._size
        if size <= MOST_BUMPS:
            self._size, self._basis = size, None

    def _factorize(self, diagonal: Tensor, scaling: Tensor, row_scale: Tensor) -> None:
        """Factorize the coarse Hessian, scaled so that tiny weights don't spoil its condition."""
        if self._direct:
            weights = scaling / diagonal.sqrt()
            hessian = self._kernel.gram(row_scale, None).mul_(weights).mul_(-weights.mT)
            hessian.diagonal(dim1=1, dim2=2).add_(1)
        else:
            if self._basis is None:
                self._basis = _bumps(self._columns, self._size)
            hessian = torch.bmm(self._basis * diagonal, self._basis.mT)
            self._norms = hessian.diagonal(dim1=1, dim2=2).sqrt().unsqueeze(1)
            hessian -= self._kernel.gram(row_scale, self._basis * scaling)
            hessian /= self._norms * self._norms.mT
        # Rounding can leave a nearly singular Laplacian slightly indefinite.
        ridge = 8 * torch.finfo(hessian.dtype).eps
        for _ in range(16):
            hessian.diagonal(dim1=1, dim2=2).add_(ridge)
            self._factor, failed = torch.linalg.cholesky_ex(hessian)
            if not failed.any():
                return
            ridge *= 10

    def _coarse_solve(self, vector: Tensor) -> Tensor:
        assert self._factor is not None
        return torch.cholesky_solve(vector.mT, self._factor).mT
