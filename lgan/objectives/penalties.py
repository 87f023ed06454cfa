"""The Lipschitz constraint on a conditional critic (Martin, 2021)."""

from collections.abc import Callable

import torch
from torch import Tensor


def slopes(
    critic: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor, in_y: bool, copies: int = 1
) -> tuple[Tensor, Tensor | None]:
    """The length of the critic's gradient in x for each row, and in y if asked. Differentiable.

    For a critic on several `copies` of x it is the longest of their gradients. That norm is
    dual to the sum of their distances, under which W1 between pairs is that between single samples.
    """
    x, y = x.detach().requires_grad_(), y.detach().requires_grad_(in_y)
    gradients = torch.autograd.grad(
        critic(x, y).sum(), (x, y) if in_y else (x,), create_graph=True, materialize_grads=True
    )
    x_slope = gradients[0].reshape(len(x), copies, -1).norm(dim=2).amax(1)
    return x_slope, gradients[1].flatten(1).norm(dim=1) if in_y else None


def slope_penalty(
    x_slope: Tensor, y_slope: Tensor | None, y_weight: float, two_sided: bool
) -> Tensor:
    """The squared excess of the slope over 1, for each row.

    With `y_weight` 0 only x is constrained, and the critic estimates E_y W1 (the paper's objective
    4). With 1 it is Lipschitz in (x, y) together, and estimates the joint W1 (objective 2).
    """
    if y_slope is not None and y_weight:
        x_slope = torch.stack([x_slope, y_weight * y_slope]).norm(dim=0)
    excess = x_slope - 1
    return (excess if two_sided else excess.relu()).square()
