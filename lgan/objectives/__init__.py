"""What the modules minimise: divergences between clouds, proper scores, and a critic's gap."""

from lgan.objectives.base import FeatureCost, Objective
from lgan.objectives.local import LocalSinkhorn
from lgan.objectives.scores import kernel_score, patch_score
from lgan.objectives.sinkhorn import Geomloss, Sinkhorn
from lgan.objectives.wasserstein import ConditionalWasserstein

__all__ = [
    "ConditionalWasserstein",
    "FeatureCost",
    "Geomloss",
    "LocalSinkhorn",
    "Objective",
    "Sinkhorn",
    "kernel_score",
    "patch_score",
]
