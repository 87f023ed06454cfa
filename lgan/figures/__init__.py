"""matplotlib Figures of a trained model. Most take the model and its DataModule.

None uses pyplot or a display. PNG files use matplotlib's font, which lacks some scripts, such as
Chinese. The report leaves text to the browser.
"""

from lgan.figures.checks import calibration, copying
from lgan.figures.clouds import marginals, pairs
from lgan.figures.curves import training_curves
from lgan.figures.images import image_grid, image_posterior
from lgan.figures.latents import latent
from lgan.figures.posterior import corner
from lgan.figures.summary import overview, predictions, samples

__all__ = [
    "calibration",
    "copying",
    "corner",
    "image_grid",
    "image_posterior",
    "latent",
    "marginals",
    "overview",
    "pairs",
    "predictions",
    "samples",
    "training_curves",
]
