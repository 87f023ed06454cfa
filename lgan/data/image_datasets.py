"""Images from a map-style torch Dataset, with the label or condition that each item may have."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import IterableDataset, Subset

from lgan.data.image_arrays import checked_images
from lgan.data.lazy import LazyArray, RowCache
from lgan.data.raw import RawRows, pair_rows
from lgan.data.seeding import next_global_draws, seeded_globals
from lgan.encoding import as_real
from lgan.encoding.arrays import as_array
from lgan.encoding.base import row_blocks
from lgan.encoding.pixels import Range, finite_range, sample_positions
from lgan.errors import InputError
from lgan.imagefiles.reading import is_colour, pixels, unit_range
from lgan.imagefiles.resizing import Size, resized, size_error
from lgan.randomness import stream_seed

Item = tuple[Any, Any]
_IMAGE_KEYS, _LABEL_KEYS = ("image", "img", "pixel_values"), ("label", "labels", "target")
_REREAD_ITEMS = 32


class DatasetRows:
    """Every read happens under seeded global generators, so augmentation is reproducible.

    Attributes:
        images: The first part of every item.
        conditions: The second part, if it was `wanted` and there is one. Only images stay lazy.
    """

    def __init__(self, dataset: Any, size: Size | None, seed: int, wanted: bool) -> None:
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
            raise InputError(
                f"A {type(dataset).__name__} can't be indexed, which the test split and exact "
                "resume need. Give a Dataset with __len__ and __getitem__, an array or a folder."
            )
        self.dataset, self.size, self._seed = dataset, size, seed
        if len(dataset) < 2:
            raise InputError(f"The Dataset has {len(dataset)} item(s). Give at least 2.")
        first, second = self.fixed_item(0)
        first_shape = _as_image(first, 1, size, "Item 0 of the Dataset", given=False).shape
        probe = self._probe(sample_positions((len(dataset), *first_shape)).tolist())
        self.images = DatasetImages(self, 0, probe)
        self.conditions: Any = None
        if wanted and second is not None:
            if isinstance(second, Image.Image) or _is_image_like(np.shape(second), first_shape):
                self.conditions = DatasetImages(self, 1, probe)
            else:
                self.conditions = self._read_conditions(probe)

    def fixed_item(self, position: int) -> Item:
        with seeded_globals(stream_seed(self._seed, position, "item")):
            return self._item(position)

    def draw(self, positions: np.ndarray, step: int) -> RawRows:
        """Newly augmented rows. An image and its condition come from the same read."""
        x, y = [], []
        with seeded_globals(stream_seed(self._seed, step, "augmentation")):
            for position in positions.tolist():
                image, second = self._item(position)
                x.append(self.images.converted(image, position))
                if isinstance(self.conditions, DatasetImages):
                    y.append(self.conditions.converted(second, position))
                elif self.conditions is not None:
                    y.append(as_array(second))
        return pair_rows(np.stack(x), y or None)

    def _item(self, position: int) -> Item:
        try:
            image, second = map(_own_copy, _parts(self.dataset[position]))
        except Exception as error:
            cause = " ".join(str(error).split()).rstrip(".")
            raise InputError(
                f"Item {position} of the Dataset can't be read ({type(error).__name__}: {cause})."
            ) from error
        return image, second

    def _probe(self, positions: list[int]) -> dict[int, Item]:
        """Read some items, and find out whether they are drawn at random, and from where."""
        probe, self.is_random = {}, False
        for position in positions:
            seed = stream_seed(self._seed, position, "item")
            with seeded_globals(seed):
                untouched = next_global_draws()
            with seeded_globals(seed):
                probe[position] = self._item(position)
                self.is_random |= next_global_draws() != untouched
        for position in positions[:_REREAD_ITEMS]:
            before, again = probe[position][0], self.fixed_item(position)[0]
            if as_array(before).tobytes() != as_array(again).tobytes():
                raise InputError(
                    f"Item {position} of the Dataset changes from one read to the next, even when "
                    "seeded, so no run could be repeated or resumed. Draw its augmentation from "
                    "the global generators of torch, NumPy or random, which lgan seeds."
                )
        return probe

    def _read_conditions(self, probe: dict[int, Item]) -> np.ndarray:
        """All of them, as a class that only one item has must be known before training."""
        listed = _listed_labels(self.dataset)
        if listed is not None and all(
            np.array_equal(listed[at], as_array(second)) for at, (_, second) in probe.items()
        ):
            return listed
        conditions = []
        for position in range(len(self.dataset)):
            image, second = probe.get(position) or self.fixed_item(position)
            self.images.keep(image, position)
            if second is None or np.shape(second) != np.shape(probe[0][1]):
                raise InputError(
                    f"Item {position} of the Dataset has another kind of condition than item 0. "
                    "Give them one shape, or set labels to false."
                )
            conditions.append(as_array(second))
        if (stacked := np.stack(conditions)).dtype == object:
            raise InputError(
                f"The Dataset's second items are of type {type(second).__name__}. Give labels, "
                "arrays or images, or set labels to false."
            )
        return stacked


class DatasetImages(LazyArray):
    """One part of every item. Pillow images give float32 in [0, 1], and arrays keep their type."""

    def __init__(self, rows: DatasetRows, part: int, probe: dict[int, Item]) -> None:
        self._rows, self._part = rows, part
        first = probe[0][part]
        self.is_tensor, self.is_random = isinstance(first, Tensor), rows.is_random
        self._channels = 1
        if isinstance(first, Image.Image):
            self.bounds = (0.0, 1.0)
            pictures = (item[part] for item in probe.values())
            self._channels += 2 * any(isinstance(p, Image.Image) and is_colour(p) for p in pictures)
        example = self._as_row(first, "Item 0 of the Dataset")
        self.shape, self._dtype = (len(rows.dataset), *example.shape), example.dtype
        self._cache = RowCache(self.shape, self._dtype)
        digest = hashlib.sha256()
        for position, item in probe.items():
            self._cache.put(position, row := self.converted(item[part], position))
            digest.update(row.tobytes())
        self._digest = digest.digest()

    def read(self, positions: np.ndarray) -> np.ndarray:
        return self._cache.read(
            positions, lambda at: self.converted(self._rows.fixed_item(at)[self._part], at)
        )

    def digest(self) -> bytes:
        return self._digest

    def whole_range(self) -> Range | None:
        return self.bounds or self._range_if_small

    def keep(self, value: Any, position: int) -> None:
        """Check an image that was read anyway, and spare a later read."""
        self._cache.put(position, self.converted(value, position))

    def converted(self, value: Any, position: int) -> np.ndarray:
        name = f"Item {position} of the Dataset"
        row = self._as_row(value, name)
        if row.shape[1:] != self.shape[2:]:
            raise size_error(name, row.shape[1:], self.shape[2:])
        if len(row) == 1 and self.shape[1] == 3:
            row = np.repeat(row, 3, 0)
        if (len(row), row.dtype.kind) != (self.shape[1], self._dtype.kind):
            raise InputError(
                f"{name} has {len(row)} channel(s) of {row.dtype}, but others have "
                f"{self.shape[1]} of {self._dtype}. Convert them all alike."
            )
        if row.dtype.kind == "f" and not np.isfinite(row).all():
            raise InputError(f"{name} holds NaN or infinity. Drop it, or fill those values.")
        return row

    def _as_row(self, value: Any, name: str) -> np.ndarray:
        is_colourful = isinstance(value, Image.Image) and is_colour(value)
        channels, size = 3 if is_colourful else self._channels, self._rows.size
        image = _as_image(value, channels, size, name, given=self._part == 1)
        row = resized(as_real(image[None]), size)[0]
        return unit_range(row) if isinstance(value, Image.Image) else row

    @cached_property
    def _range_if_small(self) -> Range | None:
        """A set that fits in the cache would be read once in any case."""
        if self._cache.room < len(self):
            return None
        blocks = row_blocks(len(self), int(np.prod(self.shape[1:])))
        ends = [end for block in blocks for end in finite_range(as_array(self[block]), "x")]
        return min(ends), max(ends)


def _parts(item: Any) -> Item:
    if isinstance(item, Mapping):
        image, label = (
            next((item[key] for key in keys if key in item), None)
            for keys in (_IMAGE_KEYS, _LABEL_KEYS)
        )
        if image is None:
            raise KeyError(f"it has the keys {list(item)}, and none is 'image'")
        return image, label
    if not isinstance(item, tuple | list):
        return item, None
    if len(item) not in (1, 2):
        raise ValueError(f"it has {len(item)} parts, and not an image or (image, condition)")
    return item[0], item[1] if len(item) == 2 else None


def _own_copy(part: Any) -> Any:
    """A Dataset may fill one buffer again and again. Copying also decodes a Pillow image."""
    if isinstance(part, Tensor):
        return part.detach().clone()
    return part.copy() if isinstance(part, np.ndarray | Image.Image) else part


def _as_image(value: Any, channels: int, size: Size | None, name: str, given: bool) -> np.ndarray:
    """(C, H, W), not yet resized. `channels` is what a Pillow image is converted to."""
    array = pixels(value, channels, name) if isinstance(value, Image.Image) else as_array(value)
    if array.ndim not in (2, 3):
        raise InputError(f"{name} has shape {array.shape}, but an image is (C, H, W) or (H, W).")
    return checked_images(array[None], size, name, given)[0]


def _is_image_like(shape: tuple[int, ...], image_shape: tuple[int, ...]) -> bool:
    """A 2-D condition is a grey image if it has the image's size, and otherwise a set."""
    return len(shape) == 3 or tuple(shape) == image_shape[1:]


def _listed_labels(dataset: Any) -> np.ndarray | None:
    """torchvision's datasets list their labels, which spares reading every image."""
    if isinstance(dataset, Subset):
        whole = _listed_labels(dataset.dataset)
        return None if whole is None else whole[as_array(dataset.indices)]
    for name in ("targets", "labels"):
        listed = getattr(dataset, name, None)
        if isinstance(listed, list | np.ndarray | Tensor) and len(listed) == len(dataset):
            return as_array(listed)
    return None
