"""`lgan test` and `lgan report`, which put a trained model beside its data."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml
from lightning.pytorch import Trainer

from lgan import data as data_modules
from lgan import modules
from lgan.cli.arguments import Arguments
from lgan.cli.foreign import distrusting
from lgan.cli.lightning import CommandLine
from lgan.cli.vetting import Vetting
from lgan.data import DataModule
from lgan.errors import InputError
from lgan.metrics.verdicts import verdict
from lgan.model.files import named_parts
from lgan.model.storage import read_file
from lgan.modules import BaseGAN
from lgan.runs.folder import RunFolder
from lgan.runs.kept import KeptDataModule
from lgan.runs.trainers import build_trainer, contained_lightning
from lgan.runs.training import RECORD_KEY
from lgan.tables import ReadOptions
from lgan.training.devices import cuda_fault

# The only classes that a checkpoint may name. Of a module, the name alone reaches the parser.
OWN_MODULES = (
    modules.SinkhornGAN,
    modules.TableGAN,
    modules.KernelScoreGAN,
    modules.ConditionalWGAN,
    modules.ImageGAN,
    modules.InverseGAN,
    modules.InverseWGAN,
)
OWN_DATA = (
    data_modules.FileDataModule,
    data_modules.HelixDataModule,
    data_modules.ImageDataModule,
    data_modules.MixtureDataModule,
    data_modules.SbibmDataModule,
    data_modules.SpiralDataModule,
    data_modules.SwissRollDataModule,
    KeptDataModule,
)


@dataclass
class Trained:
    """A trained module and the data to judge it on.

    Attributes:
        folder: Its run folder, unless it has none or this is other data than the run's.
        options: The Trainer's.
    """

    module: BaseGAN
    data: DataModule
    checkpoint: Path
    folder: RunFolder | None
    options: dict[str, Any]


def test(words: list[str]) -> None:
    with _opened("test", Arguments.split(words)) as trained:
        trainer = build_trainer(trained.options)
        judge(trainer, trained.module, trained.data, trained.folder, trained.checkpoint)


def report(words: list[str]) -> None:
    arguments = Arguments.split(words)
    out = arguments.take("--out")
    if out is not None and Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {out} must end in .html.")
    with _opened("report", arguments) as trained:
        from lgan.report import write_report

        cuda_fault()  # A report has no Trainer to hide a card that would fail its optimisers.
        folder = trained.folder
        if out is None and folder is None:
            raise InputError("This report belongs in no run folder: name its file with --out.")
        metrics = folder.metrics if folder and folder.metrics.exists() else None
        path = folder.report if folder and out is None else Path(str(out))
        print(f"Report: {write_report(trained.module, trained.data, metrics, path)}")


def judge(
    trainer: Trainer, module: BaseGAN, data: DataModule, folder: RunFolder | None, checkpoint: Path
) -> None:
    """Run the test, print its verdict, and write the results into any folder."""
    trainer.test(module, datamodule=data, verbose=False)
    if not trainer.is_global_zero:
        return
    logged = trainer.callback_metrics.items()
    results = {name.removeprefix("test/"): float(value) for name, value in logged}
    print(*(sentences := verdict(results)), sep="\n")
    if folder:
        figures = {name: value if math.isfinite(value) else None for name, value in results.items()}
        folder.write_json(
            folder.test, figures | {"verdict": sentences, "checkpoint": checkpoint.name}
        )
        print(f"Results: {folder.test}")


@contextmanager
def _opened(command: str, arguments: Arguments) -> Iterator[Trained]:
    """All of a command belongs in this block, outside which an import could reach the folder."""
    if arguments.asks_for_help:
        CommandLine(command, arguments)
    checkpoint, folder, is_named = _locate(command, arguments)
    source = folder.config if folder and is_named else checkpoint
    written = [folder.test, folder.report] if folder else []
    with distrusting(arguments, source, folder, written), contained_lightning():
        yield _open(command, arguments, checkpoint, folder, is_named)


def _open(
    command: str, arguments: Arguments, checkpoint: Path, folder: RunFolder | None, is_named: bool
) -> Trained:
    named = {name: arguments.take(f"--{name}") for name in ("operator", "generator", "latent")}
    for name, _ in arguments.options:
        if name.startswith(("--model.", "--particles", "--seed", "--run_dir", "--wandb")):
            raise InputError(f"{name} is settled by training, so lgan {command} doesn't take it.")
    contents = read_file(checkpoint)
    record, other_data = contents.get(RECORD_KEY, {}), arguments.sets("data")
    saved: dict[str, Any]
    if folder and is_named:
        config = folder.read_config()
        saved = {key: config[key] for key in ("model", "data", "python_path") if key in config}
    else:
        saved = _from_checkpoint(contents, arguments)
        if folder:
            folder.relocate(saved.get("data"))
    arguments.add_saved(_importable(saved, arguments))
    line = CommandLine(command, arguments)
    data, options = line.build("data", "trainer")
    in_config = saved.get("model") if folder and is_named else None
    changes = _own_parts(named, in_config, contents["lgan"], arguments.vetting)
    module = resolve_name(line.config.model.class_path).rebuild(contents["lgan"], **changes)
    module.model.eval()
    if record.get("fingerprint") != data.fingerprint():
        if not other_data:
            option = "images" if isinstance(data, data_modules.ImageDataModule) else "path"
            raise InputError(
                "The data has changed since training, so its test rows may have been trained on. "
                f"Restore it, or name other data with --data.{option}."
            )
        print("This may not be the run's data: the result holds only if its test rows are new.")
        folder = None
    return Trained(module, data, checkpoint, folder, options)


def _own_parts(
    named: dict[str, str | None], config: Any, model: dict[str, Any], vetting: Vetting | None
) -> dict[str, Any]:
    """The user's own operator and networks: those that they name, or that their config does."""
    own = {*model["origin"]["recipe"]["parts"]}
    saved = config.get("init_args", {}) if isinstance(config, dict) else {}
    own |= {"operator"} if isinstance(saved.get("operator"), str) else set()
    in_config = {name: saved.get(name) for name in own}
    for name, text in named.items():
        # These are built here, and the parser may never have seen them.
        if vetting and not text and (part := in_config.get(name)) is not None:
            vetting.check_name(part.get("class_path") if isinstance(part, dict) else part)
    return named_parts(
        model,
        **{k: yaml.safe_load(text) if text else in_config.get(k) for k, text in named.items()},
    )


