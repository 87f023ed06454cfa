"""The user's own operator: any callable. What can be done with it is found by trying."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lgan.encoding import as_real
from lgan.operators.imaging import Operator
from lgan.randomness import random_stream

# Stopping early regularises an ill-conditioned inverse, and the generator does the rest.
ROUGH_STEPS = 8
MOST_EXACT_STEPS = 64
TOLERANCE = 1e-4
SIGNATURE_SIZE = 4


def home_of(operator: object) -> torch.device:
    """The device of an operator's own tensors. A plain function is called on the CPU."""
    is_module = isinstance(operator, nn.Module)
    tensors = chain(operator.parameters(), operator.buffers()) if is_module else ()  # type: ignore[attr-defined]
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def call_on(device: torch.device, function: Callable[[Tensor], Any], x: Tensor) -> Tensor:
    """Real measurements beside x, of a copy that the function is free to overwrite."""
    # TF32 convolutions are not linear to within the tolerance.
    with (
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        if device.type == "cuda"
        else nullcontext()
    ):
        y = function(x.to(device, torch.float32, copy=True))
    # torch takes no array with negative strides, such as a flipped one.
    y = torch.as_tensor(np.ascontiguousarray(y) if isinstance(y, np.ndarray) else y)
    return as_real(y[:, None] if y.ndim == 1 else y).to(x)


def signature(operator: Operator, shape: Sequence[int]) -> list[float] | None:
    """A few numbers that tell this operator from another, or None if it is random."""

    def irregular(*size: int) -> Tensor:  # Unlike seeded draws, the same under every torch.
        return torch.arange(math.prod(size), dtype=torch.float64).square().cos().view(size)

    image = irregular(1, *shape).float()
    y, again = (operator(image.clone()).detach().flatten().double() for _ in range(2))
    return (irregular(SIGNATURE_SIZE, len(y)) @ y).tolist() if are_close(again, y) else None


def are_close(found: Tensor, expected: Tensor, tolerance: float = TOLERANCE) -> bool:
    return bool((found - expected).norm() <= tolerance * expected.norm())


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).flatten(1).sum(1)


def _times(factors: Tensor, rows: Tensor) -> Tensor:
    return factors.view(-1, *[1] * (rows.ndim - 1)) * rows


class LinearCallable(Operator):
    """A differentiable, linear callable, whose adjoint autograd gives."""

    def __init__(self, operator: Callable[[Tensor], Any]) -> None:
        super().__init__()
        # Calling a deepinv operator adds its noise. Its method A leaves that out.
        method = getattr(operator, "A", None)
        self._owner, self._function = operator, method if inspect.isroutine(method) else operator
        self._steps, self.exact = ROUGH_STEPS, False

    @classmethod
    def probe(
        cls, operator: Callable[[Tensor], Any], shape: Sequence[int], reach: float
    ) -> "LinearCallable | None":
        """The operator, if torch can differentiate it and it is linear on pixels up to `reach`."""
        linear = cls(operator)
        first, second = torch.randn(2, 2, *shape, generator=random_stream(0, 0, "probe"))
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            try:
                y = linear(first.clone().requires_grad_()).detach()
                # A sensor that saturates is linear on small values alone.
                for factor in 3, 3 * max(1.0, reach):
                    if not are_close(linear(factor * first - second) + linear(second), factor * y):
                        return None
                steps = 1
                while steps <= MOST_EXACT_STEPS and not linear.exact:
                    if are_close(linear(linear._least_squares(y, shape, steps)), y):
                        linear._steps, linear.exact = steps, True
                    steps *= 2
            except (RuntimeError, TypeError, ValueError):
                return None  # It leaves torch, or takes only real images: a black box.
        return linear

    def __call__(self, x: Tensor) -> Tensor:
        return call_on(home_of(self._owner), self._function, x)

    def back_project(self, y: Tensor, shape: Sequence[int]) -> Tensor:
        return self._least_squares(y.detach(), shape, self._steps)

    def _least_squares(self, y: Tensor, shape: Sequence[int], steps: int) -> Tensor:
        """Conjugate gradients on the normal equations, from zero, for each row by itself."""
        with torch.inference_mode(False), torch.enable_grad():
            x = torch.zeros(len(y), *shape, dtype=y.dtype, device=y.device)
            origin = x.clone().requires_grad_()
            measured, missed, direction = self(origin), y.clone(), x
            previous = first = None
            for _ in range(steps):
                (slope,) = torch.autograd.grad(measured, origin, missed, retain_graph=True)
                size = _dot(slope, slope)
                first = size if first is None else first
                # Past this, a row has converged, and further steps would amplify rounding.
                size = size * (size > 1e-12 * first)
                share = 0 * size if previous is None else (size / previous).nan_to_num(0, 0)
                direction, previous = slope + _times(share, direction), size
                change = self(direction).detach()
                length = (size / _dot(change, change)).nan_to_num(0, 0)
                x, missed = x + _times(length, direction), missed - _times(length, change)
        return x
