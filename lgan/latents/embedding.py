"""PCA of the data, which tells the latent's dimension and where particles start."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

LARGEST_DIM = 256
# Directions with less than this share of the largest variance hold only rounding error.
NEGLIGIBLE_VARIANCE = 1e-7
ROWS = 20_000
# Larger images are averaged down to about this many values, which hold their leading components.
EMBEDDED_VALUES = 1024


class Embedding(NamedTuple):
    """Principal axes (dim, features) through `centre`. It keeps distances along the axes."""

    centre: Tensor
    axes: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return (x.flatten(1) - self.centre) @ self.axes.T


def principal_embedding(x: Tensor, dim: int | None = None) -> Embedding:
    """The first `dim` principal axes. By default, all along which the data varies."""
    rows = x.flatten(1)[:: max(1, len(x) // ROWS)].double()
    centre = rows.mean(0)
    _, spreads, axes = torch.linalg.svd(rows - centre, full_matrices=False)
    if dim is None:
        varying = int((spreads.square() > NEGLIGIBLE_VARIANCE * spreads[0] ** 2).sum())
        dim = min(max(varying, 1), LARGEST_DIM)
    axes = functional.pad(axes[:dim], (0, 0, 0, max(0, dim - len(axes))))
    # The sign of a singular vector is arbitrary. Fixing it makes runs agree across machines.
    signs = axes.take_along_dim(axes.abs().argmax(1, keepdim=True), 1).sign()
    return Embedding(centre.to(x.dtype), (axes * signs).to(x.dtype))


def averaged_down(images: Tensor) -> Tensor:
    factor = math.ceil(math.sqrt(math.prod(images.shape[1:]) / EMBEDDED_VALUES))
    return functional.avg_pool2d(images, factor, ceil_mode=True)


def image_embedding(images: Tensor, dim: int) -> Embedding:
    """The leading principal components of `averaged_down` images, with a mean variance of 1."""
    small = averaged_down(images)
    embedding = principal_embedding(small, dim)
    size = float(embedding(small).square().mean().sqrt())
    return embedding._replace(axes=embedding.axes / (size or 1.0))
