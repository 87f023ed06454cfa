"""Turns lgan's short forms (FILE, presets, --target) into LightningCLI's options."""

import json
import sys
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yaml import safe_dump

import lgan
from lgan.errors import InputError
from lgan.runs.folder import read_config
from lgan.tables import ReadOptions

if TYPE_CHECKING:
    from lgan.cli.vetting import Vetting

SHORT_FORMS = {
    "--kinds": "--data.kinds",
    "--bounds": "--data.bounds",
    "--groups": "--data.groups",
    "--validation": "--data.validation",
    "--rules": "--data.rules",
    "--size": "--data.size",
    "--labels": "--data.labels",
    "--given": "--data.given",
    "--test_fraction": "--data.test_fraction",
    **{f"--{name}": f"--model.{name}" for name in ("init", "optimizer", "lr_scheduler")},
    **{f"--{option.name}": f"--data.read.{option.name}" for option in fields(ReadOptions)},
}
NEED_VALUES = ("--target", "--data.rules", "--config", "--resume", "--ckpt_path", "--python_path")
LIGHTNING_NAMES = {"-c": "--config", "--seed_everything": "--seed"}


def presets() -> dict[str, Path]:
    """The configs that come with lgan: inside the package in a wheel, beside it in a checkout."""
    package = Path(lgan.__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_config(name: str) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path
    if name not in presets():
        raise InputError(f"{name} is neither a file nor a preset ({', '.join(presets())}).")
    return presets()[name]


@dataclass
class Arguments:
    """A command line, taken apart. Options win over configs, wherever they stand.

    Attributes:
        paths: The words that belong to no option.
        configs: The contents of each config, in order.
        options: (name, value) pairs in LightningCLI's names. A flag's value is None.
        name: That of the last config file, for naming the run.
        trust: Whether the user vouches for the run folder.
        vetting: What the parsed options must pass, if a run folder supplied some of them.
    """

    paths: list[str] = field(default_factory=list)
    configs: list[dict[str, Any]] = field(default_factory=list)
    options: list[tuple[str, str | None]] = field(default_factory=list)
    name: str = "run"
    trust: bool = False
    vetting: "Vetting | None" = None

    @classmethod
    def split(cls, words: list[str]) -> "Arguments":
        self, targets = cls(), []
        for option, values in _groups(words):
            head, dot, tail = option.partition(".")
            option = (SHORT_FORMS | LIGHTNING_NAMES).get(head, head) + dot + tail
            if option in NEED_VALUES and not values:
                raise InputError(f"{option} needs a value.")
            if option == "--trust":
                self.trust = True
                self.paths += values
                continue
            if option == "--target":
                targets += values
                continue
            if option == "--data.rules" and not values[0].startswith(("[", "true", "false")):
                values = [json.dumps(values)]
            if option == "--config":
                path = find_config(values[0])
                self.configs.append(read_config(path))
                self.name = path.stem
            elif option == "--python_path":
                if not (path := Path(values[0]).expanduser()).is_dir():
                    raise InputError(f"--python_path {path} is not a directory.")
                self.configs.append({"python_path": [str(path.absolute())]})
            elif option:
                self.options.append((option, values[0] if values else None))
            self.paths += values[1:] if option else values
        if targets:
            self.options.append(("--data.target", json.dumps(targets)))
        self._gather_bounds()
        if len(self.paths) > 1:
            raise InputError(f"Expected one path, but got {', '.join(self.paths)}.")
        return self

    def _gather_bounds(self) -> None:
        """The parser takes `--bounds.COLUMN [low,high]` only for options that are always dicts."""
        prefix = "--data.bounds."
        names = dict.fromkeys(name for name, _ in self.options if name.startswith(prefix))
        if not names:
            return
        in_config = any(_bounds_in(config) for config in self.configs)
        if in_config or self.take("--data.bounds"):
            raise InputError("Bounds are set already: give them all as --bounds '{COL: [0, 1]}'.")
        pairs = [f"{json.dumps(name.removeprefix(prefix))}: {self.take(name)}" for name in names]
        self.options.append(("--data.bounds", f"{{{', '.join(pairs)}}}"))

    @property
    def asks_for_help(self) -> bool:
        return any(name in ("-h", "--help") or name.endswith(".help") for name, _ in self.options)

    def take(self, option: str) -> str | None:
        """Remove an option, and return its last value."""
        values = [value for name, value in self.options if name == option]
        self.options = [pair for pair in self.options if pair[0] != option]
        return values[-1] if values else None

    def sets(self, section: str) -> bool:
        """Whether a config or an option says anything about this section."""
        in_config = any(section in config for config in self.configs)
        return in_config or any(_section(name) == section for name, _ in self.options)

    def names_class(self, section: str) -> bool:
        given = (config.get(section) for config in self.configs)
        in_config = any("class_path" in v if isinstance(v, dict) else v for v in given)
        names = (f"--{section}", f"--{section}.class_path")
        return in_config or any(name in names for name, _ in self.options)

    def only(self, *sections: str) -> "Arguments":
        return Arguments(
            configs=[{k: v for k, v in c.items() if k in sections} for c in self.configs],
            options=[pair for pair in self.options if _section(pair[0]) in sections],
        )

    def add_saved(self, config: dict[str, Any]) -> None:
        """Put a run's config beneath the user's. Only a trusted one may say where code is."""
        dropped = () if self.trust else ("python_path",)
        self.configs.insert(0, {key: config[key] for key in config if key not in dropped})

    @property
    def python_path(self) -> list[str]:
        return [path for config in self.configs for path in config.get("python_path") or []]

    def extend_python_path(self) -> None:
        """A run's config says where its own classes were, so that it reruns from anywhere."""
        sys.path += [path for path in self.python_path if path not in sys.path]

    def words(self) -> list[str]:
        """What LightningCLI's parser reads. A class comes before the options that it takes."""
        configs = [f"--config={safe_dump(c, sort_keys=False)}" for c in self.configs if c]
        ordered = sorted(self.options, key=lambda pair: pair[0] not in ("--model", "--data"))
        return configs + [name if value is None else f"{name}={value}" for name, value in ordered]


def _bounds_in(config: dict[str, Any]) -> Any:
    data = config.get("data")
    return isinstance(data, dict) and (data.get("init_args") or data).get("bounds")


def _section(option: str) -> str:
    return option.lstrip("-").partition(".")[0]


def _groups(words: list[str]) -> list[tuple[str, list[str]]]:
    """Each option with the words that follow it. The words before the first have the option ""."""
    groups: list[tuple[str, list[str]]] = [("", [])]
    for word in words:
        if word.startswith("--") or word in ("-c", "-h"):
            option, equals, value = word.partition("=")
            if option == "--trust" and equals:
                raise InputError("--trust takes no value. Give it alone, or leave it out.")
            groups.append((option, [value] if equals else []))
        else:
            groups[-1][1].append(word)
    return groups
