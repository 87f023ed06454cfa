"""The LightningModules."""

from lgan.modules.base import BaseGAN
from lgan.modules.conditional import ConditionalGAN
from lgan.modules.images import ImageGAN
from lgan.modules.inverse import InverseGAN, InverseWGAN
from lgan.modules.kernel_score import KernelScoreGAN
from lgan.modules.sinkhorn import SinkhornGAN
from lgan.modules.table import TableGAN
from lgan.modules.wgan import ConditionalWGAN

__all__ = [
    "BaseGAN",
    "ConditionalGAN",
    "ConditionalWGAN",
    "ImageGAN",
    "InverseGAN",
    "InverseWGAN",
    "KernelScoreGAN",
    "SinkhornGAN",
    "TableGAN",
]
