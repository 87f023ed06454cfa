"""The DataModule that the path in `lgan fit PATH` stands for."""

from pathlib import Path
from typing import Any

from lgan.cli.arguments import Arguments
from lgan.data.images import holds_images
from lgan.errors import InputError
from lgan.imagefiles.archives import is_array_file

_IMAGE_OPTIONS = ("--data.size", "--data.labels", "--data.given")
_READ_PREFIX = "--data.read."
_ARRAY_OPTION = f"{_READ_PREFIX}array"


def add_source(arguments: Arguments, path: Path) -> None:
    """Images where the path holds them or an option implies them, and otherwise a table."""
    options = dict(arguments.options)
    if named := options.get("--data") or options.get("--data.class_path"):
        is_images = named.endswith("ImageDataModule")
    else:
        is_implied = any(name in options for name in _IMAGE_OPTIONS)
        if "--data.given" in options and path.is_file() and not is_array_file(path):
            raise InputError(
                "--given is for images. For a table, name the columns to generate with --target: "
                "the others are then given."
            )
        is_images = is_implied or holds_images(path, options.get(_ARRAY_OPTION))
    source: dict[str, Any]
    if is_images:
        for name in options:
            is_used = name == _ARRAY_OPTION and path.suffix.lower() == ".npz"
            if name.startswith(_READ_PREFIX) and not is_used:
                raise InputError(
                    f"--{name.removeprefix(_READ_PREFIX)} has no meaning for the images in {path}. "
                    "Leave it out."
                )
        if array := arguments.take(_ARRAY_OPTION):
            arguments.options.append(("--data.array", array))
        images = str(path.absolute())
        source = {"class_path": "lgan.data.ImageDataModule", "init_args": {"images": images}}
    else:
        source = {"class_path": "lgan.data.FileDataModule", "init_args": {"path": str(path)}}
    arguments.configs.append({"data": source})
    arguments.name = path.absolute().stem
