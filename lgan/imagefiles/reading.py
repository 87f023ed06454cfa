"""One image file: what its header says, and its pixels as a viewer shows them."""

import os
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from lgan.errors import InputError
from lgan.imagefiles.resizing import Size, resized

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
WHITE = 255
_DEEP_WHITE = 65535
_GREY_MODES = ("1", "L", "LA", "La")
# A change anywhere in these compressed streams moves their length or their last bytes.
_ENDINGS = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9", "MPO": b"\xff\xd9"}
_HASHED_BYTES = 2**16


class Header(NamedTuple):
    """`size` is (height, width) once the image is upright. `checksum` changes with the file."""

    size: Size
    is_colour: bool
    is_deep: bool
    is_animated: bool
    checksum: bytes


def read_header(path: str, known_colour: bool = False) -> Header:
    """Decodes only files that show no ending, and palette images unless `known_colour`."""
    with _opened(path) as (file, image):
        width, height = image.size
        # PNG's own getexif would decode the pixels, and TIFF's size is upright already.
        turn = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        is_turned = image.format != "TIFF" and turn in (5, 6, 7, 8)
        has_frames = getattr(image, "is_animated", False) and image.format != "MPO"
        if has_frames and image.format == "TIFF":
            _refuse_stack(image, path)
        checksum, looks_whole = _checksum(file, image)
        if not looks_whole:  # Image.verify would pass a cut JPEG, BMP, GIF or TIFF.
            image.load()
        size = (width, height) if is_turned else (height, width)
        is_animated = has_frames and image.format != "TIFF"
        return Header(size, known_colour or is_colour(image), is_deep(image), is_animated, checksum)


def read_image(path: str, channels: int, size: Size | None) -> np.ndarray:
    """The first frame as (channels, H, W): see `pixels`. With `size`, resized and cropped."""
    with _opened(path) as (_, image):
        if size is not None:  # A JPEG decodes several times faster at a fraction of its size.
            image.draft(None, (2 * max(size), 2 * max(size)))
        return resized(pixels(image, channels, path)[None], size)[0]


def pixels(image: Image.Image, channels: int, name: str) -> np.ndarray:
    """Upright, over white where transparent. uint8, or float32 in [0, 1] if it has more bits."""
    image = ImageOps.exif_transpose(image)
    if is_deep(image):
        stored = np.asarray(image, np.float32)
        values = stored / (1 if image.mode == "F" else _DEEP_WHITE)
        if not 0 <= values.min() <= values.max() <= 1:
            raise InputError(
                f"{name} holds values from {stored.min():g} to {stored.max():g}, which are no "
                "shades from black to white. Save such data as an .npy array."
            )
        return np.repeat(values[None], channels, 0)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    converted = np.atleast_3d(np.array(image.convert("L" if channels == 1 else "RGB")))
    return np.moveaxis(converted, 2, 0)


def unit_range(values: np.ndarray) -> np.ndarray:
    """What `pixels` gives, as float32 in [0, 1]."""
    return np.divide(values, WHITE, dtype=np.float32) if values.dtype == np.uint8 else values


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def is_colour(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):  # Optimisers save grey images with a palette.
        return bool(np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any())
    return not (image.mode in _GREY_MODES or is_deep(image))


@contextmanager
def _opened(path: str) -> Iterator[tuple[BinaryIO, Image.Image]]:
    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            # Pillow remarks on odd EXIF tags and on large photographs, without naming the file.
            warnings.simplefilter("ignore")
            yield file, Image.open(file, formats=_readable_formats())
    except InputError:
        raise
    except Exception as error:  # A damaged file can fail in any way, in any of Pillow's decoders.
        if isinstance(error, UnidentifiedImageError):
            cause = "it is damaged, empty or of an unknown format"
        else:
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(
            f"{path} can't be read as an image ({cause}). Replace it, or remove it."
        ) from None


@cache
def _readable_formats() -> list[str]:
    """Pillow picks a decoder by content, and some of its others start outside programs."""
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


def _checksum(file: BinaryIO, image: Image.Image) -> tuple[bytes, bool]:
    """A checksum that needs no decoding, and whether the file surely runs to its end."""
    length, ending = file.seek(0, os.SEEK_END), _ENDINGS.get(image.format or "")
    file.seek(max(0, length - _HASHED_BYTES) if ending else 0)
    crc, last = 0, b""
    while block := file.read(_HASHED_BYTES):
        crc, last = zlib.crc32(block, crc), block
    return f"{length} {crc} ".encode(), ending is not None and last.endswith(ending)


def _refuse_stack(image: Image.Image, path: str) -> None:
    """A smaller second page is a thumbnail. One of the same size is data that would be lost."""
    first = image.size
    image.seek(1)
    if image.size == first:
        raise InputError(
            f"{path} has several pages, which could be channels, slices or separate images. "
            "Save one image a file, or all as an .npy array (N, C, H, W)."
        )
    image.seek(0)
