"""A distance to real data, beside its noise floor: what other real data scores."""

from collections.abc import Callable

import torch
from torch import Tensor

from lgan.metrics.inputs import subsample

Distance = Callable[[Tensor, Tensor], Tensor]


def with_floors(
    distance: Distance,
    samples: Tensor,
    real: Tensor,
    second: Tensor | None,
    seed: int,
    deals: int = 0,
) -> list[Tensor]:
    """The distance to `real` from `samples`, then from `second`, then that of each further deal.

    Without `second`, `real` is split in two. The larger of `samples` and `second` is cut at random
    to the other's size, because a distance falls as a set grows.
    """
    if second is None:
        real, second = subsample(real, len(real), seed, "halves").chunk(2)
    size = min(len(samples), len(second))
    if len(samples) > size:
        samples = subsample(samples, size, seed, "samples")
    if len(second) > size:
        second = subsample(second, size, seed, "second")
    found = [distance(samples, real), distance(second, real)]
    # The floor is one noisy draw. Dealing the real rows again shows how high chance takes it.
    for deal in range(deals):
        dealt = subsample(torch.cat([second, real]), size + len(real), seed, f"reshuffle {deal}")
        found.append(distance(dealt[:size], dealt[size:]))
    return found
