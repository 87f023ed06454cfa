"""Small random distortions, which make more images of a few."""

import torch
from torch import Tensor
from torch.nn import functional

# Standard deviations: of each entry of the linear map, and of the shift in half-sides.
STRETCH, SHIFT = 0.1, 0.05


def warped(images: Tensor, generator: torch.Generator) -> Tensor:
    """Each image (n, C, H, W) turned, stretched and moved a little, in a way of its own."""
    noise = torch.randn(len(images), 2, 3, generator=generator, dtype=torch.float32)
    maps = torch.eye(2, 3) + noise * torch.tensor([STRETCH, STRETCH, SHIFT])
    grid = functional.affine_grid(maps.to(images), list(images.shape), align_corners=False)
    # Bilinear interpolation would blur away the finest detail.
    return functional.grid_sample(images, grid, "bicubic", "border", align_corners=False)