def _locate(command: str, arguments: Arguments) -> tuple[Path, RunFolder | None, bool]:
    """The checkpoint, its run folder if it lies in one, and whether the user named that folder."""
    file = arguments.take("--ckpt_path")
    if not (file or arguments.paths):
        raise InputError(f"Name a run folder (lgan {command} DIR), or a file with --ckpt_path.")
    path = Path(arguments.paths[0] if arguments.paths else str(file)).expanduser()
    if path.is_dir() or (arguments.paths and (file or not path.exists())):
        named = RunFolder.existing(path)
        return Path(file) if file and arguments.paths else named.last, named, True
    around = RunFolder(path.absolute().parent.parent)
    is_inside = path.absolute().parent == around.checkpoints and around.config.is_file()
    return path, around if is_inside else None, False


def _importable(saved: dict[str, Any], arguments: Arguments) -> dict[str, Any]:
    """Drop the saved module if the user names one, so that the saved one is never imported."""
    if arguments.names_class("model"):
        return {key: value for key, value in saved.items() if key != "model"}
    model = saved.get("model")
    name = model.get("class_path") if isinstance(model, dict) else None
    if not isinstance(name, str):
        raise InputError("The run's config has no model.class_path. Name the class with --model.")
    if name.startswith("__main__."):
        raise InputError(
            f"{name} was defined in a script or notebook. Put it in a file, and name it with "
            f"--model FILE.{name.rpartition('.')[2]}."
        )
    return saved


def _from_checkpoint(contents: dict[str, Any], arguments: Arguments) -> dict[str, Any]:
    """The config that a checkpoint implies, with nothing in it that the parser would import."""
    saved: dict[str, Any] = {}
    name = contents["lgan"]["origin"]["class"]
    if own := _own_class(name, OWN_MODULES):
        saved["model"] = {"class_path": own}
    elif not arguments.names_class("model"):
        raise InputError(f"This checkpoint needs your class. If you trust it: --model {name}.")
    if arguments.names_class("data"):
        return saved
    if (data := contents.get(RECORD_KEY, {}).get("data")) is None:
        raise InputError("This file doesn't say what it was trained on. Name the data with --data.")
    own, values = _own_class(data["class_path"], OWN_DATA), dict(data.get("init_args", {}))
    read = values.get("read") or {}
    is_plain = isinstance(read, dict) and set(read) <= set(asdict(ReadOptions()))
    is_plain = is_plain and all(_is_text(values.get(name)) for name in ("images", "given"))
    if own is None or not (is_plain and _only_numbers(values.get("bounds"))):
        raise InputError(
            f"This checkpoint's data needs {data['class_path']}. If you trust it, name the run "
            "folder in place of the checkpoint, or its config.yaml with --config."
        )
    return saved | {"data": {"class_path": own, "init_args": values}}


def _own_class(path: str, classes: tuple[type, ...]) -> str | None:
    """The full path of the class that `path` names, if it is one of these."""
    for own in classes:
        if path.startswith("lgan.") and path.endswith(f".{own.__name__}"):
            return f"{own.__module__}.{own.__name__}"
    return None


def _is_text(value: Any) -> bool:
    """Whether the parser would take this for a path, and not follow it to a class."""
    try:
        return value is None or (isinstance(value, str) and yaml.safe_load(value) == value)
    except yaml.YAMLError:
        return False


def _only_numbers(value: Any) -> bool:
    """bounds takes any type, and in such an option the parser follows text to a class."""
    if isinstance(value, dict | list):
        return all(map(_only_numbers, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, int | float)
