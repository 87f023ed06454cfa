"""Calls a network: on several draws for each condition, in full precision, or in eval mode."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn


def apply_to_draws(network: nn.Module, draws: Tensor, features: Tensor | None) -> Tensor:
    """Apply `network` to draws (rows, count, ...), each with its row's features (rows, ...).

    An ordinary network gets one flat batch. One with `broadcasts = True` gets both as they are,
    and can work on each row's features once.
    """
    if features is not None and getattr(network, "broadcasts", False):
        return network(draws, features)
    repeated = () if features is None else (features.repeat_interleave(draws.shape[1], dim=0),)
    return network(draws.flatten(0, 1), *repeated).unflatten(0, draws.shape[:2])


def full_precision(like: Tensor) -> AbstractContextManager[object]:
    """Turn autocast off: bfloat16 has three digits, too few for a position or a slope."""
    kind = like.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()


@contextmanager
def in_eval_mode(network: nn.Module) -> Iterator[None]:
    """Each part gets its own mode back, as the user may have frozen some in eval mode."""
    training = [part for part in network.modules() if part.training]
    try:
        network.eval()
        yield
    finally:
        for part in training:
            part.training = True
