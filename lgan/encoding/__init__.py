"""Reversible maps between the user's values and the unit-scale space that models train in."""

from lgan.encoding.arrays import ArrayEncoding, ShapedEncoding
from lgan.encoding.base import Encoding
from lgan.encoding.cells import CellEncoding
from lgan.encoding.factory import fit_encoding, restore_encoding
from lgan.encoding.images import ImageEncoding, as_real
from lgan.encoding.labels import LabelEncoding
from lgan.encoding.names import find_column
from lgan.encoding.table import TableEncoding
from lgan.encoding.tabular import Tabular

__all__ = [
    "ArrayEncoding",
    "CellEncoding",
    "Encoding",
    "ImageEncoding",
    "LabelEncoding",
    "ShapedEncoding",
    "TableEncoding",
    "Tabular",
    "as_real",
    "find_column",
    "fit_encoding",
    "restore_encoding",
]
