"""`lgan sample` and `lgan export`, which need a trained model and no Lightning."""

import argparse
import os
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from lgan.encoding import ImageEncoding, LabelEncoding, TableEncoding
from lgan.encoding.names import listing
from lgan.encoding.table import is_table
from lgan.errors import InputError
from lgan.model import Model, load
from lgan.runs.folder import RunFolder
from lgan.tables import ReadOptions, read_table, write_samples


class _Parser(argparse.ArgumentParser):
    """The arguments that both commands have."""

    def __init__(self, command: str, description: str, out: str) -> None:
        super().__init__(prog=f"lgan {command}", description=description, allow_abbrev=False)
        self.add_argument("model", metavar="DIR|FILE", help="a run folder, checkpoint or model")
        self.add_argument("--out", required=True, metavar="FILE", help=out)
        self.add_argument("--module", metavar="CLASS", help="the subclass that trained the model")
        self.add_argument("--operator", metavar="FUNCTION", help="an inverse problem's, if yours")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def sample(arguments: list[str]) -> None:
    options = _sample_parser().parse_args(arguments)
    out = Path(options.out).expanduser()
    _refuse_overwriting(out, [options.model, *(options.given or [])], _run_files(options.model))
    model = _load(options)
    if options.measure and model.measure is None:
        raise InputError("--measure needs the model of an inverse problem, with its operator.")
    x, y = model.x_encoding, model.y_encoding
    is_folder = options.out.endswith(("/", os.sep)) or out.is_dir() or not out.suffix
    given, names = _read_given(options, model) if options.given else (None, None)
    chunks: Iterator[Any]
    if given is None and isinstance(x, ImageEncoding) and isinstance(y, LabelEncoding):
        chunks = _of_all_classes(model, y, options)
    else:
        if y is not None and given is None:
            raise InputError(f"This model is conditional: pass --given with {_wanted(model)}.")
        chunks = model.sample_chunks(options.n, given, options.seed, options.independent)
    if isinstance(x, ImageEncoding) and (is_folder or out.suffix.lower() == ".png"):
        from lgan.cli.image_samples import write_pictures

        write_pictures(out, chunks, x, names, options.n)
    elif isinstance(x, ImageEncoding) and out.suffix.lower() in (".jpg", ".jpeg"):
        raise InputError(f"--out {out}: pictures are written as PNG. Name a .png, or a FOLDER/.")
    elif names is None:
        write_samples(out, chunks)
    else:
        write_samples(out, _laid_out(chunks, options.n, out.suffix.lower() == ".npy"))
    each = f" for each of {len(names):,} conditions" if names and len(names) > 1 else ""
    print(f"Wrote {options.n:,} sample{'s' * (options.n > 1)}{each} to {options.out}")


def _wanted(model: Model) -> str:
    """What --given takes for this model, in words."""
    y = model.y_encoding
    if isinstance(y, TableEncoding):
        return f"a file that has the columns {listing(column.name for column in y.columns)}"
    if isinstance(y, LabelEncoding):
        return f"some of the labels {listing(y.labels)}"
    if model.measure is not None:
        return "measurements, or with clean images and --measure"
    return "a file that has one condition in each row"


def _sample_parser() -> _Parser:
    formats = ".csv, .tsv, .parquet, .npy or .xlsx; for images also a .png grid or a new FOLDER/"
    parser = _Parser("sample", "Write samples to a file.", formats)
    add = parser.add_argument
    add("-n", type=int, required=True, help="how many, for each condition if any")
    add("--given", nargs="+", help="a file with one condition a row, labels, or image files")
    add("--seed", type=int, help="the same seed gives the same samples")
    add("--independent", action="store_true", help="don't stratify the samples")
    add("--resize", action="store_true", help="resize and crop the image files of --given")
    add("--measure", action="store_true", help="--given holds clean images: apply the operator")
    reading = parser.add_argument_group("how to read --given, where the file leaves it open")
    for field in fields(ReadOptions):
        kind: Any = int if field.type is int else _flag if field.type == bool | None else str
        reading.add_argument(f"--{field.name}", type=kind, default=field.default)
    return parser


