"""`lgan fit`."""

import inspect
import sys
from pathlib import Path
from shlex import quote

from lgan.cli.arguments import Arguments, presets
from lgan.cli.foreign import distrusting
from lgan.cli.judging import judge
from lgan.cli.lightning import CommandLine, build_data
from lgan.cli.resuming import check_resume
from lgan.cli.sources import add_source
from lgan.data import ImageDataModule
from lgan.deadline import timed_from_now
from lgan.errors import InputError
from lgan.modules import TableGAN
from lgan.runs.assembly import assemble, default_module, has_particles, module_of, summary
from lgan.runs.config import code_folders, data_paths, describe
from lgan.runs.folder import RunFolder
from lgan.runs.hints import module_options
from lgan.runs.trainers import contained_lightning
from lgan.runs.training import Run


@timed_from_now()
def fit(words: list[str]) -> None:
    arguments = Arguments.split(words)
    if arguments.asks_for_help:
        CommandLine("fit", arguments)
    if arguments.take("--ckpt_path"):
        raise InputError("A fit continues from its run folder: lgan fit --resume DIR.")
    if resume := arguments.take("--resume"):
        folder = RunFolder.existing(resume)
        with distrusting(arguments, folder.config, folder, folder.written_by_training()):
            arguments.add_saved(folder.read_config())
            _fit(arguments, folder)
    elif arguments.trust:
        raise InputError("--trust is for --resume. A config that you name is always trusted.")
    else:
        _fit(arguments, None)


def _fit(arguments: Arguments, resumed: RunFolder | None) -> None:
    _add_sources(arguments)
    data = build_data(arguments)
    if not arguments.names_class("model"):
        init = dict(arguments.options).get("--model.init")
        default = (
            default_module(data, _wants_particles(arguments))
            if init is None
            else type(module_of(init))
        )
        arguments.configs.insert(0, {"model": {"class_path": f"lgan.modules.{default.__name__}"}})
    line = CommandLine("fit", arguments)
    config = line.dump()
    if config["unrecorded"]:
        raise InputError(
            f"lgan.fit could not record {', '.join(config['unrecorded'])} in this config. "
            "Train from Python, or add what is missing to the config and empty its 'unrecorded'."
        )
    module, particles, options = line.build("model", "particles", "trainer")
    if resumed:
        check_resume(resumed, line, module, arguments.trust)
    asked = (particles or False) if arguments.sets("particles") else None
    if asked is False and module.init is not None and "--particles" not in dict(arguments.options):
        asked = None  # A run's config says null where init brought the latent.
    particles = assemble(module, data, options["callbacks"], asked, may_drop_labels=True)
    if isinstance(data, ImageDataModule):
        config["data"]["init_args"]["labels"] = data.labels
    config["particles"] = describe(particles)
    if has_particles(options["callbacks"]):
        del config["particles"]
    if paths := data_paths(data):
        config["data"]["init_args"] |= paths
    config["python_path"] = code_folders(config)
    run_dir = line.config.run_dir
    folder = resumed or (RunFolder(run_dir) if run_dir else RunFolder.new(arguments.name))
    with contained_lightning():
        _train(Run(folder, config, module, data, particles, options, resume=bool(resumed)))


def _wants_particles(arguments: Arguments) -> bool:
    """Whether the user has set particles, or an option of a module that a TableGAN lacks."""
    names = {name.split(".")[-1] for name, _ in arguments.options if name.startswith("--model.")}
    for config in arguments.configs:
        options = config.get("model") or {}
        names |= set(options.get("init_args", options))
    lacking = (names & set(module_options())) - set(inspect.signature(TableGAN).parameters)
    is_callback = "ParticleLatent" in str([arguments.options, arguments.configs])
    return arguments.sets("particles") or is_callback or bool(lacking)


def _add_sources(arguments: Arguments) -> None:
    """Add the data that FILE or a simulator stands for."""
    if arguments.paths:
        path = Path(arguments.paths[0]).expanduser()
        if not path.exists() and str(path) in presets():
            raise InputError(f"There is no file {path}. For the preset: lgan fit --config {path}.")
        add_source(arguments, path)
    if not arguments.names_class("data"):
        if "--data.simulator" not in dict(arguments.options):
            raise InputError(
                "There is no data. Name a file or a folder before any --target (lgan fit FILE), "
                "a function with --data.simulator, or a preset, as in --config spiral."
            )
        arguments.options.append(("--data", "lgan.data.SimulatorDataModule"))


def _train(run: Run) -> None:
    folder, trainer, data = run.folder, run.trainer, run.data
    say = print if trainer.is_global_zero else lambda *_, **__: None
    with run.opened():
        say(*summary(run.module, data), f"Run folder: {folder.path}", sep="\n", flush=True)
        try:
            run.fit()
        except SystemExit:  # A signal stopped it.
            say(f"To continue: lgan fit --resume {quote(str(folder.path))}", file=sys.stderr)
            raise
        name, steps = type(run.module).__name__, trainer.global_step
        if steps == run.first_step:
            say(f"The run had finished, at step {steps:,}. --trainer.max_steps can extend it.")
        else:
            resumed = f", of which {run.first_step:,} before resuming" if run.first_step else ""
            say(f"Trained {name} for {steps:,} steps{resumed}.")
        if len(data.test.x):
            judge(trainer, run.module, data, folder, folder.last)
        else:
            say("No rows were held out, so there is no test result.")
    if folder.picture.exists():
        say(f"Picture: {folder.picture}")
