"""The part of x that a linear regression on y explains."""

import torch
from torch import Tensor, nn

FITTING_ROWS = 50_000
# A wider y, such as an image, gets no regression: it would be large, and mostly noise.
WIDEST_Y = 1024
# The bulk of an encoded column ends near 2.5. One row beyond this could tilt the whole fit.
WILD = 6.0
RIDGES = (1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)


class LinearTrend(nn.Module):
    """x = bias + y weight + scale * residual. Until it is fitted, the residual is x itself."""

    weight: Tensor
    bias: Tensor
    scale: Tensor

    def __init__(self, x_dim: int, y_dim: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(y_dim if y_dim <= WIDEST_Y else 0, x_dim))
        self.register_buffer("bias", torch.zeros(x_dim))
        self.register_buffer("scale", torch.ones(x_dim))

    def fit(self, x: Tensor, y: Tensor) -> None:
        """Ridge regression, with the ridge and the scale from leave-one-out residuals."""
        stride = max(1, len(x) // FITTING_ROWS)
        x, y = x[::stride].flatten(1).double(), y[::stride].flatten(1).double()
        y = y[:, : len(self.weight)]
        tame = torch.cat([x, y], 1).abs().amax(1) <= WILD
        if tame.double().mean() >= 0.9:
            x, y = x[tame], y[tame]
        rows, x_mean, y_mean = len(x), x.mean(0), y.mean(0)
        left, values, right = torch.linalg.svd(y - y_mean, full_matrices=False)
        projected = left.T @ (x - x_mean)

        def left_out_errors(ridge: float) -> Tensor:
            kept = values**2 / (values**2 + ridge * rows)
            leverage = (left.square() @ kept + 1 / rows).clamp(max=1 - 1e-6)
            residuals = x - x_mean - left @ (kept[:, None] * projected)
            return (residuals / (1 - leverage[:, None])).square().mean(0)

        ridge = min(RIDGES, key=lambda ridge: float(left_out_errors(ridge).sum()))
        weight = right.T @ ((values / (values**2 + ridge * rows))[:, None] * projected)
        self.weight.copy_(weight)
        self.bias.copy_(x_mean - y_mean @ weight)
        self.scale.copy_(left_out_errors(ridge).sqrt().clamp(min=1e-4))

    def mean(self, y: Tensor) -> Tensor:
        return y[..., : len(self.weight)] @ self.weight + self.bias

    def remove(self, x: Tensor, y: Tensor) -> Tensor:
        return (x - self.mean(y)) / self.scale

    def restore(self, residual: Tensor, y: Tensor) -> Tensor:
        return torch.addcmul(self.mean(y), residual, self.scale)
