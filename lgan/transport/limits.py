"""Refuses a problem that would take hours, before any work is spent on it."""

import math

import torch
from torch import Tensor

from lgan.errors import ConvergenceError, InputError
from lgan.transport.kernels import is_sparse

# Entries in one pass over a kernel in few dimensions. A core takes about an hour for 50 passes.
MOST_ENTRIES = 3e11
ACCELERATOR_FACTOR = 30
# This many more coordinates cost as much as the rest of an entry.
COORDINATES_PER_ENTRY = 32
# A truncated kernel keeps about the pairs whose squared distance is within this many eps.
KEPT_EXPONENT = 25
SAMPLE = 1024


class BelowRounding(InputError, ConvergenceError):
    """Bad input to a solve, and in training a solve that can't converge."""


def check_resolvable(squared_radius: float, eps: float) -> None:
    """The kernel's exponents are squared distances over eps, and must keep a digit in float64."""
    # An infinite radius has only overflowed float32, and float64 may yet hold it.
    if eps < (least := torch.finfo(torch.float64).eps * squared_radius) < torch.inf:
        raise BelowRounding(
            f"eps={eps:g} is lost in the rounding of these points' squared distances: raise it "
            f"well above {least:.0e}"
        )


def _share_of_near_pairs(points: Tensor, eps: float) -> float:
    sample = points[:, :: math.ceil(points.shape[1] / SAMPLE)].double()
    near = torch.cdist(sample, sample).square_() < KEPT_EXPONENT * eps
    return max(0.0, float(near.double().mean()) - 1 / sample.shape[1])


def check_affordable(x: Tensor, y: Tensor, eps: float) -> None:
    """For the kernel between two batches of clouds."""
    (batch, n, dim), m = x.shape, y.shape[1]
    allowed = MOST_ENTRIES * (1 if x.is_cpu else ACCELERATOR_FACTOR)
    entries, remedy = batch * n * m * (1 + dim / COORDINATES_PER_ENTRY), "subsample"
    if entries > allowed and is_sparse(x, y):
        entries *= max(_share_of_near_pairs(points, eps) for points in (x, y))
        remedy = "subsample, or lower eps"
    if entries > allowed:
        raise InputError(
            f"transport between {n:,} and {m:,} points in {dim} dimensions at eps={eps:g} would "
            f"take hours ({entries / allowed:.1f} times the limit): {remedy}"
        )
