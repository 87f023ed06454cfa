"""What a model knows of the training step that it is in."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from lgan.ranks import Ranks


@dataclass(frozen=True)
class BatchContext:
    """How `rsample` draws for the batch that is in training.

    Attributes:
        random: It is the same on every rank. None is torch's global generator.
        stratified: Whether unconditional draws are stratified.
        assignments: The particle, or the ensemble's fold, of row i is entry i modulo their number.
        frozen_latent: Whether the latent and the condition's features get no gradient.
        count: How many samples a step draws, for each condition if it has any.
    """

    random: torch.Generator | None = None
    ranks: Ranks = field(default_factory=Ranks)
    stratified: bool = False
    assignments: Tensor | None = None
    frozen_latent: bool = False
    count: int = 1
