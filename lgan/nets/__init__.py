"""Generators and critics. Each keeps its arguments in `config`, so a model file can rebuild it."""

from lgan.nets.conditional import ConditionalCritic, ConditionalGenerator
from lgan.nets.lipschitz import LipschitzCritic
from lgan.nets.mlp import MLPGenerator, mlp
from lgan.nets.rows import apply_to_draws
from lgan.nets.trend import LinearTrend

__all__ = [
    "ConditionalCritic",
    "ConditionalGenerator",
    "LinearTrend",
    "LipschitzCritic",
    "MLPGenerator",
    "apply_to_draws",
    "mlp",
]
