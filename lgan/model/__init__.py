"""A trained model and its file. Nothing here imports Lightning."""

from lgan.model.blocks import Prediction
from lgan.model.files import load
from lgan.model.sampler import Model
from lgan.model.table import TableModel

__all__ = ["Model", "Prediction", "TableModel", "load"]
