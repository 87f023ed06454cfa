"""The files of one run."""

import json
import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, Self

import yaml

from lgan.atomic import replacing
from lgan.errors import InputError
from lgan.runs.lock import LOCK_NAME, lock_run

FOLDER_VARIABLE = "LGAN_RUN_DIR"
KEPT_DATA_CLASS = "lgan.runs.kept.KeptDataModule"


def write_whole(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def _remove(paths: Iterable[Path]) -> None:
    """As far as it can. A failure here would hide the error that is being cleaned up after."""
    for path in paths:
        with suppress(OSError):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} holds no options. To train on a data file: lgan fit FILE.")
    return config


@contextmanager
def environment(**values: str) -> Iterator[None]:
    """Set environment variables for a while."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


class RunFolder:
    """Where a run's files are. Making this object touches nothing on disk."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.identity = self.path / "run.json"
        self.checkpoints = self.path / "checkpoints"
        self.last = self.checkpoints / "last.ckpt"
        self.model = self.path / "model.pt"
        self.metrics = self.path / "metrics.csv"
        self.picture = self.path / "samples.png"
        self.test = self.path / "test.json"
        self.report = self.path / "report.html"
        self.wandb = self.path / "wandb"
        self.kept_data = self.path / "kept_data"

    @classmethod
    def new(cls, name: str) -> Self:
        """A folder under runs/ that no other run has. DDP's children get their parent's."""
        if os.environ.get("LOCAL_RANK", "0") != "0" and FOLDER_VARIABLE in os.environ:
            return cls(os.environ[FOLDER_VARIABLE])
        return cls(Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"))

    @classmethod
    def existing(cls, path: str | PathLike[str]) -> Self:
        if not (folder := cls(path)).config.is_file():
            raise InputError(f"{path} is not a run folder: there is no {folder.config}.")
        return folder

    def entries(self) -> list[Path]:
        """What the folder holds under the names that a run writes."""
        own = (path for path in vars(self).values() if path.parent == self.path != path)
        return [path for path in own if os.path.lexists(path)]

    def written_by_training(self) -> list[Path]:
        """The paths that a resumed run may write to, of those that exist."""
        entries = [path for path in self.entries() if path != self.kept_data]
        return [*entries, *self.checkpoints.glob("*"), self.path / LOCK_NAME]

    @contextmanager
    def claim(self, resume: bool) -> Iterator[None]:
        """Hold the folder for one run. A new run that fails with no checkpoint leaves nothing."""
        is_new, is_emptied, lock = not self.path.exists(), False, self.path / LOCK_NAME
        try:
            with lock_run(self.path):
                if not resume:
                    self._refuse_earlier_run()
                try:
                    yield
                except Exception:
                    if is_emptied := not resume and not self.last.exists():
                        _remove({*self.path.glob("*")} - {lock} if is_new else self.entries())
                    raise
        finally:
            # NFS and Windows keep a folder while a file in it is open, as the lock was until now.
            if is_new and is_emptied:
                _remove([lock])
                with suppress(OSError):
                    self.path.rmdir()

    def _refuse_earlier_run(self) -> None:
        if taken := self.entries():
            advice = f", or continue it: lgan fit --resume {self.path}" * self.config.exists()
            raise InputError(
                f"{self.path} holds {taken[0].name} already, and a run overwrites nothing. "
                f"Choose another run_dir{advice}."
            )

    def read_config(self) -> dict[str, Any]:
        config = read_config(self.config)
        self.relocate(config.get("data"))
        return config

    def relocate(self, data: Any) -> None:
        """Point a config's data at the rows kept here, since a folder may have been moved."""
        is_kept = isinstance(data, dict) and data.get("class_path") == KEPT_DATA_CLASS
        if is_kept and self.kept_data.is_dir():
            data["init_args"]["folder"] = str(self.kept_data.absolute())

    def write_config(self, config: dict[str, Any]) -> None:
        write_whole(self.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def read_identity(self) -> dict[str, str]:
        """The data's fingerprint and the W&B id, which stay the same across a resume."""
        try:
            return json.loads(self.identity.read_bytes())
        except ValueError as error:
            raise InputError(f"{self.identity} is damaged ({error}).") from error

    def write_json(self, path: Path, contents: dict[str, Any]) -> None:
        write_whole(path, json.dumps(contents, indent=2) + "\n")
