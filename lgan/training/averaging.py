"""The exponential moving average (EMA) of the weights, and the best of those averages so far."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

LONGEST_AVERAGE = 200
# Once the average is long, neighbouring steps add little to each other.
STRIDE, STRIDES_FROM = 5, 400


class Weights:
    """Three sets of weights for one network: those in training, their EMA, and the chosen ones.

    Lightning's WeightAveraging copies the whole module, and can't start afresh at each phase.
    """

    def __init__(self, network: nn.Module) -> None:
        # Batch norm's statistics belong to the weights that they were gathered with.
        statistics = [b for name, b in network.named_buffers() if "running_" in name]
        self._tensors: list[Tensor] = [*network.parameters(), *statistics]
        self.average = [tensor.detach().clone() for tensor in self._tensors]
        self.chosen = [tensor.detach().clone() for tensor in self._tensors]

    def update(self, done: int | None) -> None:
        """Take in the weights after `done` steps. Early on the average is short. None copies."""
        share = 1.0 if done is None else max(1 / LONGEST_AVERAGE, 10 / (done + 9))
        if done is not None and done > STRIDES_FROM:
            share = 0.0 if done % STRIDE else 1 - (1 - share) ** STRIDE
        if self._tensors and share:
            get_ema_multi_avg_fn(1 - share)(self.average, self._tensors, None)

    def choose_average(self) -> None:
        copy_into(self.chosen, self.average)

    def load(self, weights: list[Tensor]) -> None:
        copy_into(self._tensors, weights)

    @contextmanager
    def using(self, weights: list[Tensor]) -> Iterator[None]:
        """Put these weights in the network for a while."""
        training = [tensor.detach().clone() for tensor in self._tensors]
        self.load(weights)
        try:
            yield
        finally:
            self.load(training)


@torch.no_grad()
def copy_into(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
