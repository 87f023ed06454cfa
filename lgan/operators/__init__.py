"""Forward operators of inverse problems. They act on images (n, C, H, W) in the user's units."""

from lgan.operators.imaging import Blur, Denoising, Fourier, Inpainting, Operator, SuperResolution
from lgan.operators.problem import InverseProblem

__all__ = [
    "Blur",
    "Denoising",
    "Fourier",
    "Inpainting",
    "InverseProblem",
    "Operator",
    "SuperResolution",
]
