"""Checks a pair of weighted clouds, and brings them to the form that the solver wants."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lgan.errors import InputError

# Lighter points are raised to this share of the mean weight, so that their logarithms are finite.
LIGHTEST = 1e-9
# Past this, even a truncated kernel needs more memory than most machines have.
MOST_POINTS = 4_000_000


@dataclass(frozen=True)
class Cloud:
    """Points (batch, n, dim) and weights (batch, 1, n)."""

    points: Tensor
    weights: Tensor

    @property
    def mass(self) -> Tensor:
        return self.weights.sum(-1, keepdim=True)

    def for_solver(self, dtype: torch.dtype, balanced: bool) -> "Cloud":
        """Detached, in `dtype`, and with positive weights."""
        points, weights = self.points.detach().to(dtype), self.weights.detach().to(dtype)
        floor = LIGHTEST * weights.mean(-1, keepdim=True)
        if (weights < floor).any():
            # A weightless point may be padding, far from the cloud: it must not set the scale.
            heaviest = points.take_along_dim(weights.argmax(-1, keepdim=True), dim=1)
            points = torch.where(weights.mT == 0, heaviest, points)
            weights = torch.maximum(weights, floor)
        if balanced and dtype == torch.float64:
            # Masses that differ by a float32's rounding would leave the dual without a maximum.
            weights = weights / weights.sum(-1, keepdim=True)
        return Cloud(points, weights)

    def mean(self) -> Tensor:
        # Summing offsets from one point keeps the digits of a cloud far from the origin.
        anchor = self.points[:, :1]
        return anchor + torch.bmm(self.weights, self.points - anchor) / self.mass

    def equals(self, other: "Cloud") -> bool:
        pairs = ((self.points, other.points), (self.weights, other.weights))
        return all(p.dtype == q.dtype and p.device == q.device and p.equal(q) for p, q in pairs)


def check_positive(name: str, value: float | None) -> None:
    if value is None or not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive, finite number, but is {value}")


def _checked_cloud(name: str, points: Tensor, weights: Tensor | None, balanced: bool) -> Cloud:
    if points.numel() == 0:
        raise InputError(f"{name} is empty: its shape is {tuple(points.shape)}")
    if not math.isfinite(float(points.detach().abs().amax())):
        position = tuple((~points.isfinite()).nonzero()[0].tolist())
        raise InputError(f"{name} holds NaN or infinity, first at index {position}")
    if weights is None:
        return Cloud(points, torch.full_like(points[..., 0], 1 / points.shape[-2]))
    weights = torch.as_tensor(weights).to(points)
    if weights.shape not in (points.shape[:-1], points.shape[-2:-1]):
        raise InputError(
            f"the weights of {name} must have shape {tuple(points.shape[:-1])}, "
            f"but have {tuple(weights.shape)}"
        )
    mass = weights.sum(-1, keepdim=True)
    if not ((weights >= 0).all() and (mass > 0).all() and mass.isfinite().all()):
        raise InputError(f"the weights of {name} must be finite, non-negative and not all zero")
    return Cloud(points, (weights / mass if balanced else weights).expand(points.shape[:-1]))


def checked_clouds(
    x: Tensor, y: Tensor, a: Tensor | None, b: Tensor | None, balanced: bool
) -> tuple[Cloud, Cloud, torch.Size]:
    """Both clouds with one batch dimension, still differentiable, and the batch's shape."""
    x, y = torch.as_tensor(x), torch.as_tensor(y)
    if x.ndim == 1 and y.ndim == 1:
        x, y = x[:, None], y[:, None]
    shapes = f"x has shape {tuple(x.shape)} and y has {tuple(y.shape)}"
    if x.ndim < 2 or y.ndim < 2 or x.shape[-1] != y.shape[-1]:
        raise InputError(f"clouds must be (..., points, dim) with the same dim, but {shapes}")
    if x.ndim > 2 and y.ndim > 2 and x.shape[:-2] != y.shape[:-2]:
        raise InputError(f"clouds must have the same batch dimensions, but {shapes}")
    if x.device != y.device:
        raise InputError(f"x is on {x.device} and y is on {y.device}: move them to one device")
    if max(x.shape[-2], y.shape[-2]) > MOST_POINTS:
        raise InputError(f"clouds can have up to {MOST_POINTS:,} points, but {shapes}: subsample")
    batch = (x if x.ndim > y.ndim else y).shape[:-2]
    dtype = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32

    def flattened(name: str, points: Tensor, weights: Tensor | None) -> Cloud:
        cloud = _checked_cloud(name, points.to(dtype), weights, balanced)
        count, dim = points.shape[-2:]
        return Cloud(
            cloud.points.expand(*batch, count, dim).reshape(-1, count, dim),
            cloud.weights.expand(*batch, count).reshape(-1, 1, count),
        )

    return flattened("x", x, a), flattened("y", y, b), batch


@contextmanager
def exact_arithmetic(device: torch.device) -> Iterator[None]:
    """No autograd, no autocast, and no TF32 or bfloat16 inside float32 products."""
    library: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    backend = library.matmul
    precision = backend.fp32_precision
    backend.fp32_precision = "ieee"
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        backend.fp32_precision = precision
