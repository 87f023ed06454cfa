"""Which options may differ from a run's config when it resumes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lgan.cli.arguments import Arguments
from lgan.cli.lightning import CommandLine
from lgan.errors import InputError
from lgan.model.storage import read_file
from lgan.modules import BaseGAN
from lgan.modules.options import ADJUSTABLE_PARTICLES
from lgan.runs.folder import RunFolder

# The fingerprint guards the data's paths, and the module says which of its options may change.
FREE_ON_RESUME = (
    "trainer.max_steps",
    "trainer.max_time",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.accelerator",
    "trainer.strategy",
    "trainer.log_every_n_steps",
    "trainer.enable_progress_bar",
    "data.path",
    "data.validation",
    "data.images",
    "data.given",
    "python_path",
    "wandb",
    "wandb_data",
)


def check_resume(folder: RunFolder, line: CommandLine, module: BaseGAN, trust: bool) -> None:
    """Refuse each changed option that shaped the checkpoint, or that would have no effect."""
    if line.config.run_dir and Path(line.config.run_dir).resolve() != folder.path.resolve():
        raise InputError("A run resumes in its own folder. Copy the folder, and resume the copy.")
    adjustable = [f"model.{name}" for name in module.adjustable]
    adjustable += [f"particles.{name}" for name in ADJUSTABLE_PARTICLES]
    unchanged = Arguments(trust=trust)
    unchanged.add_saved(folder.read_config())
    saved = CommandLine("fit", unchanged).dump()
    for key, before, after in _changes(saved, line.dump()):
        if key in adjustable:
            if _stays_finished(folder, line.config.trainer.max_steps):
                raise InputError(
                    f"The run has finished, so {key} would have no effect. "
                    "Give it more steps with --trainer.max_steps."
                )
        elif key not in FREE_ON_RESUME or (key == "trainer.max_steps" and after < 0):
            raise InputError(
                f"{key} can't change from {before} to {after} on resume. "
                f"Start a new run with it: lgan fit --config {folder.config}."
            )


def _stays_finished(folder: RunFolder, max_steps: int) -> bool:
    if not folder.last.exists():
        return False
    checkpoint = read_file(folder.last)
    finished = checkpoint["lgan_training"]["schedule"]["finished"]
    return finished and max_steps <= checkpoint["global_step"]


def _changes(before: Any, after: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            inner = key if name == "init_args" else f"{key}.{name}".lstrip(".")
            yield from _changes(before.get(name), after.get(name), inner)
    elif before != after:
        yield key, before, after
