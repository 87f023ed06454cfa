"""Residual networks with gated layers, which learn products of their inputs easily."""

import math

import torch
from torch import Tensor, nn


class EnsembleLinear(nn.Module):
    """Independent linear layers, applied to inputs (members, rows, features) in one product."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, inputs, outputs) * gain / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.randn(members, 1, outputs) * 0.1 * gain)

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class GatedEnsemble(nn.Module):
    """`members` independent networks. Small ones cost little more together than one alone."""

    def __init__(
        self, members: int, inputs: int, outputs: int, width: int, depth: int, last_gain: float
    ) -> None:
        super().__init__()
        self.first = EnsembleLinear(members, inputs, width)
        self.gates = nn.ModuleList(EnsembleLinear(members, width, 2 * width) for _ in range(depth))
        self.mixes = nn.ModuleList(EnsembleLinear(members, width, width, 0.1) for _ in range(depth))
        self.last = EnsembleLinear(members, width, outputs, last_gain)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.first(x)
        for gate, mix in zip(self.gates, self.mixes, strict=True):
            opening, value = gate(hidden).chunk(2, dim=-1)
            # Dividing by the size keeps growth linear, so a far condition can't blow up.
            size = (1 + (hidden * hidden).sum(-1, keepdim=True) / hidden.shape[-1]).rsqrt()
            hidden = hidden + mix(nn.functional.silu(opening) * value * size)
        return self.last(hidden)
