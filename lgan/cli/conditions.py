"""The conditions of `lgan sample`: what --given names, be it labels, a table or images."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lgan.encoding import ImageEncoding, LabelEncoding, Tabular
from lgan.encoding.names import listing
from lgan.errors import InputError
from lgan.imagefiles.folders import ImageFolder, is_image_file
from lgan.imagefiles.reading import read_header, read_image, unit_range
from lgan.model import Model, TableModel
from lgan.randomness import random_stream
from lgan.tables import ReadOptions, read_table

MOST_GIVEN_VALUES = 2**29
READ_OPTIONS = {field.name: field.default for field in fields(ReadOptions)}


def read_given(options: argparse.Namespace, model: Model) -> tuple[Any, Sequence[Any]]:
    """The conditions, and a name for each."""
    words, y = options.given, model.y_encoding
    are_values = all("=" in word and not Path(word).expanduser().is_file() for word in words)
    if are_values and isinstance(y or model.x_encoding, Tabular):
        refuse_unused(options, "--given holds values")
        return {name: value or None for name, _, value in (w.partition("=") for w in words)}, [0]
    if y is None and not isinstance(model, TableModel):
        raise InputError("This model was fitted without conditions, so it takes no --given.")
    if isinstance(y, LabelEncoding) and not Path(words[0]).expanduser().is_file():
        refuse_unused(options, "--given holds labels")
        known = set(map(str, y.labels))
        labels = [part for word in words for part in ([word] if word in known else word.split(","))]
        return labels, labels
    given: Any
    if paths := _image_paths(words) if isinstance(y, ImageEncoding) else None:
        refuse_unused(options, "--given holds image files", "resize", "measure")
        given = _read_images(paths, model, options.resize, options.measure)
    elif len(words) > 1:
        raise InputError(f"--given takes one file of conditions here, but got {' '.join(words)}.")
    else:
        refuse_unused(options, "--given holds no image files", "measure", *READ_OPTIONS)
        given = read_with_options(words[0], options)
    if options.measure:
        assert model.measure is not None
        clean = model.x_encoding.read(given).float()
        given = model.measure(clean, _random(options.seed, "measurements"))
    stems = [Path(path).stem for path in paths or []]
    if stems and len(set(stems)) == len(stems):
        return given, stems
    # A file may hold a lone image, whose length is not a count of conditions.
    return given, range(len(y.encode(given) if isinstance(y, ImageEncoding) else given))


def read_with_options(path: str, options: argparse.Namespace) -> Any:
    return read_table(path, **{name: getattr(options, name) for name in READ_OPTIONS})


def refuse_unused(options: argparse.Namespace, reason: str, *used: str) -> None:
    """Options about the files of --given are errors where there are no such files."""
    for name, default in {**READ_OPTIONS, "resize": False, "measure": False}.items():
        if name not in used and getattr(options, name) != default:
            raise InputError(f"--{name} would have no effect, because {reason}. Leave it out.")


def wanted(model: Model) -> str:
    """What --given takes for this model, in words."""
    y = model.y_encoding
    if isinstance(y, Tabular):
        return f"a file that has the columns {listing(column.name for column in y.columns)}"
    if isinstance(y, LabelEncoding):
        return f"some of the labels {listing(y.labels)}"
    if model.measure is not None:
        return "measurements, or with clean images and --measure"
    return "a file that has one condition in each row"


def drawn_classes(encoding: LabelEncoding, n: int, seed: int | None) -> np.ndarray:
    """n labels in a random order, as near to the classes' shares in training as n allows."""
    if n < 1:
        raise InputError(f"n must be a whole number of at least 1, but got {n}.")
    random = _random(seed, "classes")
    levels = (torch.randperm(n, generator=random) + torch.rand((), generator=random)).double() / n
    return np.array(encoding.labels)[np.cumsum(encoding.shares[:-1]).searchsorted(levels.numpy())]


def _image_paths(words: list[str]) -> list[str] | None:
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


def _read_images(paths: list[str], model: Model, resize: bool, clean: bool) -> np.ndarray:
    """Image files in the units of the model's conditions or, if they are `clean`, of its x."""
    encoding = model.x_encoding if clean else model.y_encoding
    if (
        not isinstance(encoding, ImageEncoding)
        or len(encoding.shape) != 3
        or encoding.shape[0] not in (1, 3)
    ):
        raise InputError(
            "This model's conditions are not grey or colour images. Give an .npy file of them"
            + ", or clean images with --measure." * (model.measure is not None)
        )
    channels, height, width = encoding.shape
    if len(paths) * channels * height * width > MOST_GIVEN_VALUES:
        raise InputError(f"{len(paths):,} images are too many for one --given. Give them in parts.")
    for path in paths:
        if (size := read_header(path).size) != (height, width) and not resize:
            raise InputError(
                f"{path} is {size[0]} high and {size[1]} wide, but the model takes {height} and "
                f"{width}. Pass --resize to resize and crop it."
            )
    # A measurement is in the units of the images that were measured.
    units = encoding if model.measure is None else model.x_encoding
    assert isinstance(units, ImageEncoding)
    white = _white(units)
    return white * np.stack([unit_range(read_image(p, channels, (height, width))) for p in paths])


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
