"""A trained model and its file. Nothing here imports Lightning."""

from lgan.model.blocks import Prediction
from lgan.model.files import load
from lgan.model.sampler import Model

__all__ = ["Model", "Prediction", "load"]
