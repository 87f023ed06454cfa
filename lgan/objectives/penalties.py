"""The Lipschitz constraint on a conditional critic (Martin, 2021)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Critic = Callable[[Tensor, Tensor], Tensor]


class CompiledCritic:
    """A critic whose values are one compiled graph, and whose gradients are another.

    torch.compile can't differentiate a backward pass, but it can differentiate torch.func.grad.
    """

    def __init__(self, critic: Critic, compiler: Callable[[Any], Any]) -> None:
        def gradients(x: Tensor, y: Tensor, in_y: bool) -> tuple[Tensor, ...]:
            return torch.func.grad(lambda x, y: critic(x, y).sum(), (0, 1) if in_y else (0,))(x, y)

        self._values, self.gradients = compiler(critic), compiler(gradients)

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return self._values(x, y)


def _gradients(critic: Critic, x: Tensor, y: Tensor, in_y: bool) -> tuple[Tensor, ...]:
    if isinstance(critic, CompiledCritic):
        return critic.gradients(x, y, in_y)
    x, y = x.requires_grad_(), y.requires_grad_(in_y)
    return torch.autograd.grad(
        critic(x, y).sum(), (x, y) if in_y else (x,), create_graph=True, materialize_grads=True
    )


def slopes(
    critic: Critic, x: Tensor, y: Tensor, in_y: bool, copies: int = 1
) -> tuple[Tensor, Tensor | None]:
    """The length of the critic's gradient in x for each row, and in y if asked. Differentiable.

    For a critic on several `copies` of x it is the longest of their gradients. That norm is
    dual to the sum of their distances, under which W1 between pairs is that between single samples.
    """
    gradients = _gradients(critic, x.detach(), y.detach(), in_y)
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
