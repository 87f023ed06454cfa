"""Training into a run folder, for `lgan.fit` and the command line alike."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import WandbLogger

from lgan.callbacks import Checkpoints, ParticleLatent, Pictures
from lgan.data import DataModule
from lgan.errors import InputError
from lgan.modules import BaseGAN
from lgan.modules.options import check_choice
from lgan.runs.folder import FOLDER_VARIABLE, KEPT_DATA_CLASS, RunFolder, environment
from lgan.runs.kept import keep_data
from lgan.runs.metrics_csv import MetricsCSV
from lgan.runs.tracking import WandbMode, log_model, logged_config, new_run_id, wandb_logger
from lgan.runs.trainers import as_list, build_trainer

RECORD_KEY = "lgan_run"


class Run:
    """One fit that leaves a run folder. Only rank 0 writes, and only inside `opened`.

    Args:
        config: What config.yaml will hold. Its "wandb" is the mode of W&B, and "wandb_data" lets
            W&B have what shows rows.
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
        shares_data = _shares_data(config, options, resume)
        self.folder, self.config, self.resume = folder, config, resume
        self.module, self.data = module, data
        self.first_step = 0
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
            LambdaCallback(on_load_checkpoint=self._on_load, on_save_checkpoint=self._on_save),
            Checkpoints(folder.checkpoints),
            Pictures(folder.path, wandb_data=True) if shares_data else Pictures(folder.path),
        )
        if hasattr(self.trainer.strategy.launcher, "get_extra_results"):  # As only those have.
            raise InputError(
                "Forked or spawned processes, as in a notebook, can't share a run folder. Use one "
                "device, leave run_dir out, or run a script or `lgan fit` with no strategy."
            )

    @contextmanager
    def opened(self, from_python: bool = False) -> Iterator[None]:
        """Claim the folder and start the logs. Python's data in memory is copied into it."""
        with ExitStack() as stack:
            stack.enter_context(environment(**{FOLDER_VARIABLE: str(self.folder.path)}))
            if self.trainer.is_global_zero:
                stack.enter_context(self.folder.claim(self.resume))
                self._start_files()
                if from_python and self.config["data"]["class_path"] == KEPT_DATA_CLASS:
                    keep_data(self.data, self.folder.kept_data)
                self._start_wandb(stack)
                for logger in self.trainer.loggers:
                    logger.log_hyperparams(logged_config(self.config))
            yield

    def fit(self) -> None:
        resumed = self.folder.last if self.resume and self.folder.last.exists() else None
        if resumed:
            self.module.init = None  # The checkpoint has taken over from it.
        self.trainer.fit(self.module, datamodule=self.data, ckpt_path=resumed)
        if self.trainer.is_global_zero:
            with self.module.chosen_weights() as model:
                model.save(self.folder.model)
            if self._wandb is not None and self.config["wandb_data"]:
                log_model(self._wandb, self.folder)
        # Every rank goes on with the caller's script, which may well open the folder next.
        self.trainer.strategy.barrier()

    def _start_files(self) -> None:
        if not self.resume:
            identity = {"fingerprint": self._fingerprint, "wandb_id": new_run_id()}
            self.folder.write_json(self.folder.identity, identity)
        if not self.folder.last.exists():
            self._begin_at(-1)

    def _on_load(self, trainer: Trainer, module: BaseGAN, checkpoint: dict[str, Any]) -> None:
        """The module has accepted the checkpoint by now, so a refused resume changes no file."""
        self.first_step = checkpoint["global_step"]
        if trainer.is_global_zero:
            self._begin_at(checkpoint["global_step"])

    def _begin_at(self, step: int) -> None:
        self.folder.test.unlink(missing_ok=True)  # It judged weights that are about to change.
        self.folder.write_config(self.config)
        self._csv.start_at(step)

    def _on_save(self, trainer: Trainer, module: BaseGAN, checkpoint: dict[str, Any]) -> None:
        """Note the data in each checkpoint, so that it can be tested with nothing else."""
        checkpoint[RECORD_KEY] = {"data": self.config["data"], "fingerprint": self._fingerprint}

    def _start_wandb(self, stack: ExitStack) -> None:
        loggers, mode = self.trainer.loggers, self.config["wandb"]
        if mode != "off" and not any(isinstance(logger, WandbLogger) for logger in loggers):
            self._wandb = stack.enter_context(wandb_logger(self.folder, mode, self.resume))
            self.trainer.loggers = [*loggers, self._wandb]


def _shares_data(config: dict[str, Any], options: dict[str, Any], resume: bool) -> bool:
    if not isinstance(asked := config["wandb_data"], bool):
        raise InputError(f"wandb_data must be True or False, but got {asked!r}.")
    has_own = any(isinstance(logger, WandbLogger) for logger in as_list(options.get("logger")))
    is_logged = has_own or config["wandb"] != "off"
    if asked and not is_logged and not resume:  # A run may go on with W&B turned off.
        raise InputError("wandb_data would have no effect, as wandb is off. Leave it out.")
    return asked and is_logged
