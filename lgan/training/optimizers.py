"""One optimiser for parts that train by different methods.

Convolutional generators reach a given score in fewer steps on Muon. torch's own takes no
convolutions, and works in bfloat16, which many CPUs only emulate.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# A polynomial whose iteration takes singular values in (0, 1] to about 1 (Jordan et al., 2024).
POLYNOMIAL, ITERATIONS = (3.4445, -4.775, 2.0315), 5
MOMENTUM = 0.9
# The size of AdamW's typical update, so that one rate serves both.
UPDATE_SIZE = 0.2
SHORTEST_SIDE = 16


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values set to about 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-20)
    # Iterating on the small Gram matrix touches the wide one only twice.
    gram = factor = matrix @ matrix.T
    for done in range(ITERATIONS):
        step = torch.addmm(gram, gram, gram, beta=POLYNOMIAL[1], alpha=POLYNOMIAL[2])
        step.diagonal().add_(POLYNOMIAL[0])
        factor = step @ factor if done else step
        gram = step @ gram @ step if done + 1 < ITERATIONS else gram
    return factor @ matrix


class MixedOptimizer(torch.optim.AdamW):
    """AdamW, but for the groups whose "method" is "sgd", and the matrices of those with "muon"."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        done = {}
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and self._moved(weight, weight.grad, group):
                    done[weight], weight.grad = weight.grad, None  # So that AdamW passes it over.
        super().step()
        for weight, gradient in done.items():
            weight.grad = gradient
        return loss

    def _moved(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> bool:
        if group["method"] == "sgd":
            weight.sub_(gradient, alpha=group["lr"])
            return True
        rows = len(weight) if weight.ndim else 1
        sides = rows, weight.numel() // rows
        if group["method"] != "muon" or min(sides) < SHORTEST_SIDE:
            return False
        if not (state := self.state[weight]):
            # Loading a checkpoint expects AdamW's step in every state.
            state.update(momentum=torch.zeros_like(weight), step=weight.new_zeros(()))
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
        update = orthogonalised(ahead.reshape(sides)).reshape(weight.shape)
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(update, alpha=group["lr"] * UPDATE_SIZE * math.sqrt(max(sides)))
        return True


def default_optimizer(
    groups: list[dict[str, Any]], betas: tuple[float, float], fused: bool
) -> torch.optim.Optimizer:
    """The optimiser of these groups. Their "factor" marks a rate that follows lgan's schedule."""
    groups = [{"method": "adamw", "weight_decay": 0.0, "factor": 1.0} | group for group in groups]
    is_plain = all(group["method"] == "adamw" for group in groups)
    return (torch.optim.AdamW if is_plain else MixedOptimizer)(groups, betas=betas, fused=fused)
