"""Checks, subsampling and chunking that the metrics share.

Metrics are computed on the CPU in float64, so that they don't depend on the device or on autocast.
"""

from collections.abc import Callable, Sized

import torch
from torch import Tensor

from lgan.errors import InputError
from lgan.randomness import random_stream

VALUES_PER_CHUNK = 2**21


def as_points(points: Tensor) -> Tensor:
    """(rows, ...) as a float64 matrix on the CPU."""
    points = torch.as_tensor(points).detach().cpu().double()
    return points.flatten(start_dim=1) if points.ndim > 1 else points.reshape(-1, 1)


def as_clouds(min_rows: int = 1, **clouds: Tensor) -> list[Tensor]:
    """Check point clouds, and shift them together so that the last is centred.

    Distances come from matrix products, which lose digits on clouds far from the origin.
    """
    matrices = {name: as_points(cloud) for name, cloud in clouds.items()}
    for name, matrix in matrices.items():
        if len(matrix) < min_rows:
            raise InputError(f"{name} has {len(matrix)} rows, and this metric needs {min_rows}.")
        _refuse_non_finite(name, matrix)
    if len({matrix.shape[1] for matrix in matrices.values()}) > 1:
        widths = ", ".join(f"{name} has {matrix.shape[1]}" for name, matrix in matrices.items())
        raise InputError(f"The clouds must have the same number of columns, but {widths}.")
    centre = list(matrices.values())[-1].mean(dim=0)
    return [matrix - centre for matrix in matrices.values()]


def as_draws(samples: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Check conditional samples, and shape them (rows, draws, dims) beside truth (rows, dims)."""
    samples, truth = torch.as_tensor(samples).detach(), torch.as_tensor(truth).detach()
    if samples.ndim < 2 or samples.shape[:1] + samples.shape[2:] != truth.shape:
        raise InputError(
            "samples must be (rows, draws, ...) and truth (rows, ...), but they are "
            f"{tuple(samples.shape)} and {tuple(truth.shape)}."
        )
    if not truth.numel() or samples.shape[1] < 2:
        raise InputError(f"samples needs a row and 2 draws, but is {tuple(samples.shape)}.")
    return samples.reshape(*samples.shape[:2], -1), truth.reshape(len(truth), -1)


def map_rows(
    function: Callable[..., Tensor], samples: Tensor, truth: Tensor, *extras: Tensor
) -> Tensor:
    """Apply `function(errors, *extras)` to chunks of rows, where errors is samples minus truth."""
    samples, truth = as_draws(samples, truth)
    rows = max(1, VALUES_PER_CHUNK // samples[0].numel())
    results = []
    for chunks in zip(*(values.split(rows) for values in (samples, truth, *extras)), strict=True):
        draws, actual, *others = (chunk.cpu().double() for chunk in chunks)
        _refuse_non_finite("samples", draws)
        _refuse_non_finite("truth", actual)
        results.append(function(draws - actual[:, None], *others))
    return torch.cat(results)


def subsample(values: Tensor, limit: int, seed: int, stream: str) -> Tensor:
    """Up to `limit` rows, in random order."""
    return values[some_rows(values, limit, seed, stream)]


def some_rows(rows: Sized, limit: int, seed: int, stream: str) -> Tensor:
    """The positions of up to `limit` rows, in random order. No row is read."""
    return torch.randperm(len(rows), generator=random_stream(seed, 0, stream))[:limit]


def _refuse_non_finite(name: str, values: Tensor) -> None:
    if not values.isfinite().all():
        raise InputError(f"{name} holds NaN or infinity, so it can't be scored.")
