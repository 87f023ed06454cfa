"""The DataModule for images."""

import os
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, TensorDataset

from lgan.data.base import DataModule
from lgan.data.fitting import fit_condition, fit_values
from lgan.data.image_arrays import ArrayImages
from lgan.data.image_datasets import DatasetRows
from lgan.data.image_files import FileImages
from lgan.data.image_folders import conditions_in_order, found_classes, own_test_rows
from lgan.data.lazy import LazyArray
from lgan.data.raw import RawRows, pair_rows
from lgan.data.splitting import Encodings
from lgan.encoding.arrays import as_array
from lgan.encoding.labels import MOST_CATEGORIES, are_classes
from lgan.encoding.tabular import is_table
from lgan.errors import InputError
from lgan.imagefiles.archives import ArrayFile, is_array_file
from lgan.imagefiles.folders import ImageFolder, is_image_file
from lgan.imagefiles.resizing import checked_size
from lgan.tables import read_table

MOST_IMAGES = 50_000_000


def holds_images(source: Any, array: str | None = None) -> bool:
    """Whether `lgan.fit` and the command line take this for images, without being told."""
    if isinstance(source, str | PathLike):
        path = Path(source).expanduser()
        if is_array_file(path) and path.is_file():
            return ArrayFile(path).holds_images(array)
        return path.is_dir() or is_image_file(path)
    if isinstance(source, list | tuple):
        first = next(iter(source), None)
        first = first[0] if isinstance(first, tuple) and first else first
        return _are_paths(source) or isinstance(first, Image) or getattr(first, "ndim", 0) == 3
    if isinstance(source, Dataset | DataLoader):
        return True
    return getattr(source, "ndim", 0) == 4


