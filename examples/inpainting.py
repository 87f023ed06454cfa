"""Inpainting: many completions of a hidden block, and a map of how sure each pixel is."""

import torch

import lgan
from lgan.operators import Inpainting


def rings(n, side=16):
    """Grey images (n, 1, side, side), each of one ring with its own place and radius."""
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, side)] * 2)
    distances = torch.cdist(torch.rand(n, 2) - 0.5, grid) - (0.2 + 0.4 * torch.rand(n, 1))
    return (1.5 - 10 * distances.abs()).clamp(0, 1).view(n, 1, side, side)


if __name__ == "__main__":
    torch.manual_seed(0)
    model = lgan.fit(rings(2000), model=lgan.InverseGAN(Inpainting(box=(0, 6, 16, 10))))

    truth = rings(100)
    samples = model.sample(8, given=model.measure(truth), seed=0)  # (100, 8, 1, 16, 16)
    spread = samples.std(1)
    print(f"sd of seen pixels {spread[..., :6].max():.3f}, of hidden {spread[..., 6:].mean():.3f}")
    gain = (samples - truth[:, None]).square().mean() / (samples.mean(1) - truth).square().mean()
    print(f"averaging 8 samples gains {10 * gain.log10():.1f} dB (calibrated: 2.5)")
