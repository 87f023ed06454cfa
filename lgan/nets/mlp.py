"""Fully connected generators."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lgan.errors import InputError
from lgan.nets.rows import full_precision

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "silu": nn.SiLU,
    "gelu": nn.GELU,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "identity": nn.Identity,
}


def activations_per_layer(widths: Sequence[int], activations: str | Sequence[str]) -> list[str]:
    """One checked name for each hidden layer."""
    names = [activations] * len(widths) if isinstance(activations, str) else list(activations)
    if len(names) != len(widths):
        raise InputError(
            f"There are {len(widths)} widths but {len(names)} activations. "
            "Give one activation for each layer, or one name for all."
        )
    if unknown := [name for name in names if name not in ACTIVATIONS]:
        raise InputError(f"Unknown activation {unknown[0]!r}. Use one of {', '.join(ACTIVATIONS)}.")
    if any(width < 1 for width in widths):
        raise InputError(f"widths must be positive, but got {list(widths)}.")
    return names


def mlp(
    inputs: int, outputs: int, widths: Sequence[int], activations: str | Sequence[str] = "silu"
) -> nn.Sequential:
    """Hidden layers of these widths and activations, then a linear layer."""
    layers: list[nn.Module] = []
    for width, name in zip(widths, activations_per_layer(widths, activations), strict=True):
        layers += [nn.Linear(inputs, width), ACTIVATIONS[name]()]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))


class MLPGenerator(nn.Module):
    """x = T(z), an MLP.

    With `residual`, T(z) is a linear map plus a small multiple of the MLP. `start_at` sets the
    map to the inverse of an embedding, so the MLP only has to learn what that leaves out.
    """

    centre: Tensor
    axes: Tensor
    gain: Tensor

    def __init__(
        self,
        latent_dim: int,
        x_shape: Sequence[int],
        widths: Sequence[int] = (128, 128, 128),
        activations: str | Sequence[str] = "silu",
        residual: bool = False,
    ) -> None:
        super().__init__()
        self.config = {
            "latent_dim": latent_dim,
            "x_shape": list(x_shape),
            "widths": list(widths),
            "activations": activations_per_layer(widths, activations),
            "residual": residual,
        }
        self.x_shape, self.residual = tuple(x_shape), residual
        size = math.prod(x_shape)
        self.layers = mlp(latent_dim, size, widths, activations)
        if residual:
            self.register_buffer("centre", torch.zeros(size))
            self.register_buffer("axes", torch.eye(latent_dim, size))
            self.register_buffer("gain", torch.ones(()))

    @torch.no_grad()
    def start_at(self, centre: Tensor, axes: Tensor, gain: float) -> None:
        """Start as the map z -> centre + z axes. `gain` is the size of the corrections to come."""
        self.centre.copy_(centre)
        self.axes.zero_()[: len(axes)] = axes
        self.gain.fill_(gain)
        *hidden, last = (layer for layer in self.layers if isinstance(layer, nn.Linear))
        # torch's default shrinks the signal at each layer, which leaves no fine detail to use.
        for layer in hidden:
            layer.weight.mul_(3 if layer is hidden[0] else 2)
            layer.bias.mul_(3 if layer is hidden[0] else 1)
        last.weight.zero_()
        last.bias.zero_()

    @torch.no_grad()
    def rescale(self, centre: Tensor, scale: float) -> None:
        """Be the MLP alone, for rows of this centre and scale."""
        self.centre.copy_(centre)
        self.axes.zero_()
        self.gain.fill_(scale)

    def forward(self, z: Tensor) -> Tensor:
        x = self.layers(z)
        if self.residual:
            with full_precision(z):
                x = torch.addmm(self.centre, z, self.axes).addcmul(x.to(z.dtype), self.gain)
        return x.reshape(-1, *self.x_shape)
