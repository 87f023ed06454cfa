"""The DataModule for images."""

from typing import Any

from lgan.data.base import DataModule
from lgan.data.fitting import fit_condition, fit_values
from lgan.data.image_arrays import ArrayImages
from lgan.data.raw import RawRows, pair_rows
from lgan.data.splitting import Encodings
from lgan.imagefiles.resizing import checked_size


class ImageDataModule(DataModule):
    """Images, read lazily."""

    def __init__(
        self,
        images: Any,
        given: Any = None,
        size: int | tuple[int, int] | None = None,
        bounds: Any = None,
        test_fraction: float = 0.1,
        seed: int = 0,
    ) -> None:
        super().__init__(test_fraction, seed)
        self.images, self.given, self.size, self.bounds = images, given, checked_size(size), bounds

    def load_rows(self) -> RawRows:
        x = ArrayImages(self.images, self.size, "The array")
        y = pair_rows(x, self.given).y
        x.whole_range()
        if y is not None and (y.ndim == 4 or tuple(y.shape[1:]) == x.shape[2:]):
            y = ArrayImages(y, self.size, "The condition", given=True)
        return RawRows(x, y)

    def fit_encodings(self, rows: RawRows) -> Encodings:
        x = fit_values(rows.x, bounds=self.bounds)
        return x, fit_condition(rows.y, x)
