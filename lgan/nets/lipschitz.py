"""A critic that is 1-Lipschitz in x by construction, and free in y."""

import torch
from torch import Tensor, nn

from lgan.nets.conditional import DetrendedCritic
from lgan.nets.gated import GatedEnsemble
from lgan.nets.rows import full_precision


class _RotateAndSort(nn.Module):
    """Rotations and pairwise sorts, which keep the slope's length (Anil et al., 2019).

    y sets every bias and the direction of the read-out, and none of those can steepen x.
    """

    def __init__(self, inputs: int, y_dim: int, width: int, depth: int) -> None:
        super().__init__()
        self.width = 2 * -(-max(width, inputs) // 2)
        self.generators = nn.Parameter(torch.randn(depth, self.width, self.width) / self.width**0.5)
        self.context = GatedEnsemble(1, y_dim, (depth + 1) * self.width + 1, width, 2, 0.2)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        with full_precision(x):
            skew = self.generators - self.generators.mT
            identity = torch.eye(self.width).to(skew)
            rotations = torch.linalg.solve(identity + skew, identity - skew)  # Cayley's transform
            controls = self.context(y[None].to(x.dtype))[0, :, None]
            *biases, direction, offset = controls.split(self.width, dim=-1)
            x = nn.functional.pad(x, (0, self.width - x.shape[-1]))
            for rotation, bias in zip(rotations, biases, strict=True):
                first, second = (x @ rotation + bias).chunk(2, dim=-1)
                swap = torch.relu(second - first)
                x = torch.cat([first + swap, second - swap], dim=-1)
            direction = direction / direction.norm(dim=-1, keepdim=True).clamp(min=1)
            return (x * direction).sum(-1, keepdim=True) + offset


class LipschitzCritic(DetrendedCritic):
    """Needs no penalty: its slope in x is at most 1 for every y and all weights."""

    def __init__(
        self, x_dim: int, y_dim: int, copies: int = 1, width: int = 64, depth: int = 3
    ) -> None:
        super().__init__(x_dim, y_dim)
        self.net = _RotateAndSort(copies * x_dim, y_dim, width, depth)
