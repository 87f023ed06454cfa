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


class Linear(nn.Linear):
    """With shortcuts, a large product on a CPU goes to oneDNN.

    torch's own choice is MKL, which is half as fast on AMD processors.
    """

    def forward(self, x: Tensor) -> Tensor:
        if (
            shortcuts.on
            and min(self.in_features, self.out_features) >= FEWEST_FEATURES
            and x.numel() * self.out_features >= SMALLEST_PRODUCT
            and x.is_cpu
            and x.dtype == torch.float32
            and torch.backends.mkl.is_available()
            and torch.backends.mkldnn.is_available()
            and torch.backends.mkldnn.enabled
        ):
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return nn.functional.linear(x, self.weight, self.bias)
