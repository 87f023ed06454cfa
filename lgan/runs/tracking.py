"""Weights & Biases. Nothing leaves the machine unless the run is online."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from lightning.pytorch.loggers import WandbLogger

from lgan.errors import InputError
from lgan.modules.options import LEFT_OUT, without_rows
from lgan.runs.folder import RunFolder, environment

WandbMode = Literal["offline", "online", "off"]
STEP_METRIC = "trainer/global_step"  # What WandbLogger adds to everything that it logs.


def new_run_id() -> str:
    """A sweep's agent chooses the id, and passes it in the environment."""
    if run := _active_run():
        return run.id
    return os.environ.get("WANDB_RUN_ID") or secrets.token_hex(4)


def _active_run() -> Any:
    """The run of the caller's own `wandb.init()`, as in the function that a sweep's agent calls."""
    return getattr(sys.modules.get("wandb"), "run", None)


@contextmanager
def wandb_logger(folder: RunFolder, mode: WandbMode, resume: bool) -> Iterator[WandbLogger]:
    """A logger on the caller's run, which stays open, or on its own, which ends with the block."""
    if run := _active_run():
        if mode == "online" and run.offline:
            raise InputError('wandb="online" can\'t apply, as the active W&B run is offline.')
        yield _logger(run, folder)
        return
    # The client reads the first as it is imported. The second keeps artifacts out of the home.
    with environment(WANDB_ERROR_REPORTING="false", WANDB_DATA_DIR=str(folder.wandb.absolute())):
        run = _start(folder, mode, resume)
        exit_code = 1
        try:
            yield _logger(run, folder)
            exit_code = 0
        finally:
            run.finish(exit_code)


def _logger(run: Any, folder: RunFolder) -> WandbLogger:
    run.define_metric(STEP_METRIC)
    run.define_metric("*", step_metric=STEP_METRIC, step_sync=True)
    return WandbLogger(experiment=run, save_dir=folder.path)


def logged_config(config: dict[str, Any]) -> dict[str, Any]:
    """A run's config with none of the data's values, which bounds, rules and lists may hold."""
    if config["wandb_data"]:
        return config
    options = config["data"].get("init_args", {})
    plain = {k: LEFT_OUT if isinstance(v, list | dict) else v for k, v in options.items()}
    data = {"class_path": config["data"]["class_path"], "init_args": plain}
    return without_rows(config | {"data": data})


def log_model(logger: WandbLogger, folder: RunFolder) -> None:
    """Log the model file. It holds categories and extremes, and a particle may be one row."""
    import wandb

    artifact = wandb.Artifact(f"model-{logger.experiment.id}", type="model")
    artifact.add_file(str(folder.model), skip_cache=True)
    logger.experiment.log_artifact(artifact)


def _part_id(folder: RunFolder, first_id: str, offline: bool) -> str:
    """The id for a resumed run. Only a server can continue one: a sync would overwrite it."""
    if offline:
        return f"{first_id}-{secrets.token_hex(2)}"
    awaits_sync = any(folder.wandb.glob(f"offline-run-*-{first_id}"))
    return f"{first_id}-online" if awaits_sync else first_id


def _start(folder: RunFolder, mode: Any, resume: bool) -> Any:
    import wandb

    offline, first_id = mode == "offline", folder.read_identity()["wandb_id"]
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
            id=_part_id(folder, first_id, offline) if resume else first_id,
            group=os.environ.get("WANDB_RUN_GROUP", first_id),
            mode=mode,
            resume=None if offline else "allow",
            reinit="create_new",  # It never becomes `wandb.run`, for other code to log to.
            settings=settings,
        )
    except wandb.Error as error:
        fix = "Use --wandb off" if offline else "Run `wandb login`, or use --wandb offline"
        raise InputError(f"W&B could not start: {str(error).rstrip('.')}. {fix}.") from error
