"""Opens a run as someone else's: what it holds can't run code, or have files written elsewhere."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jsonargparse import set_parsing_settings

from lgan.cli.arguments import Arguments
from lgan.cli.fence import fenced
from lgan.cli.vetting import TRUST, Vetting
from lgan.errors import InputError
from lgan.runs.folder import RunFolder


@contextmanager
def distrusting(
    arguments: Arguments, source: Path, folder: RunFolder | None, written: Iterable[Path] = ()
) -> Iterator[None]:
    """Guard a command, unless it has --trust. Enter before adding the saved config to `arguments`.

    Args:
        source: The file that the saved config comes from.
        written: The folder's files that the command may write.
    """
    if arguments.trust:
        yield
        return
    if folder:
        _refuse_links(folder, written)
    named = [Path(path) for path in arguments.python_path]
    typed = [[value for _, value in arguments.options], arguments.configs]
    arguments.vetting = Vetting(source, [Path.cwd(), *named], typed)
    # Lightning lets a config include URLs, and fsspec's chains of protocols.
    set_parsing_settings(config_read_mode_fsspec_enabled=False)
    try:
        with fenced(folder.path if folder else None, named), warnings.catch_warnings():
            # The parser's own list only warns, and its advice is for programmers.
            warnings.filterwarnings("ignore", r"(?s).*(denylist|JsonargparseDeprecation)")
            yield
    except InputError as error:
        if "No module named" not in str(error):
            raise
        raise InputError(
            f"{error} A run's code comes only from installed packages and the current directory, "
            f"and never from its folder. Say where yours is with --python_path DIR. {TRUST}"
        ) from error
    finally:
        set_parsing_settings(config_read_mode_fsspec_enabled=True)


def _refuse_links(folder: RunFolder, written: Iterable[Path]) -> None:
    inside = folder.path.resolve()
    for path in written:
        if not Path(target := os.path.realpath(path)).is_relative_to(inside):
            raise InputError(f"{path} is a link to {target}, which would be overwritten. {TRUST}")
