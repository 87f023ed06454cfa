"""`lgan sample`, `impute` and `export`, which need a trained model and no Lightning."""

import argparse
import os
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import yaml

from lgan.cli import conditions
from lgan.encoding import Encoding, ImageEncoding, LabelEncoding
from lgan.encoding.arrays import as_array
from lgan.encoding.tabular import is_table
from lgan.errors import InputError
from lgan.imagefiles.writing import write_folder, write_grid
from lgan.model import Model, load
from lgan.runs.folder import RunFolder
from lgan.tables import ReadOptions, write_samples

Names = Sequence[Any] | None
PICTURES = (".png", ".jpg", ".jpeg")
DATA_PATHS = ("path", "validation", "images", "given", "folder")


class _Parser(argparse.ArgumentParser):
    """The arguments that these commands share."""

    def __init__(self, command: str, description: str, out: str) -> None:
        super().__init__(prog=f"lgan {command}", description=description, allow_abbrev=False)
        self.add_argument("model", metavar="DIR|FILE", help="a run folder, checkpoint or model")
        self.add_argument("--out", required=True, metavar="FILE", help=out)
        self.add_argument("--module", metavar="CLASS", help="the subclass that trained the model")
        self.add_argument("--operator", metavar="FUNCTION", help="an inverse problem's, if yours")
        for name in ("generator", "latent"):
            own = f"your own {name}, as file.Class or {{class_path: ..., init_args: ...}}"
            self.add_argument(f"--{name}", type=yaml.safe_load, metavar="CLASS", help=own)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def sample(arguments: list[str]) -> None:
    options = _sample_parser().parse_args(arguments)
    out = Path(options.out).expanduser()
    _refuse_overwriting(out, [options.model, *(options.given or [])], _run_files(options.model))
    model = _load(options)
    if options.measure and model.measure is None:
        raise InputError("--measure needs the model of an inverse problem, with its operator.")
    if not options.given:
        conditions.refuse_unused(options, "there is no --given")
    if not options.independent and (options.given or model.y_encoding is not None):
        raise InputError("--no-independent is for samples without conditions. Leave it out.")
    chunks, names = _draw(model, options)
    _write(options.out, chunks, model.x_encoding, names, options.n)
    each = f" for each of {len(names):,} conditions" if names and len(names) > 1 else ""
    print(f"Wrote {options.n:,} sample{'s' * (options.n > 1)}{each} to {options.out}")


def _draw(model: Model, options: argparse.Namespace) -> tuple[Iterator[Any], Names]:
    """The samples in blocks, and a name for each condition that was given."""
    y, n, seed = model.y_encoding, options.n, options.seed
    if options.given:
        given, names = conditions.read_given(options, model)
        return model.sample_chunks(n, given, seed), names
    if y is None:
        return model.sample_chunks(n, None, seed, independent=options.independent), None
    if isinstance(y, LabelEncoding) and isinstance(model.x_encoding, ImageEncoding):
        # n images in all, as an unconditional model would give them.
        labels = conditions.drawn_classes(y, n, seed)
        return (block[:, 0] for block in model.sample_chunks(1, labels, seed)), None
    raise InputError(f"This model is conditional: pass --given with {conditions.wanted(model)}.")


def _write(name: str, chunks: Iterator[Any], encoding: Encoding, names: Names, n: int) -> None:
    """Write n samples for each condition. Pictures get a row or a sub-folder for each."""
    out = Path(name).expanduser()
    suffix = out.suffix.lower()
    is_folder = name.endswith(("/", os.sep)) or out.is_dir() or not suffix
    if not isinstance(encoding, ImageEncoding) or not (is_folder or suffix in PICTURES):
        write_samples(out, chunks if names is None else _laid_out(chunks, n, suffix == ".npy"))
        return
    blocks = (as_array(chunk).reshape(-1, *encoding.shape) for chunk in chunks)
    groups = list(map(str, names or [""]))
    if suffix == ".png":
        write_grid(out, blocks, encoding, n * len(groups), n if min(n, len(groups)) > 1 else None)
    elif is_folder:
        write_folder(out, blocks, encoding, groups, n)
    else:
        raise InputError(f"--out {out}: pictures are written as PNG. Name a .png, or a FOLDER/.")


def _sample_parser() -> _Parser:
    formats = ".csv, .tsv, .parquet, .npy or .xlsx; for images also a .png grid or a new FOLDER/"
    parser = _Parser("sample", "Write samples to a file.", formats)
    add = parser.add_argument
    add("-n", type=int, required=True, help="how many, for each condition if any")
    add(
        "--given",
        nargs="+",
        action="extend",
        help="a file with one condition a row, COLUMN=VALUE, labels, or image files",
    )
    add("--seed", type=int, help="the same seed gives the same samples")
    add(
        "--independent",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="draw unconditional samples independently, which is the default, or stratify them",
    )
    add("--resize", action="store_true", help="resize and crop the image files of --given")
    add("--measure", action="store_true", help="--given holds clean images: apply the operator")
    _add_reading(parser, "--given")
    return parser


def _add_reading(parser: _Parser, file: str) -> None:
    reading = parser.add_argument_group(f"how to read {file}, where the file leaves it open")
    for field in fields(ReadOptions):
        kind: Any = int if field.type is int else _flag if field.type == bool | None else str
        reading.add_argument(f"--{field.name}", type=kind, default=field.default)


def impute(arguments: list[str]) -> None:
    parser = _Parser(
        "impute", "Fill each hole of a table with a draw.", ".csv, .tsv, .parquet or .xlsx"
    )
    parser.add_argument("table", metavar="TABLE", help="a file with the model's columns")
    parser.add_argument("--seed", type=int, help="the same seed gives the same draws")
    _add_reading(parser, "TABLE")
    options = parser.parse_args(arguments)
    out = Path(options.out).expanduser()
    _refuse_overwriting(out, [options.model, options.table], _run_files(options.model))
    model, table = _load(options), conditions.read_with_options(options.table, options)
    filled = model.impute(table, options.seed)
    write_samples(out, [filled])
    count = int(table.isna().sum().sum() - filled.isna().sum().sum())
    print(f"Filled {count:,} hole{'s' * (count != 1)}, and wrote {options.out}")


def export(arguments: list[str]) -> None:
    parser = _Parser("export", "Export the sampler with torch.export.", "a .pt2 file")
    options = parser.parse_args(arguments)
    _load(options).export(options.out)
    print(f"Wrote {options.out}")


def _load(options: argparse.Namespace) -> Model:
    return load(options.model, options.module, options.operator, options.generator, options.latent)


def _run_files(model: str) -> list[Any]:
    """The training data and the metrics of the run that a model lies in, if it lies in one."""
    path = Path(model).expanduser().absolute()
    for folder in map(RunFolder, (path, *path.parents[:2])):
        if folder.identity.is_file() and folder.config.is_file():
            data = folder.read_config().get("data", {}).get("init_args", {})
            paths = (data.get(name) for name in DATA_PATHS)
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
