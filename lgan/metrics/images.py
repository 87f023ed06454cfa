"""Scores of reconstructed images, and of posterior samples (rows, draws, C, H, W).

`span` is the data's range, such as 255 for 8-bit images.
"""

import math

import torch
from torch import Tensor
from torchmetrics.functional.image import (
    peak_signal_noise_ratio,
    structural_similarity_index_measure,
)

from lgan.errors import InputError
from lgan.metrics import calibration, scores
from lgan.metrics.features import VALUES_PER_BATCH, check_images
from lgan.metrics.inputs import VALUES_PER_CHUNK, as_draws

AVERAGED = 8
CALIBRATED_GAIN = 10 * math.log10(2 * AVERAGED / (AVERAGED + 1))
SSIM_SIGMA, SSIM_REACH = 1.5, 3.5  # torchmetrics cuts its window off at 3.5 sigma.
# Pixels are compared in this many steps of the span, so that rounding error can't break a tie.
SHADES = 1024


def psnr(images: Tensor, truth: Tensor, span: float) -> Tensor:
    """Peak signal-to-noise ratio in dB, from the mean squared error over all the images.

    A mean of each image's own ratio would be infinite as soon as one of them was exact.
    """
    return peak_signal_noise_ratio(*_paired(images, truth, span), float(span))


def ssim(images: Tensor, truth: Tensor, span: float) -> Tensor:
    """Mean structural similarity, in the usual window of 11 pixels. A side under 6 narrows it.

    It treats zero as black, so it says little about a field whose values change sign.
    """
    images, truth = _paired(images, truth, span)
    sigma = [min(SSIM_SIGMA, (side - 0.75) / SSIM_REACH) for side in truth.shape[2:]]
    # float32 is many times faster, but loses the variances of a field that lies far from zero.
    dtype = torch.float32 if truth.abs().max() <= 2 * span else torch.float64
    # Small batches, as the convolution may unfold each to 121 times its size.
    step = max(1, VALUES_PER_BATCH // (16 * truth[0, 0].numel()))
    batches = (part.flatten(0, 1).to(dtype).split(step) for part in (images, truth))
    total = torch.zeros((), dtype=torch.float64)
    with torch.autocast("cpu", enabled=False):
        for ours, theirs in zip(*batches, strict=True):
            mean = structural_similarity_index_measure(
                ours[None], theirs[None], sigma=sigma, data_range=float(span)
            )
            total += len(ours) * torch.as_tensor(mean)
    return total / truth.shape[:2].numel()


def averaging_gain(samples: Tensor, truth: Tensor) -> Tensor:
    """By how many dB a mean of 8 samples is nearer to the truth than one sample is.

    A calibrated model gains 2.5 dB, and one with too little spread less. The squared errors are
    exact means over all ways to choose the samples, and unbiased from two draws up.
    """
    single, averaged = row_squared_errors(samples, truth).mean(dim=0)
    return 10 * torch.log10(single / averaged)


def row_squared_errors(samples: Tensor, truth: Tensor) -> Tensor:
    """(rows, 2): the mean squared error of one sample, and of a mean of 8."""
    expected, error = scores.row_spread_and_error(samples, truth).mean(dim=2).unbind(dim=1)
    draws = samples.shape[1]
    variance = expected * draws / (draws + 1)
    return torch.stack([error + variance * (1 / n - 1 / draws) for n in (1, AVERAGED)], dim=1)


def pixel_coverage(samples: Tensor, truth: Tensor, span: float, level: float = 0.9) -> Tensor:
    """`interval_coverage` over the uncertain pixels alone. NaN if there are none.

    A pixel is certain when its draws and its truth all agree to 1/2,048 of the span, as where it
    was measured exactly or is always black. Such pixels would pass every check and hide the others.
    The rule treats the truth as one more draw, so a calibrated model stays calibrated on the rest,
    and a model that is sure but wrong is still counted.
    """
    shades, true_shades, uncertain = uncertain_pixels(samples, truth, span)
    return calibration.row_coverage(shades, true_shades, level)[uncertain].mean()


def uncertain_pixels(samples: Tensor, truth: Tensor, span: float) -> tuple[Tensor, Tensor, Tensor]:
    """Samples (rows, draws, pixels) and the truth in shades, and which pixels are uncertain."""
    samples, truth = as_draws(samples, truth)
    _check_span(span)
    rows = max(1, VALUES_PER_CHUNK // samples[0].numel())
    shades = torch.empty(len(truth), 1 + samples.shape[1], truth.shape[1], dtype=torch.float32)
    uncertain = []
    for draws, actual, out in zip(*(p.split(rows) for p in (samples, truth, shades)), strict=True):
        values = torch.cat([actual[:, None].cpu(), draws.cpu()], dim=1).double() * (SHADES / span)
        # Not "above", so that NaN counts as uncertain and the scores refuse it.
        uncertain.append(~(values.amax(dim=1) - values.amin(dim=1) <= 0.5))
        out.copy_(values.round_())
    return shades[:, 1:], shades[:, 0], torch.cat(uncertain)


def _paired(images: Tensor, truth: Tensor, span: float) -> tuple[Tensor, Tensor]:
    images, truth = (torch.as_tensor(part).detach().cpu().double() for part in (images, truth))
    check_images(1, images=images, truth=truth)
    if len(images) != len(truth):
        raise InputError(f"There are {len(images):,} images, but {len(truth):,} true ones.")
    _check_span(span)
    return images, truth


def _check_span(span: float) -> None:
    if not 0 < span < math.inf:
        raise InputError(f"span must be the data's range, such as 1 or 255, but got {span}.")
