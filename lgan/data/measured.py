"""Conditions that are simulated from the images, as an inverse problem has them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgan.data.lazy import LazyArray, RowCache
from lgan.encoding import as_real
from lgan.encoding.arrays import as_array
from lgan.errors import InputError
from lgan.randomness import random_stream

Measure = Callable[[Tensor, torch.Generator], Tensor]


def take_measurements(measure: Measure, images: Any, random: torch.Generator) -> np.ndarray:
    """Checked float32 measurements of images in the user's units."""
    copied = torch.from_numpy(as_array(images).astype(np.float32))  # measure may work in place.
    with torch.no_grad():
        measurements = as_array(measure(copied, random))
    if measurements.shape[:1] != (len(images),) or not measurements.size:
        raise InputError(
            f"The operator gave shape {measurements.shape} for {len(images)} image(s). "
            "It must give one measurement for each, along the first axis."
        )
    if not np.isfinite(measurements).all():
        raise InputError("The operator gave NaN or infinity. Make it finite for every image.")
    rows = measurements[:, None] if measurements.ndim == 1 else measurements
    return as_real(rows).astype(np.float32, copy=False)


class MeasuredRows(LazyArray):
    """One fixed measurement of each image. Every row has a random stream of its own."""

    def __init__(
        self,
        images: Any,
        measure: Measure,
        seed: int,
        split: str,
        row_shape: tuple[int, ...] | None = None,
    ) -> None:
        self.images, self._measure, self._seed, self._split = images, measure, seed, split
        self.is_tensor = isinstance(images, Tensor) or getattr(images, "is_tensor", False)
        self.shape = (len(images), *(row_shape or self._measured(0).shape))
        self._cache = RowCache(self.shape, np.float32)

    def read(self, positions: np.ndarray) -> np.ndarray:
        return self._cache.read(positions, self._checked)

    def _measured(self, position: int) -> np.ndarray:
        random = random_stream(self._seed, position, f"{self._split} measurement")
        return take_measurements(self._measure, self.images[position : position + 1], random)[0]

    def _checked(self, position: int) -> np.ndarray:
        row = self._measured(position)
        if row.shape != self.shape[1:]:
            raise InputError(
                f"The operator gave measurements of shapes {self.shape[1:]} and {row.shape}. "
                "Give them one shape, with zeros for what was not measured."
            )
        return row
