"""Training into a run folder, for `lgan.fit` and the command line alike."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger

from lgan.callbacks import Checkpoints, ParticleLatent, Pictures
from lgan.data import DataModule
from lgan.errors import InputError
from lgan.model.storage import read_file
from lgan.modules import BaseGAN
from lgan.modules.base import check_choice
from lgan.runs.folder import FOLDER_VARIABLE, RunFolder, environment
from lgan.runs.kept import keep_data
from lgan.runs.metrics_csv import MetricsCSV
from lgan.runs.tracking import WandbMode, log_model, new_run_id, wandb_logger
from lgan.runs.trainers import as_list, build_trainer

RECORD_KEY = "lgan_run"


class DataRecord(Callback):
    """Notes in each checkpoint which data it was trained on, so that it can be tested alone."""

    def __init__(self, data: dict[str, Any], fingerprint: str) -> None:
        self.record = {"data": data, "fingerprint": fingerprint}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[RECORD_KEY] = self.record


class Run:
    """One fit that leaves a run folder. Only rank 0 writes, and only inside `opened`.

    Args:
        config: What config.yaml will hold. Its "wandb" is the mode of W&B.
        options: The Trainer's.
        resume: Continue the run in `folder`, from its last checkpoint if it got as far as one.
    """

    def __init__(
        self,
        folder: RunFolder,
        config: dict[str, Any],
        module: BaseGAN,
        data: DataModule,
        particles: ParticleLatent | None,
        options: dict[str, Any],
        resume: bool = False,
    ) -> None:
        check_choice("wandb", config["wandb"], WandbMode)
        self.folder, self.config, self.resume = folder, config, resume
        self.module, self.data = module, data
        self._fingerprint = data.fingerprint()
        if resume and folder.read_identity()["fingerprint"] != self._fingerprint:
            raise InputError(
                f"The data has changed since {folder.path} was trained on it. "
                "Restore the data, or start a new run."
            )
        self._csv = MetricsCSV(folder.metrics)
        self._wandb: WandbLogger | None = None
        self.trainer = build_trainer(
            options | {"logger": [self._csv, *as_list(options.get("logger"))]},
            particles,
            DataRecord(config["data"], self._fingerprint),
            Checkpoints(folder.checkpoints),
            Pictures(folder.path),
        )

    @contextmanager
    def opened(self, keep_rows: bool = False) -> Iterator[None]:
        """Claim the folder and start the logs. With `keep_rows` it also gets a copy of the data."""
        with ExitStack() as stack:
            stack.enter_context(environment(**{FOLDER_VARIABLE: str(self.folder.path)}))
            if self.trainer.is_global_zero:
                stack.enter_context(self.folder.claim(self.resume))
                self._start_files()
                if keep_rows:
                    keep_data(self.data, self.folder.kept_data)
                self._start_wandb(stack)
                for logger in self.trainer.loggers:
                    logger.log_hyperparams(self.config)
            yield

    def fit(self) -> None:
        resumed = self.folder.last if self.resume and self.folder.last.exists() else None
        self.trainer.fit(self.module, datamodule=self.data, ckpt_path=resumed)
        if self.trainer.is_global_zero:
            with self.module.chosen_weights() as model:
                model.save(self.folder.model)
            if self._wandb is not None:
                log_model(self._wandb, self.folder)
        # Every rank goes on with the caller's script, which may well open the folder next.
        self.trainer.strategy.barrier()

    def _start_files(self) -> None:
        folder, step = self.folder, -1
        if not self.resume:
            identity = {"fingerprint": self._fingerprint, "wandb_id": new_run_id()}
            folder.write_json(folder.identity, identity)
        elif folder.last.exists():
            step = read_file(folder.last)["global_step"]
            if 0 < self.trainer.max_steps < step:
                raise InputError(
                    f"The run is at step {step:,}, past max_steps={self.trainer.max_steps:,}."
                )
        folder.test.unlink(missing_ok=True)  # It judged weights that are about to change.
        folder.write_config(self.config)
        self._csv.start_at(step)

    def _start_wandb(self, stack: ExitStack) -> None:
        loggers, mode = self.trainer.loggers, self.config["wandb"]
        if mode != "off" and not any(isinstance(logger, WandbLogger) for logger in loggers):
            run_id = self.folder.read_identity()["wandb_id"]
            self._wandb = stack.enter_context(wandb_logger(self.folder, mode, run_id))
            self.trainer.loggers = [*loggers, self._wandb]