def _read_given(options: argparse.Namespace, model: Model) -> tuple[Any, Sequence[Any]]:
    """The conditions, and a name for each."""
    words, y = options.given, model.y_encoding
    if y is None:
        raise InputError("This model was fitted without conditions, so it takes no --given.")
    if isinstance(y, LabelEncoding) and not Path(words[0]).expanduser().is_file():
        known = set(map(str, y.labels))
        labels = [part for word in words for part in ([word] if word in known else word.split(","))]
        return labels, labels
    given: Any
    paths = None
    if isinstance(y, ImageEncoding):
        from lgan.cli import image_samples

        paths = image_samples.image_paths(words)
    if paths:
        given = image_samples.read_given_images(paths, model, options.resize, options.measure)
    elif len(words) > 1:
        raise InputError(f"--given takes one file of conditions here, but got {' '.join(words)}.")
    else:
        settings = {field.name: getattr(options, field.name) for field in fields(ReadOptions)}
        given = read_table(words[0], **settings)
    if options.measure:
        given = image_samples.measured(given, model, options.seed)
    stems = [Path(path).stem for path in paths or []]
    if stems and len(set(stems)) == len(stems):
        return given, stems
    # A file may hold a lone image, whose length is not a count of conditions.
    return given, range(len(y.encode(given) if isinstance(y, ImageEncoding) else given))


def _of_all_classes(model: Model, y: LabelEncoding, options: argparse.Namespace) -> Iterator[Any]:
    """n images in all, as an unconditional model would give them."""
    from lgan.cli.image_samples import drawn_classes

    if options.n < 1:
        raise InputError(f"n must be a whole number of at least 1, but got {options.n}.")
    labels = drawn_classes(y, options.n, options.seed)
    return (block[:, 0] for block in model.sample_chunks(1, labels, options.seed))


def export(arguments: list[str]) -> None:
    parser = _Parser("export", "Export the sampler with torch.export.", "a .pt2 file")
    options = parser.parse_args(arguments)
    _load(options).export(options.out)
    print(f"Wrote {options.out}")


def _load(options: argparse.Namespace) -> Model:
    return load(options.model, options.module, options.operator)


def _run_files(model: str) -> list[Any]:
    """The training data and the metrics of the run that a model lies in, if it lies in one."""
    path = Path(model).expanduser().absolute()
    for folder in map(RunFolder, (path, *path.parents[:2])):
        if folder.identity.is_file() and folder.config.is_file():
            data = folder.read_config().get("data", {}).get("init_args", {})
            paths = (data.get(name) for name in ("path", "images", "given", "folder"))
            return [*(path for path in paths if isinstance(path, str)), folder.metrics]
    return []


def _refuse_overwriting(out: Path, inputs: list[str], run_files: list[Any]) -> None:
    """Samples written into a training folder would count as data from then on."""
    target = out.resolve()
    is_input = any(Path(path).expanduser().resolve() == target for path in inputs)
    if is_input or any(target.is_relative_to(Path(path).resolve()) for path in run_files):
        raise InputError(
            f"--out {out} is also an input, of this command or of the run, or lies in one. "
            "Choose another name."
        )


def _laid_out(blocks: Iterator[Any], n: int, by_condition: bool) -> Iterator[Any]:
    """Conditional blocks as a row for each draw, or as whole conditions (conditions, n, ...)."""
    runs: list[Any] = []
    for block in blocks:
        if is_table(block):
            yield block
        elif not by_condition:
            yield block.reshape(-1, *block.shape[2:])
        else:
            runs.append(np.asarray(block))
            if sum(run.shape[1] for run in runs) == n:
                whole, runs = np.concatenate(runs, axis=1), []
                yield whole


def _flag(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected true or false, but got {text!r}")
    return text.lower() == "true"
