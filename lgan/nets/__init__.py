"""Generators, critics and condition encoders.

Those that a model file holds keep their arguments in `config`, so that it can rebuild them.
"""

from lgan.nets.blocks import is_image
from lgan.nets.cells import CellGenerator
from lgan.nets.conditional import ConditionalCritic, ConditionalGenerator
from lgan.nets.encoders import ImageEncoder, LabelEncoder, SetEncoder, Standardizer, VectorEncoder
from lgan.nets.image_critics import ConvCritic, ConvFeatures
from lgan.nets.lipschitz import LipschitzCritic
from lgan.nets.mlp import MLPGenerator, mlp
from lgan.nets.rows import apply_to_draws
from lgan.nets.trend import LinearTrend
from lgan.nets.unet import UNetGenerator, noise_size

__all__ = [
    "CellGenerator",
    "ConditionalCritic",
    "ConditionalGenerator",
    "ConvCritic",
    "ConvFeatures",
    "ImageEncoder",
    "LabelEncoder",
    "LinearTrend",
    "LipschitzCritic",
    "MLPGenerator",
    "SetEncoder",
    "Standardizer",
    "UNetGenerator",
    "VectorEncoder",
    "apply_to_draws",
    "is_image",
    "mlp",
    "noise_size",
]
