"""Writes samples as 8-bit PNG files: one grid, or a folder. No image of the user's is replaced."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from lgan.atomic import replacing
from lgan.encoding import ImageEncoding
from lgan.errors import InputError
from lgan.imagefiles.reading import WHITE

MOST_GRID_PIXELS = 2**26
MOST_FOLDER_FILES = 1_000_000
_SOFTWARE = "lgan sample"
_GAP, _GAP_SHADE = 2, 128


def write_grid(
    path: Path, blocks: Iterable[Any], encoding: ImageEncoding, count: int, columns: int | None
) -> None:
    """Write `count` images, from blocks (n, C, H, W), row by row. By default the grid is square."""
    channels, height, width = _checked_shape(encoding)
    columns = columns or math.ceil(math.sqrt(count))
    down, across = height + _GAP, width + _GAP
    size = columns * across - _GAP, math.ceil(count / columns) * down - _GAP
    if math.prod(size) > MOST_GRID_PIXELS:
        raise InputError(
            f"A grid of {count:,} images passes the limit of {MOST_GRID_PIXELS:,} pixels. "
            "Lower -n, or write a folder or an .npy file."
        )
    if path.exists() and not _is_own(path):
        raise InputError(f"{path} exists, and lgan sample did not write it. Choose another name.")
    grid = Image.new("L" if channels == 1 else "RGB", size, (_GAP_SHADE,) * channels)
    for at, picture in enumerate(_pictures(blocks, encoding)):
        grid.paste(picture, (at % columns * across, at // columns * down))
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", _SOFTWARE)
    with replacing(path) as file:
        grid.save(file, "PNG", pnginfo=notes)


def write_folder(
    path: Path, blocks: Iterable[Any], encoding: ImageEncoding, groups: list[str], each: int
) -> None:
    """Write `each` images for every group, in a sub-folder of its name unless that is ""."""
    _checked_shape(encoding)
    if (count := len(groups) * each) > MOST_FOLDER_FILES:
        raise InputError(
            f"{count:,} files pass the limit of {MOST_FOLDER_FILES:,}. Write an .npy file."
        )
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(
            f"{path} is not an empty folder, and no image is replaced. Name a new one."
        )
    # A label is the user's text, and must not lead out of the folder.
    safe = {name: re.sub(r'^\.|[\x00-\x1f/\\:*?"<>|]', "_", name) for name in set(groups)}
    for at, picture in enumerate(_pictures(blocks, encoding)):
        folder = path / safe[groups[at // each]]
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / f"{at:0{len(str(count - 1))}}.png").open("xb") as file:
            picture.save(file, "PNG")


def _checked_shape(encoding: ImageEncoding) -> tuple[int, ...]:
    if encoding.shape[0] not in (1, 3):
        raise InputError(
            f"These images have {encoding.shape[0]} channels, and a picture has 1 or 3. "
            "Write an .npy file."
        )
    return encoding.shape


def _pictures(blocks: Iterable[Any], encoding: ImageEncoding) -> Iterator[Image.Image]:
    for block in blocks:
        shades = (np.asarray(block, float) - encoding.value_range[0]) / encoding.span
        for image in np.rint(WHITE * shades.clip(0, 1)).astype(np.uint8):
            yield Image.fromarray(image[0] if len(image) == 1 else np.moveaxis(image, 0, 2))


def _is_own(path: Path) -> bool:
    with suppress(OSError), Image.open(path, formats=["PNG"]) as image:
        return image.info.get("Software") == _SOFTWARE
    return False
