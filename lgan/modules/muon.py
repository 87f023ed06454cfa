"""The optimiser of the convolutional generators, which reach a given score in fewer steps on it.

torch's own Muon takes no convolutions, and works in bfloat16, which many CPUs only emulate.
"""

import math

import torch
from torch import Tensor

from lgan.modules.descent import LeanAdamW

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


class Muon(LeanAdamW):
    """Orthogonalised momentum for weight matrices, and AdamW for all else."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for weight in group["params"]:
            rows = len(weight) if weight.ndim else 1
            sides = rows, weight.numel() // rows
            if weight.grad is None or min(sides) < SHORTEST_SIDE:
                continue
            if not (state := self.state[weight]):
                # Loading a checkpoint expects AdamW's step in every state.
                state.update(momentum=torch.zeros_like(weight), step=weight.new_zeros(()))
            mean = state["momentum"]
            ahead = weight.grad.lerp(mean.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
            update = orthogonalised(ahead.reshape(sides)).reshape(weight.shape)
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update, alpha=group["lr"] * UPDATE_SIZE * math.sqrt(max(sides)))
            weight.grad = None
        if any(weight.grad is not None for weight in group["params"]):
            super().step()
