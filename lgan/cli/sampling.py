"""`lgan sample` and `lgan export`, which need a trained model and no Lightning."""

import argparse
import pkgutil
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from lgan.errors import InputError
from lgan.model import Model, load
from lgan.runs.folder import RunFolder
from lgan.tables import ReadOptions, read_table, write_samples


class _Parser(argparse.ArgumentParser):
    """The arguments that both commands have."""

    def __init__(self, command: str, description: str, out: str) -> None:
        super().__init__(prog=f"lgan {command}", description=description, allow_abbrev=False)
        self.add_argument("model", metavar="DIR|FILE", help="a run folder, checkpoint or model")
        self.add_argument("--out", type=Path, required=True, metavar="FILE", help=out)
        self.add_argument("--module", metavar="CLASS", help="the subclass that trained the model")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def sample(arguments: list[str]) -> None:
    parser = _Parser("sample", "Write samples to a file.", ".csv, .tsv, .parquet, .npy or .xlsx")
    parser.add_argument("-n", type=int, required=True, help="how many, for each condition if any")
    parser.add_argument("--given", type=Path, metavar="FILE", help="the conditions, one a row")
    parser.add_argument("--seed", type=int, help="the same seed gives the same samples")
    parser.add_argument("--independent", action="store_true", help="don't stratify the samples")
    reading = parser.add_argument_group("how to read --given, where the file leaves it open")
    for field in fields(ReadOptions):
        kind: Any = int if field.type is int else _flag if field.type == bool | None else str
        reading.add_argument(f"--{field.name}", type=kind, default=field.default)
    options = parser.parse_args(arguments)
    _refuse_overwriting(options.out, options.model, options.given, *_run_files(options.model))
    model, given = _load(options), None
    if model.conditional != (options.given is not None):
        raise InputError(
            "This model is conditional: name a file of conditions with --given."
            if model.conditional
            else "This model was fitted without conditions, so it takes no --given."
        )
    if options.given is not None:
        settings = {field.name: getattr(options, field.name) for field in fields(ReadOptions)}
        given = read_table(options.given, **settings)
    chunks = model.sample_chunks(options.n, given, options.seed, options.independent)
    if given is not None:
        chunks = _laid_out(chunks, options.n, options.out.suffix.lower() == ".npy")
    write_samples(options.out, chunks)
    each = "" if given is None else f" for each of {len(given):,} conditions"
    print(f"Wrote {options.n:,} samples{each} to {options.out}")


def export(arguments: list[str]) -> None:
    parser = _Parser("export", "Export the sampler with torch.export.", "a .pt2 file")
    options = parser.parse_args(arguments)
    if options.out.suffix != ".pt2":
        raise InputError(f"--out {options.out} must end in .pt2.")
    from lgan.model.export import export as export_model

    export_model(_load(options), options.out)
    print(f"Wrote {options.out}")


def _load(options: argparse.Namespace) -> Model:
    if options.module is None:
        return load(options.model)
    try:
        module = pkgutil.resolve_name(options.module)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--module {options.module} can't be imported: {error}.") from error
    if not hasattr(module, "rebuild"):
        raise InputError(f"--module {options.module} is not the class of an lgan module.")
    return load(options.model, module)


def _run_files(model: str) -> list[Any]:
    """The training file and the metrics of the run that a model lies in, if it lies in one."""
    path = Path(model).expanduser().absolute()
    for folder in map(RunFolder, (path, *path.parents[:2])):
        if folder.identity.is_file() and folder.config.is_file():
            data = folder.read_config().get("data", {})
            return [data.get("init_args", {}).get("path"), folder.metrics]
    return []


def _refuse_overwriting(out: Path, *inputs: Any) -> None:
    if any(path and Path(path).resolve() == out.resolve() for path in inputs):
        raise InputError(
            f"--out {out} is also an input, of this command or of the run. Choose another name."
        )


def _laid_out(blocks: Iterator[Any], n: int, by_condition: bool) -> Iterator[Any]:
    """Conditional blocks as a row for each draw, or as whole conditions (conditions, n, ...)."""
    runs: list[Any] = []
    for block in blocks:
        if hasattr(block, "columns"):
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
