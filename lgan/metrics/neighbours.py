"""Metrics from nearest neighbours: precision, recall, and measures of memorising."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from lgan.errors import InputError
from lgan.metrics.inputs import VALUES_PER_CHUNK, as_clouds

# Squared distances closer than this share of the squared norms differ by rounding alone.
TIE_TOLERANCE = 1e-13
HONEST_NEAR_COPIES = 0.05


class PrecisionAndRecall(NamedTuple):
    precision: Tensor
    recall: Tensor


def precision_recall(samples: Tensor, real: Tensor, k: int = 3) -> PrecisionAndRecall:
    """The share of samples that lie on the real data, and of real rows that the samples reach.

    A cloud's support is the union of balls that reach each point's `k`th nearest neighbour
    (Kynkäänniemi et al. 2019).
    """
    if k < 1:
        raise InputError(f"k must be at least 1, but got {k}.")
    samples, real = as_clouds(k + 1, samples=samples, real=real)
    return PrecisionAndRecall(_share_inside(samples, real, k), _share_inside(real, samples, k))


def copy_rate(samples: Tensor, train: Tensor, held_out: Tensor) -> Tensor:
    """The share of samples nearer to a training row than to any held-out row. 0.5 is ideal.

    Ties count half. The larger set is cut to the size of the smaller, and the result is the exact
    mean over all ways to cut it. With ten times more training rows than held-out ones, pure copies
    therefore score only about 0.55: `closeness_to_train` keeps its range whatever the sizes.

    It assumes independent held-out rows. The evenly spread test rows of the synthetic DataModules
    are nearest more often, and pull it below 0.5.
    """
    samples, train, held_out = as_clouds(samples=samples, train=train, held_out=held_out)
    train_is_larger = len(train) > len(held_out)
    smaller, larger = (held_out, train) if train_is_larger else (train, held_out)
    nearest = nearest_squared(samples, smaller)
    slack = _slack(samples, nearest)
    smaller_wins = []
    for rows, distances in _squared_distances(samples, larger):
        gaps = distances.sub_(nearest[rows, None])
        nearer = (gaps < -slack[rows, None]).sum(dim=1)
        nearer_or_tied = (gaps <= slack[rows, None]).sum(dim=1)
        rivals = torch.stack([nearer, nearer_or_tied]).double()
        smaller_wins.append(_chance_of_none(rivals, len(larger), len(smaller)).mean(dim=0))
    share = torch.cat(smaller_wins).mean()
    return 1 - share if train_is_larger else share


def closeness_to_train(samples: Tensor, train: Tensor, held_out: Tensor) -> Tensor:
    """The chance that a sample lies nearer to the training set than a held-out row does.

    0.5 is ideal, and copies score 1 (after Meehan et al. 2020). Ties count half.
    """
    samples, train, held_out = as_clouds(samples=samples, train=train, held_out=held_out)
    nearest = nearest_squared(samples, train)
    slack = _slack(samples, nearest)
    honest = nearest_squared(held_out, train).sort().values
    beaten = torch.searchsorted(honest, nearest - slack)
    beaten_or_tied = torch.searchsorted(honest, nearest + slack, right=True)
    return 1 - (beaten + beaten_or_tied).double().mean() / (2 * len(honest))


def near_copies(samples: Tensor, train: Tensor, held_out: Tensor) -> Tensor:
    """The share of samples that hug one training row more than 95% of held-out rows do.

    0.05 is ideal, and copies score 1. Each distance to the nearest training row is taken relative
    to that to the nearest held-out row. A blurred image is nearer to all images than a real one
    is, so it raises `closeness_to_train`, but not this.
    """
    samples, train, held_out = as_clouds(2, samples=samples, train=train, held_out=held_out)

    def ratios(rows: Tensor, to_held_out: Tensor) -> Tensor:
        # Rounding error then counts as no distance, and a row that is in both sets gets 1.
        slack = 1e3 * _slack(rows, to_held_out) + torch.finfo(rows.dtype).tiny
        return nearest_squared(rows, train).maximum(slack) / to_held_out.maximum(slack)

    honest = ratios(held_out, radii(held_out, 1)).sort().values
    limit = honest[max(1, round(HONEST_NEAR_COPIES * (len(honest) + 1))) - 1]
    return (ratios(samples, nearest_squared(samples, held_out)) < limit).double().mean()


def nearest_rows(queries: Tensor, points: Tensor) -> Tensor:
    """For each query, the position of its nearest point."""
    blocks = _squared_distances(*as_clouds(queries=queries, points=points))
    return torch.cat([block.argmin(dim=1) for _, block in blocks])


def nearest_squared(queries: Tensor, points: Tensor) -> Tensor:
    """For each query, the squared distance to its nearest point. Both come from `as_clouds`."""
    return torch.cat([block.amin(dim=1) for _, block in _squared_distances(queries, points)])


def _squared_distances(queries: Tensor, points: Tensor) -> Iterator[tuple[slice, Tensor]]:
    norms = points.square().sum(dim=1)
    step = max(1, VALUES_PER_CHUNK // len(points))
    # Each block overwrites the last. New ones would fragment the heap, to the size of all together.
    buffer = points.new_empty(min(step, len(queries)), len(points))
    for start in range(0, len(queries), step):
        rows = slice(start, start + step)
        products = buffer[: len(queries) - start]
        torch.addmm(norms, queries[rows], points.T, alpha=-2, out=products)
        yield rows, products.add_(queries[rows].square().sum(dim=1, keepdim=True))


def _slack(points: Tensor, squared_distances: Tensor) -> Tensor:
    return TIE_TOLERANCE * (points.square().sum(dim=1) + squared_distances.abs())


def query_limit(rows: int, columns: int) -> int:
    """A copy shows only if its original is searched, so cut the queries, not the training rows."""
    return max(250, 10**10 // (rows * (columns + 100)))


def radii(points: Tensor, k: int, count: int | None = None) -> Tensor:
    """The squared distance from each of the first `count` points to its `k`th nearest other."""
    blocks = _squared_distances(points[:count], points)
    return torch.cat([block.topk(k + 1, largest=False).values[:, -1] for _, block in blocks])


def _share_inside(queries: Tensor, points: Tensor, k: int) -> Tensor:
    reach = radii(points, k)
    reach += _slack(points, reach)
    inside = [(block <= reach).any(dim=1) for _, block in _squared_distances(queries, points)]
    return torch.cat(inside).double().mean()


def _chance_of_none(marked: Tensor, total: int, chosen: int) -> Tensor:
    """The hypergeometric chance that `chosen` of `total` rows include none of the `marked`."""

    def log_ordered_choices(pool: Tensor) -> Tensor:
        # lgamma is infinite at 0 and below, which gives too small a pool its chance of 0.
        return torch.lgamma(pool + 1) - torch.lgamma(pool + 1 - chosen)

    everything = torch.full_like(marked, total)
    return (log_ordered_choices(everything - marked) - log_ordered_choices(everything)).exp()
