"""Rows that are read only when they are indexed, so that memory doesn't grow with their number."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgan.encoding import Encoding
from lgan.encoding.arrays import as_array
from lgan.encoding.pixels import Range

CACHE_BYTES = 2**29


class LazyArray(ABC):
    """Rows in the user's units. Indexing reads them, as an array or, if `is_tensor`, a tensor.

    Attributes:
        bounds: The (low, high) that the source itself guarantees.
        is_random: Whether the source augments its rows. Indexing gives one fixed version of each.
    """

    shape: tuple[int, ...]
    is_tensor = False
    is_random = False
    bounds: Range | None = None

    @abstractmethod
    def read(self, positions: np.ndarray) -> np.ndarray:
        """A new array of the rows at `positions`, which are 1-D and in range."""

    def digest(self) -> bytes:
        """A hash that changes when the rows do."""
        raise NotImplementedError

    def whole_range(self) -> Range | None:
        """A least and greatest value that hold for all rows, unless they are too dear to find."""
        return self.bounds

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            raise TypeError("Lazy rows take a row number, a slice or a tensor of row numbers.")
        # NumPy would take a tensor of one element for a scalar, and drop its axis.
        positions = self._row_numbers[as_array(index) if isinstance(index, Tensor) else index]
        rows = self.read(positions.ravel()).reshape(*positions.shape, *self.shape[1:])
        return torch.from_numpy(rows) if self.is_tensor else rows

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(np.arange(len(self))), dtype)

    def subset(self, positions: np.ndarray) -> "Subset":
        return Subset(self, positions)

    @cached_property
    def _row_numbers(self) -> np.ndarray:
        return np.arange(len(self))


class Subset(LazyArray):
    """Some of the rows of another lazy array."""

    def __init__(self, whole: LazyArray, positions: np.ndarray) -> None:
        self.whole, self.positions = whole, positions
        self.shape = (len(positions), *whole.shape[1:])
        self.is_tensor, self.is_random, self.bounds = whole.is_tensor, whole.is_random, whole.bounds

    def read(self, positions: np.ndarray) -> np.ndarray:
        return self.whole.read(self.positions[positions])

    def digest(self) -> bytes:
        return hashlib.sha256(self.whole.digest() + self.positions.tobytes()).digest()

    def whole_range(self) -> Range | None:
        return self.whole.whole_range()


class EncodedRows(LazyArray):
    """Stands in for the encoded tensor of a split."""

    is_tensor = True

    def __init__(self, rows: LazyArray | np.ndarray, encoding: Encoding) -> None:
        self._rows, self._encoding = rows, encoding
        self.shape = torch.Size((len(rows), *encoding.shape))
        self[:1]  # Rows that don't suit a trained model's encoding are refused now.

    def read(self, positions: np.ndarray) -> np.ndarray:
        if not len(positions):
            return np.empty((0, *self.shape[1:]), np.float32)
        return self._encoding.encode(self._rows[positions]).numpy()


class RowCache:
    """Keeps the first rows of a set once they have been made, as many as fit in CACHE_BYTES.

    Batches are uniform draws, so no choice of rows to keep, and no eviction, would hit more often.
    They share one array, which gives a batch several times faster than stacking cached rows.
    """

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        row_bytes = math.prod(shape[1:]) * np.dtype(dtype).itemsize
        self.room = min(shape[0], CACHE_BYTES // row_bytes)
        # The system gives memory only to the pages that get written.
        self._rows = np.empty((self.room, *shape[1:]), dtype)
        self._known = np.zeros(self.room + 1, bool)  # The last stands for all that have no room.

    def put(self, position: int, row: np.ndarray) -> None:
        if position < self.room:
            self._rows[position], self._known[position] = row, True

    def read(self, positions: np.ndarray, make_row: Callable[[int], np.ndarray]) -> np.ndarray:
        known = self._known[np.minimum(positions, self.room)]
        if known.all():
            return self._rows[positions]
        rows = np.empty((len(positions), *self._rows.shape[1:]), self._rows.dtype)
        rows[known] = self._rows[positions[known]]
        for position in np.unique(positions[~known]).tolist():
            rows[positions == position] = row = make_row(position)
            self.put(position, row)
        return rows
