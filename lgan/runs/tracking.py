"""Weights & Biases. Nothing leaves the machine unless the mode is "online"."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from lightning.pytorch.loggers import WandbLogger

from lgan.errors import InputError
from lgan.runs.folder import RunFolder, environment

WandbMode = Literal["offline", "online", "off"]
STEP_METRIC = "trainer/global_step"  # What WandbLogger adds to everything that it logs.


def new_run_id() -> str:
    """A sweep's agent chooses the id, and passes it in the environment."""
    return os.environ.get("WANDB_RUN_ID") or secrets.token_hex(4)


@contextmanager
def wandb_logger(folder: RunFolder, mode: WandbMode, run_id: str) -> Iterator[WandbLogger]:
    """A logger on a run of its own, which ends with the block."""
    # The client reads the first as it is imported. The second keeps artifacts out of the home.
    with environment(WANDB_ERROR_REPORTING="false", WANDB_DATA_DIR=str(folder.wandb.absolute())):
        run = _start(folder, mode, run_id)
        exit_code = 1
        try:
            run.define_metric(STEP_METRIC)
            run.define_metric("*", step_metric=STEP_METRIC, step_sync=True)
            yield WandbLogger(experiment=run, save_dir=folder.path)
            exit_code = 0
        finally:
            run.finish(exit_code)


def log_model(logger: WandbLogger, folder: RunFolder) -> None:
    """Log the model file, which unlike a checkpoint holds nothing about single rows."""
    import wandb

    artifact = wandb.Artifact(f"model-{logger.experiment.id}", type="model")
    artifact.add_file(str(folder.model), skip_cache=True)
    logger.experiment.log_artifact(artifact)


def _start(folder: RunFolder, mode: Any, run_id: str) -> Any:
    import wandb

    offline = mode == "offline"
    # W&B otherwise records the console, the machine, git's state and the installed packages.
    settings = wandb.Settings(
        silent=offline,
        console="off",
        disable_git=True,
        x_disable_meta=True,
        x_disable_stats=offline,
        x_disable_machine_info=offline,
        x_save_requirements=False,
    )
    try:
        return wandb.init(
            project=os.environ.get("WANDB_PROJECT", "lgan"),
            name=os.environ.get("WANDB_NAME", folder.path.absolute().name),
            dir=folder.path.absolute(),
            id=run_id,
            mode=mode,
            resume=None if offline else "allow",
            reinit="create_new",  # The caller's own run, if there is one, is left alone.
            settings=settings,
        )
    except wandb.Error as error:
        fix = "Use --wandb off" if offline else "Run `wandb login`, or use --wandb offline"
        raise InputError(f"W&B could not start: {str(error).rstrip('.')}. {fix}.") from error
