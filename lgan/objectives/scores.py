"""Proper scores of samples: each is a critic in closed form, smooth in x and free in y."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

NEIGHBOURS = 16
PROBES = 1000
SEARCHED_ROWS = 20_000
# Rounds the tip of the distance, whose slope is undefined where two patches agree.
TIP = 1e-3


def _squared_distances(samples: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """From each sample (rows, count, ...) to the truth (rows, ...), and between the samples."""
    # Measuring from the truth keeps the digits that the expanded square would lose.
    errors = samples.flatten(2) - truth.flatten(1)[:, None]
    products = errors @ errors.mT
    to_truth = products.diagonal(dim1=1, dim2=2)
    between = to_truth[:, :, None] + to_truth[:, None] - 2 * products
    count = samples.shape[1]
    off_diagonal = between.flatten(1)[:, 1:].unflatten(1, (count - 1, count + 1))[..., :-1]
    return to_truth, off_diagonal.flatten(1).clamp(min=0)


def kernel_score(samples: Tensor, truth: Tensor, bandwidth: Tensor | float) -> Tensor:
    """The score of each row under the distance log(|x - x'|^2 + bandwidth^2). Lower is better.

    The logarithm weighs all scales above the bandwidth alike, so one bandwidth serves for sharp
    and broad features together. The estimate is unbiased for two or more samples.
    """
    to_truth, between = (d / bandwidth**2 for d in _squared_distances(samples, truth))
    return to_truth.log1p().mean(1) - between.log1p().mean(1) / 2


def patch_score(samples: Tensor, truth: Tensor) -> Tensor:
    """The sum of energy scores on patches of every size, from a pixel to the whole image.

    `samples` is (rows, count, C, H, W). The score of whole images alone hardly sees one pixel's
    spread, and that of pixels alone sees no dependence between them. The sum is strictly proper.
    """
    count = samples.shape[1]
    first, second = torch.triu_indices(count + 1, count + 1, 1, device=samples.device)
    unit = torch.eye(count + 1, dtype=samples.dtype, device=samples.device)
    images = torch.cat([truth[:, None], samples], 1)
    differences = (unit[first] - unit[second]) @ images.flatten(2)
    levels = [differences.unflatten(2, truth.shape[1:]).square().mean(2)]
    while max(levels[-1].shape[2:]) > 2:
        levels.append(_halved(levels[-1]))
    levels.append(levels[0].mean((2, 3), keepdim=True))
    distances = reduce(torch.add, ((level + TIP**2).sqrt().mean((2, 3)) for level in levels))
    return distances @ torch.where(first == 0, 1 / count, -1 / (count * (count - 1))).to(unit)


def _halved(maps: Tensor) -> Tensor:
    """Means over overlapping 3 x 3 windows. Patches that only tiled would leave seams unscored."""
    return functional.avg_pool2d(maps.contiguous(memory_format=torch.channels_last), 3, 2, 1)


def finest_scale(x: Tensor, y: Tensor) -> float:
    """The finest detail that the rows show of p(x | y), for the kernel score's bandwidth.

    It is half the typical distance from an x to the closest x among rows with a similar y.
    """
    stride = max(1, len(x) // SEARCHED_ROWS)
    x, y = x[::stride].flatten(1), y[::stride].flatten(1)
    probes = torch.arange(0, len(x), max(1, len(x) // PROBES))
    apart = torch.cdist(y[probes], y)
    apart[torch.arange(len(probes)), probes] = torch.inf
    similar = apart.topk(min(NEIGHBOURS, len(x) - 1), largest=False).indices
    closest = (x[similar] - x[probes, None]).norm(dim=-1).amin(1)
    # Discrete x repeats exactly, and a bandwidth of zero would make the score infinite.
    return max(float(closest.median()) / 2, 0.01 * float(x.var(0).sum().sqrt()), 1e-6)
