"""Faster ways to the same outputs, which the sampler switches on. They allow no gradient."""

import threading

import torch
from torch import Tensor, nn

# Below this many multiply-adds, or features, oneDNN's set-up costs more than it saves.
SMALLEST_PRODUCT, FEWEST_FEATURES = 2**21, 32


class _Shortcuts(threading.local):
    on = False

    def __enter__(self) -> None:
        self.on = True

    def __exit__(self, *_: object) -> None:
        self.on = False


shortcuts = _Shortcuts()


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """With shortcuts, a large product on a CPU goes to oneDNN.

    torch's own choice is MKL, which is half as fast on AMD processors.
    """
    if (
        shortcuts.on
        and not torch.is_grad_enabled()
        and min(weight.shape) >= FEWEST_FEATURES
        and x.numel() * len(weight) >= SMALLEST_PRODUCT
        and x.is_cpu
        and x.dtype == torch.float32
        and torch.backends.mkl.is_available()
        and torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
    ):
        return torch.ops.mkldnn._linear_pointwise(x, weight.contiguous(), bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
