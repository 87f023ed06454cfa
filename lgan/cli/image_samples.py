"""What `lgan sample` does for a model of images: reads --given, and writes pictures."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lgan.encoding import ImageEncoding, LabelEncoding
from lgan.encoding.arrays import as_array
from lgan.errors import InputError
from lgan.imagefiles.folders import ImageFolder, is_image_file
from lgan.imagefiles.reading import read_header, read_image, unit_range
from lgan.imagefiles.writing import write_folder, write_grid
from lgan.model import Model
from lgan.randomness import random_stream

MOST_GIVEN_VALUES = 2**29


def image_paths(words: list[str]) -> list[str] | None:
    """The image files that these words name, if each is an image or a folder of them."""
    paths: list[str] = []
    for path in (Path(word).expanduser() for word in words):
        if path.is_dir():
            folder = ImageFolder(path)
            paths += map(folder.path, folder.names)
        elif is_image_file(path):
            paths.append(str(path))
        else:
            return None
    return paths


def read_given_images(paths: list[str], model: Model, resize: bool, clean: bool) -> np.ndarray:
    """Image files in the units of the model's conditions or, if they are `clean`, of its x."""
    wanted = model.x_encoding if clean else model.y_encoding
    if (
        not isinstance(wanted, ImageEncoding)
        or len(wanted.shape) != 3
        or wanted.shape[0] not in (1, 3)
    ):
        raise InputError(
            "This model's conditions are not grey or colour images. Give an .npy file of them"
            + ", or clean images with --measure." * (model.measure is not None)
        )
    channels, height, width = wanted.shape
    if len(paths) * channels * height * width > MOST_GIVEN_VALUES:
        raise InputError(f"{len(paths):,} images are too many for one --given. Give them in parts.")
    for path in paths:
        if (size := read_header(path).size) != (height, width) and not resize:
            raise InputError(
                f"{path} is {size[0]} high and {size[1]} wide, but the model takes {height} and "
                f"{width}. Pass --resize to resize and crop it."
            )
    # A measurement is in the units of the images that were measured.
    units = wanted if model.measure is None else model.x_encoding
    assert isinstance(units, ImageEncoding)
    white = _white(units)
    return white * np.stack([unit_range(read_image(p, channels, (height, width))) for p in paths])


def measured(images: Any, model: Model, seed: int | None) -> torch.Tensor:
    """What the model's operator makes of clean images."""
    assert model.measure is not None
    assert isinstance(model.x_encoding, ImageEncoding)
    return model.measure(model.x_encoding.read(images).float(), _random(seed, "measurements"))


def drawn_classes(encoding: LabelEncoding, n: int, seed: int | None) -> np.ndarray:
    """n labels in a random order, as near to the classes' shares in training as n allows."""
    random = _random(seed, "classes")
    levels = (torch.randperm(n, generator=random) + torch.rand((), generator=random)).double() / n
    return np.array(encoding.labels)[np.cumsum(encoding.shares[:-1]).searchsorted(levels.numpy())]


def write_pictures(
    out: Path, chunks: Iterator[Any], encoding: ImageEncoding, names: Sequence[Any] | None, n: int
) -> None:
    """n samples for each of the conditions that have these names: a row or a sub-folder each."""
    blocks = (as_array(chunk).reshape(-1, *encoding.shape) for chunk in chunks)
    if out.suffix.lower() != ".png":
        write_folder(out, blocks, encoding, list(map(str, names or [""])), n)
    elif names is None or len(names) == 1 or n == 1:
        write_grid(out, blocks, encoding, n * len(names or [""]), None)
    else:
        write_grid(out, blocks, encoding, n * len(names), n)


def _white(encoding: ImageEncoding) -> float:
    """What white in a file is in the units that the model was trained in."""
    if encoding.dtype in (np.uint8, np.uint16):
        return float(np.iinfo(encoding.dtype).max)
    low, high = encoding.value_range
    if low >= 0 and high <= 1:
        return 1.0
    raise InputError(
        f"This model was trained on values from {low:g} to {high:g}, and an image file doesn't "
        "say how its shades map to those. Give an .npy file."
    )


def _random(seed: int | None, stream: str) -> torch.Generator:
    return random_stream(torch.Generator().seed() if seed is None else seed, 0, stream)
