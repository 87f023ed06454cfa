"""The `lgan` command. Each subcommand imports what it needs, so that --help is instant."""

import gc
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any

from lgan import __version__
from lgan.errors import InputError, LganError

USAGE = """\
Optimal-transport GANs on PyTorch Lightning.

usage:
  lgan fit FILE [--target COL ...] [--run_dir DIR]    train on a table or an array
  lgan fit FOLDER [--size N] [--run_dir DIR]          train on images
  lgan fit --data.simulator FILE.FUNCTION             train on your simulator
  lgan fit --config PRESET|YAML [--run_dir DIR]       train from a config, such as spiral
  lgan fit --resume DIR                               continue a run
  lgan test DIR | --ckpt_path FILE                    judge a model on its held-out rows
  lgan sample DIR|FILE -n N [--given FILE] --out F    write samples, as a file or pictures
  lgan impute DIR|FILE TABLE --out F                  fill the holes of a table
  lgan report DIR                                     write an HTML report
  lgan export DIR|FILE --out FILE.pt2                 export the sampler, to run without lgan

A run folder can't make these commands run its code, unless test, report or --resume gets --trust.
`lgan COMMAND --help` lists a command's options, and `lgan --version` gives the version."""

COMMANDS = {
    "fit": "training",
    "test": "judging",
    "sample": "sampling",
    "impute": "sampling",
    "report": "judging",
    "export": "sampling",
}
CODE_OPTIONS = ("--module", "--operator", "--generator", "--latent")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. An expected failure prints one line, and gives the exit status 2."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(f"lgan {__version__}" if command == "--version" else USAGE)
        return 0
    try:
        if command not in COMMANDS:
            raise InputError(f"Unknown command {command!r}. Choose from {', '.join(COMMANDS)}.")
        if arguments is None and sys.path[0] == os.getcwd():
            del sys.path[0]  # `python -m` put it first, where a run folder could replace torch.
        with _uncollected() if arguments is None else nullcontext():
            run = getattr(import_module(f"lgan.cli.{COMMANDS[command]}"), command)
        if os.getcwd() not in sys.path and _may_need_own_code(command, rest):
            sys.path.append(os.getcwd())  # For the user's classes. Last, so that it hides nothing.
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            run(rest)
    except (LganError, OSError) as error:
        _say("error", error)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _may_need_own_code(command: str, words: Sequence[str]) -> bool:
    """Libraries look for optional packages, and shouldn't find one beside a downloaded model."""
    options = {word.partition("=")[0] for word in words}
    return COMMANDS[command] != "sampling" or not options.isdisjoint(CODE_OPTIONS)


@contextmanager
def _uncollected() -> Iterator[None]:
    """Keep the garbage collector off what is made here, for the rest of the process.

    Its passes over torch's modules, as they load and at the exit, are a third of a short command.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say("warning", message)


def _say(kind: str, message: object) -> None:
    lines = (line.strip() for line in str(message).splitlines())
    print(f"lgan: {kind}: {' '.join(filter(None, lines))}", file=sys.stderr)
