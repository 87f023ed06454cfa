"""Images in files, decoded when they are needed."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lgan.data.lazy import LazyArray, RowCache
from lgan.encoding.pixels import check_image_shape
from lgan.imagefiles.reading import read_header, read_image, unit_range
from lgan.imagefiles.resizing import Size, size_error


class FileImages(LazyArray):
    """Float32 in [0, 1], in colour if any file is. Every header is checked when this is made."""

    bounds = (0.0, 1.0)

    def __init__(self, paths: Sequence[str], size: Size | None) -> None:
        self._paths, self._size = paths, size
        digest, is_colour, self._is_deep = hashlib.sha256(), False, False
        by_size, animations = defaultdict(list), []
        for path in paths:
            header = read_header(path, is_colour)
            digest.update(header.checksum)
            is_colour, self._is_deep = header.is_colour, self._is_deep or header.is_deep
            animations += [path] * header.is_animated
            if size is None:
                check_image_shape((3 if is_colour else 1, *header.size), path)
                by_size[header.size].append(path)
        if size is None:
            size, *others = sorted(by_size, key=lambda own: -len(by_size[own]))
            if others:
                raise size_error(by_size[others[-1]][0], others[-1], size)
        self.shape = (len(paths), 3 if is_colour else 1, *size)
        check_image_shape(self.shape[1:], paths[0])
        self._digest = digest.digest()
        self._cache = RowCache(self.shape, np.float32 if self._is_deep else np.uint8)
        self.notes = []
        if animations:
            count, first = len(animations), animations[0]
            self.notes += [f"First frame only: {count:,} animation(s), such as {first}"]

    def read(self, positions: np.ndarray) -> np.ndarray:
        return unit_range(self._cache.read(positions, self._decoded))

    def digest(self) -> bytes:
        return self._digest

    def _decoded(self, position: int) -> np.ndarray:
        image = read_image(self._paths[position], self.shape[1], self._size)
        if image.shape != self.shape[1:]:
            raise size_error(self._paths[position], image.shape[1:], self.shape[2:])
        return unit_range(image) if self._is_deep else image
