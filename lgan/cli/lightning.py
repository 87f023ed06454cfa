"""lgan's LightningCLI, which parses the options and builds the objects for fit, test and report."""

import re
from typing import Any, NoReturn

import yaml
from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lgan import data, modules, operators
from lgan.callbacks import ParticleLatent
from lgan.cli.arguments import SHORT_FORMS, Arguments, presets
from lgan.data import DataModule
from lgan.errors import InputError, LganError
from lgan.modules import BaseGAN
from lgan.runs.hints import did_you_mean, module_options
from lgan.runs.tracking import WandbMode
from lgan.runs.trainers import TRAINER_DEFAULTS

DESCRIPTIONS = {
    "fit": "Train a model: lgan fit FILE [--target COL ...], lgan fit FOLDER [--size N], "
    "lgan fit --config PRESET|YAML, or lgan fit --resume DIR.",
    "test": "Judge a model on its held-out rows: lgan test DIR, or lgan test --ckpt_path FILE.",
    "report": "Write one HTML page about a run: lgan report DIR [--out FILE].",
}
TRUST_HELP = "--trust lets a run folder's config name any code, anywhere."
_KEY = re.compile(r'Parser key "([^"]+)":')
_NOISE = re.compile(
    r"$|Does not validate|Subtypes:|Errors:|Given value|Expected a <class 'NoneType'>|"
    r"Expected a path|Not a valid subclass|Subclass types expect|a class path|a dict with"
)


class Parser(LightningArgumentParser):
    """Fails with one line, in place of a page of usage."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        gist = _gist(message)
        raise InputError(gist + self._hint(gist)) from ex

    def _hint(self, gist: str) -> str:
        of_modules = [f"--model.{name}" for name in module_options()]
        if typed := re.match(r"unrecognized arguments: ([^=\s]+?)(=|\.? )", f"{gist} "):
            own = (word for action in self._actions for word in action.option_strings)
            known = [*own, *SHORT_FORMS, "--target", "--resume", "--trust", *of_modules]
            return did_you_mean(typed[1], known) or " See --help."
        if typed := re.match(r"--model: Option '(\w+)' is not accepted", gist):
            # An option that is spelt rightly belongs to another module.
            hint = "" if typed[1] in module_options() else did_you_mean(typed[1], of_modules)
            return hint or " `--model.help CLASS` lists a module's options."
        if typed := re.search(r"Expected a dot import path string: (\w+)", gist):
            classes = [*modules.__all__, *data.__all__, *operators.__all__]
            return did_you_mean(typed[1], classes) or " Name a class of your own as file.Class."
        return ""


class CommandLine(LightningCLI):
    """Parses, and leaves building and running to the command.

    The data has to be checked, and a folder claimed, before there is a Trainer.
    """

    def __init__(self, command: str, arguments: Arguments) -> None:
        self.command, self._arguments = command, arguments
        arguments.extend_python_path()
        short_forms = ", ".join(SHORT_FORMS)
        super().__init__(
            BaseGAN,
            DataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            trainer_defaults=TRAINER_DEFAULTS,
            parser_class=Parser,
            parser_kwargs={
                "prog": f"lgan {command}",
                "usage": "%(prog)s [PATH] [options]",
                "description": f"{DESCRIPTIONS[command]} {TRUST_HELP} Short forms: --target, "
                f"{short_forms}. Presets: {', '.join(presets())}.",
                "dump_header": None,
            },
            args=arguments.words(),
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """No seed_everything: lgan draws nothing from the global generators."""
        add = parser.add_argument
        add("--seed", type=int | None, help="Sets both --model.seed and --data.seed.")
        add("--run_dir", type=str | None, help="The run folder. By default a new one under runs/.")
        add("--wandb", type=WandbMode, default="offline", help="How to log to Weights & Biases.")
        add(
            "--wandb_data",
            type=bool,
            default=False,
            help="true also gives W&B what shows your rows: pictures, clouds and the model.",
        )
        add(
            "--particles",
            type=ParticleLatent | None,
            help="Options such as --particles.count 50, or null for a fixed latent. "
            "If it is left out, the module chooses.",
        )
        add("--python_path", type=list[str], default=[], help="A directory with code of yours.")
        add("--unrecorded", type=list[str], default=[], help="What lgan.fit could not write here.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = _settled(parser.parse_args(args), self._arguments)

    def _set_seed(self) -> None:
        """See `add_default_arguments_to_parser`."""

    def instantiate_classes(self) -> None:
        """See `build`."""

    def build(self, *sections: str) -> list[Any]:
        """The objects of these sections. That of "trainer" is a dict of its options."""
        built = _instantiate(self.parser, Namespace(**{s: self.config[s] for s in sections}))
        return [dict(vars(built[s])) if s == "trainer" else built[s] for s in sections]

    def dump(self) -> dict[str, Any]:
        """Every option, with the defaults filled in."""
        config = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        del config["seed"], config["run_dir"]  # The seed is in the sections that it reached.
        return {"model": config["model"], "data": config["data"]} | config


def build_data(arguments: Arguments) -> DataModule:
    """The DataModule alone. The default module depends on it, and so do that module's options."""
    arguments.extend_python_path()
    parser = Parser()
    parser.add_argument("--config", action="config")
    parser.add_argument("--seed", type=int | None)
    parser.add_lightning_class_args(DataModule, "data", subclass_mode=True)
    config = _settled(parser.parse_args(arguments.only("data", "seed").words()), arguments)
    return _instantiate(parser, config).data


def _settled(config: Namespace, arguments: Arguments) -> Namespace:
    """Parsed options, vetted and seeded."""
    if arguments.vetting:
        arguments.vetting.check(config)
    for key in ("model.init_args.seed", "data.init_args.seed"):
        if config.seed is not None and key in config:
            config[key] = config.seed
    return config


def _instantiate(parser: LightningArgumentParser, config: Namespace) -> Namespace:
    try:
        return parser.instantiate(config)
    except ValueError as error:
        if isinstance(error, LganError) or "Union subtypes" not in str(error):
            raise
        raise InputError(_gist(str(error))) from error


def _gist(message: str) -> str:
    """jsonargparse lists why each member of a union failed. Keep the lines that say something."""
    keys = [key for key in _KEY.findall(message) if key != "config"]
    lines = (line.strip(" -") for line in _KEY.sub("", message).splitlines())
    gist = ". ".join(dict.fromkeys(line.rstrip(".:") for line in lines if not _NOISE.match(line)))
    gist = re.sub(r"<class '(?:[\w.]+\.)?(\w+)'>", r"\1", gist or "This value is not accepted")
    return f"--{'.'.join(keys)}: {gist}." if keys else f"{gist}."