class ImageDataModule(DataModule):
    """Images, read when they are needed. Rows and samples are (C, H, W), whatever the source has.

    A run knows its images again by the last 64 KiB of each PNG or JPEG file, and by the labels and
    a few items of a Dataset.

    Args:
        images: A folder, a list of files, an .npy or .npz file, an array, a tensor or a map-style
            Dataset. An array is (N, C, H, W), (N, H, W, C), or (N, H, W) if grey. Image files give
            values in [0, 1].
        given: The condition of each image: labels, vectors, sets, images or a table. It may be a
            file of those, an array's name in the same .npz, or a folder with the same file names.
        size: Resize and crop to this side, or to (height, width). Paired images are too.
        labels: Whether to condition on what the source itself has: its sub-folders, the labels in
            its .npz file, or the second part of its items.
        array: Which array of an .npz file holds the images, if several could.
        bounds: The (low, high) that samples never leave.
        test_fraction: The share of images that training never sees, up to 5,000. A folder's own
            test/ or val/ takes its place.
        seed: Seeds the split and a Dataset's augmentation.
        standardize: False keeps the pixels in their own units, with no bounds.
    """

    def __init__(
        self,
        images: str | Dataset | Path | np.ndarray | Tensor | list[Any],
        given: str | Path | np.ndarray | Tensor | list[Any] | None = None,
        size: int | tuple[int, int] | None = None,
        labels: bool = True,
        array: str | None = None,
        bounds: Any = None,
        test_fraction: float = 0.1,
        seed: int = 0,
        standardize: bool = True,
    ) -> None:
        super().__init__(test_fraction, seed, standardize)
        if not isinstance(labels, bool):
            raise InputError("labels is true or false. Pass labels of your own as given.")
        self.images, self.given, self.size = images, given, checked_size(size)
        self.labels, self.array, self.bounds = labels, array, bounds
        self._dataset: DatasetRows | None = None
        self._own_test: RawRows | None = None
        self._notes: list[str] = []

    def load_rows(self) -> RawRows:
        source, self._notes = self.images, []
        if not isinstance(source, str | PathLike):
            return self._load_object(source)
        path = Path(source).expanduser()
        if path.is_dir():
            return self._load_folder(ImageFolder(path))
        if not path.exists():
            raise InputError(f"There is no file or folder {path}.")
        if not is_array_file(path):
            raise InputError(f"{path} is not a set of images. Name a folder, or .npy or .npz file.")
        file = ArrayFile(path)
        name = file.images_name(self.array)
        images = ArrayImages(file.read(name), self.size, str(path))
        if isinstance(self.given, str) and self.given in file.layouts:
            return self._paired(images, file.read(self.given))
        labels = file.labels_name(name) if self._wants_labels else None
        found = labels and file.read(labels)
        return self._paired(images, self._given(), found if labels and are_classes(found) else None)

    def paths(self) -> dict[str, str]:
        """`images` and `given` as a config holds them, unless one of them is in memory."""
        paths = {}
        for name, value in (("images", self.images), ("given", self.given)):
            if isinstance(value, str | PathLike):
                path = Path(value).expanduser()
                paths[name] = str(path.absolute() if path.exists() else value)
            elif value is not None:
                return {}
        return paths

    def load_test_rows(self) -> RawRows | None:
        return self._own_test

    def fit_encodings(self, rows: RawRows) -> Encodings:
        x = fit_values(rows.x, bounds=self.bounds)
        return x, fit_condition(rows.y, x)

    def draw_rows(self, index: Tensor, step: int) -> RawRows:
        train = self.loaded[0]
        if self._dataset is None or not self.augments:
            return train.take(index)
        x, y = self._dataset.draw(train.x.positions[index.numpy()], step)
        return RawRows(x, y if self.given is None else RawRows(None, train.y).take(index).y)

    def summary(self) -> list[str]:
        lines = super().summary() + self._notes
        if self.found_labels and self.classes:
            lines.append("Classes were found with the images. To ignore them, set labels to false")
        return lines + ["Every step augments its images anew"] * self.augments

    @property
    def _wants_labels(self) -> bool:
        return self.labels and self.given is None

    def _load_object(self, source: Any) -> RawRows:
        if hasattr(source, "__array__"):
            return self._paired(ArrayImages(source, self.size, "The array"), self._given())
        if _are_paths(source):
            files = FileImages([os.path.expanduser(path) for path in source], self.size)
            self._notes += files.notes
            return self._paired(files, self._given())
        if type(source) is TensorDataset and len(source.tensors) in (1, 2):
            images, found = (*source.tensors, None)[:2]
            return self._paired(ArrayImages(images, self.size, "The Dataset"), self._given(), found)
        if isinstance(source, DataLoader):
            raise InputError("lgan makes its own batches. Give the loader's .dataset instead.")
        if hasattr(source, "__len__"):
            _check_count(len(source))
        self._dataset = rows = DatasetRows(source, self.size, self.seed, self._wants_labels)
        return self._paired(rows.images, self._given(), rows.conditions)

    def _load_folder(self, folder: ImageFolder) -> RawRows:
        is_test, given = own_test_rows(folder), self._given()
        classes = found_classes(folder, is_test) if self._wants_labels else None
        if isinstance(given, ImageFolder):
            given = FileImages(folder.partners(given), self.size)
        elif given is not None:
            given = conditions_in_order(folder, given)
        images = FileImages([folder.path(name) for name in folder.names], self.size)
        self._notes += folder.notes + images.notes
        rows = self._paired(images, given, classes)
        train = rows.subset(torch.from_numpy(np.flatnonzero(~is_test)))
        # A model can't be tested on a class that it never saw, or on images without one.
        usable = is_test if classes is None else is_test & np.isin(classes, classes[~is_test])
        if lost := int((is_test & ~usable).sum()):
            self._notes.append(f"Left out: {lost:,} test image(s) of no class that trains")
        if usable.any():
            self._own_test = rows.subset(torch.from_numpy(np.flatnonzero(usable)))
            self._notes.append(f"Test images: such as {folder.names[usable.argmax()]}")
        return train

    def _given(self) -> Any:
        """`given`, opened if it is a path."""
        if not isinstance(self.given, str | PathLike):
            return self.given
        path = Path(self.given).expanduser()
        if path.is_dir():
            return ImageFolder(path)
        if path.suffix.lower() == ".npy":
            return ArrayFile(path).read(path.stem)
        return read_table(path)

    def _paired(self, images: LazyArray, given: Any, found: Any = None) -> RawRows:
        """The images with the condition that was given, or else the one that came with them."""
        _check_count(len(images))
        if isinstance(given, ImageFolder):
            raise InputError(
                "A folder of conditions is matched by name, so images must be one too."
            )
        y = pair_rows(images, found if self._wants_labels else given).y
        if y is not None and not isinstance(y, LazyArray):
            if are_classes(y):
                y = np.array(as_array(y)).reshape(-1)
                y = y if given is not None else self._found(y)
            elif y.ndim == 4 or (not is_table(y) and tuple(y.shape[1:]) == _own_size(images)):
                y = ArrayImages(y, self.size, "The condition", given=True)
        for values in (images, y):
            if isinstance(values, ArrayImages) and len(values):
                values.whole_range()  # It refuses NaN.
        return RawRows(images, y)

    def _found(self, labels: np.ndarray) -> np.ndarray | None:
        """Labels that nobody asked for. A Dataset of one class gives every image the same."""
        if (count := len(np.unique(labels))) > MOST_CATEGORIES:
            raise InputError(
                f"The images have {count:,} different labels, and the limit is "
                f"{MOST_CATEGORIES:,} classes. Group them, or set labels to false."
            )
        self.found_labels = count > 1
        return labels if self.found_labels else None


def _are_paths(source: Any) -> bool:
    first = next(iter(source), None) if isinstance(source, list | tuple) else None
    return isinstance(first, str | PathLike) and is_image_file(first)


def _own_size(images: LazyArray) -> tuple[int, ...]:
    """(H, W) before resizing. A 3-D condition of that size is grey images, and any other sets."""
    return images.own_size if isinstance(images, ArrayImages) else images.shape[2:]


def _check_count(count: int) -> None:
    if count > MOST_IMAGES:
        raise InputError(
            f"There are {count:,} images, and the limit is {MOST_IMAGES:,}. Use fewer."
        )
