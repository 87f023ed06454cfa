"""The default conditional generator and critic: y modulates every layer on x's path (FiLM)."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from lgan.nets.gated import GatedEnsemble
from lgan.nets.rows import full_precision
from lgan.nets.trend import LinearTrend


class ModulatedMLP(nn.Module):
    """Maps draws (rows, count, inputs). The work on y (rows, y_dim) is done once a row."""

    def __init__(
        self,
        inputs: int,
        y_dim: int,
        outputs: int,
        width: int,
        depth: int,
        activation: Callable[[Tensor], Tensor],
        first_gain: float,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.context = GatedEnsemble(1, y_dim, 2 * depth * width, width, 1, last_gain=0.5)
        layers = [nn.Linear(width if i else inputs, width) for i in range(depth)]
        with torch.no_grad():
            for layer in layers:
                layer.weight.mul_(first_gain if layer is layers[0] else 2)
        self.layers = nn.ModuleList(layers)
        self.last = nn.Linear(width, outputs)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        controls = self.context(y[None])[0, :, None].chunk(2 * len(self.layers), dim=-1)
        for i, layer in enumerate(self.layers):
            update = self.activation(
                torch.addcmul(controls[2 * i], layer(x), 1 + controls[2 * i + 1])
            )
            x = x + update if i else update
        return self.last(x)


class ConditionalGenerator(nn.Module):
    """x = trend(y) + scale * (z + net(z, y)). The skip from z needs z to be as large as x."""

    broadcasts = True

    def __init__(
        self, latent_dim: int, x_shape: Sequence[int], y_dim: int, width: int = 64, depth: int = 3
    ) -> None:
        super().__init__()
        self.config = {
            "latent_dim": latent_dim,
            "x_shape": list(x_shape),
            "y_dim": y_dim,
            "width": width,
            "depth": depth,
        }
        self.x_shape, size = tuple(x_shape), math.prod(x_shape)
        self.skip = latent_dim == size
        self.trend = LinearTrend(size, y_dim)
        self.net = ModulatedMLP(latent_dim, y_dim, size, width, depth, nn.functional.silu, 1.0)
        if self.skip:
            nn.init.zeros_(self.net.last.weight)
            nn.init.zeros_(self.net.last.bias)

    def forward(self, z: Tensor, y: Tensor) -> Tensor:
        y = y.flatten(1)
        residual = self.net.last.bias if self._is_untrained() else self.net(z, y)
        with full_precision(z):
            residual = z + residual if self.skip else residual.to(z.dtype)
            x = self.trend.restore(residual, y[:, None].to(z.dtype))
        return x.unflatten(2, self.x_shape)

    def _is_untrained(self) -> bool:
        """Held-out rows often keep the zero start, and the net is half of the time of sampling."""
        is_sampling = not (torch.is_grad_enabled() or torch.compiler.is_compiling())
        return is_sampling and self.skip and not self.net.last.weight.any()


class DetrendedCritic(nn.Module):
    """A critic D(x, y) = s * net((x - trend(y)) / s, y), for one scale s.

    Its slope in x is the net's, and the net sees inputs of unit size however small the noise in x
    is. x is (rows, count, copies, ...): `copies` is 2 for a critic on pairs of samples.
    """

    broadcasts = True
    net: nn.Module

    def __init__(self, x_dim: int, y_dim: int) -> None:
        super().__init__()
        self.x_dim = x_dim
        self.trend = LinearTrend(x_dim, y_dim)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        y, scale = y.flatten(1), self.trend.scale.square().mean().sqrt()
        with full_precision(x):
            mean = self.trend.mean(y.to(x.dtype))[:, None, None]
        centred = x.reshape(*x.shape[:2], -1, self.x_dim) - mean
        return scale * self.net(centred.flatten(2) / scale, y)


class ConditionalCritic(DetrendedCritic):
    """A free critic, which a gradient penalty keeps Lipschitz."""

    def __init__(
        self, x_dim: int, y_dim: int, copies: int = 1, width: int = 64, depth: int = 3
    ) -> None:
        super().__init__(x_dim, y_dim)
        self.net = ModulatedMLP(copies * x_dim, y_dim, 1, width, depth, nn.functional.silu, 4.0)
