"""Images in an array, in memory or mapped from a file. The array is never copied whole."""

import hashlib
import math
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from lgan.data.lazy import LazyArray, RowCache
from lgan.encoding import as_real
from lgan.encoding.arrays import as_array
from lgan.encoding.base import row_blocks
from lgan.encoding.pixels import Range, check_image_shape, finite_range, has_channels_last
from lgan.errors import InputError
from lgan.imagefiles.resizing import Size, resized


def checked_images(values: Any, size: Size | None, name: str, given: bool) -> np.ndarray:
    """A view (N, C, H, W) of images that are (N, H, W), (N, H, W, C) or that already.

    Only a condition may be complex. It is later read as real, with twice the channels.
    """
    images = as_array(values)
    if images.ndim not in (3, 4):
        raise InputError(
            f"{name} has shape {images.shape}, but images are (N, C, H, W), or (N, H, W) if grey."
        )
    if images.dtype.kind not in ("biufc" if given else "biuf"):
        raise InputError(
            f"{name} holds {images.dtype}, but images are real numbers. "
            "Put the parts of complex ones in two channels."
        )
    if images.ndim == 3:
        images = images[:, None]
    elif has_channels_last(images.shape[1:]):
        images = np.moveaxis(images, 3, 1)
    check_image_shape((images.shape[1], *(size or images.shape[2:])), name)
    return images


class ArrayImages(LazyArray):
    """Rows keep the array's type and units. Only resized ones are cached."""

    def __init__(self, images: Any, size: Size | None, name: str, given: bool = False) -> None:
        self.is_tensor, self._size, self._name = isinstance(images, Tensor), size, name
        self._array = checked_images(images, size, name, given)
        empty = self._converted(self._array[:0])
        self.shape = (len(self._array), *empty.shape[1:])
        self.own_size = self._array.shape[2:]
        resizes = self.shape[2:] != self.own_size
        self._cache = RowCache(self.shape, empty.dtype) if resizes else None

    def read(self, positions: np.ndarray) -> np.ndarray:
        if self._cache is None:
            return self._converted(self._array[positions])
        return self._cache.read(positions, lambda at: self._converted(self._array[at, None])[0])

    def digest(self) -> bytes:
        return self._scan[0]

    def whole_range(self) -> Range:
        return self._scan[1]

    def _converted(self, images: np.ndarray) -> np.ndarray:
        native = np.ascontiguousarray(images, images.dtype.newbyteorder("="))
        return resized(as_real(native), self._size)

    @cached_property
    def _scan(self) -> tuple[bytes, Range]:
        """One pass in small blocks, which also refuses NaN before training starts."""
        digest = hashlib.sha256(self._array.dtype.name.encode())
        ends: list[float] = []
        for block in row_blocks(len(self), math.prod(self._array.shape[1:])):
            rows = np.ascontiguousarray(self._array[block])
            digest.update(rows.data)
            ends += finite_range(as_real(rows), self._name, block.start)
        return digest.digest(), (min(ends), max(ends))
