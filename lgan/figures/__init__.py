"""matplotlib Figures of a trained model. Each takes the model and its set-up DataModule."""

from lgan.figures.clouds import marginals, pairs
from lgan.figures.conditional import predictions
from lgan.figures.latents import latent
from lgan.figures.summary import overview

__all__ = ["latent", "marginals", "overview", "pairs", "predictions"]
