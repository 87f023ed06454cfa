"""Checkpoints that survive a kill, and a clean stop on SIGTERM or Ctrl-C."""

import atexit
import signal
import sys
import time
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities import rank_zero_warn

from lgan.atomic import FileInUse, remove_partial_files
from lgan.callbacks.signals import StopSignals
from lgan.errors import InputError
from lgan.modules import BaseGAN

# Several ranks compare clocks and signals about this often, so that quick steps pay little for it.
POLL_SECONDS = 0.2
MOST_STEPS_BETWEEN_POLLS = 20


class Checkpoints(Checkpoint):
    """Keeps `last.ckpt` and `best.ckpt` in a folder, in place of Lightning's ModelCheckpoint.

    `last.ckpt` is written after the first step, at intervals and at the end. `best.ckpt` is written
    with it whenever held-out rows have chosen new weights. On SIGTERM or Ctrl-C all ranks finish
    the same step, save, and raise SystemExit with 143 or 130. A second Ctrl-C stops at once.

    A save is put off while another program holds the file, as one can on Windows. If it still does
    at the end, the checkpoint gets a name with its step, and an InputError says so.

    Args:
        directory: The folder. A fit that doesn't resume refuses one that holds a checkpoint.
        every_seconds: The time between saves, which is the most work that a kill can lose.
        every_steps: Also save at each multiple of this many steps.
    """

    def __init__(
        self,
        directory: str | PathLike[str],
        every_seconds: float = 30.0,
        every_steps: int | None = None,
    ) -> None:
        if not every_seconds > 0 or (every_steps is not None and every_steps < 1):
            raise InputError(
                "Checkpoints needs every_seconds > 0 and every_steps >= 1, "
                f"but got {every_seconds} and {every_steps}."
            )
        self.directory = Path(directory).expanduser()
        self.every_seconds, self.every_steps = every_seconds, every_steps
        # Lightning reads these two names, as for `trainer.test(ckpt_path="best")`.
        self.last_model_path = str(self.directory / "last.ckpt")
        self.best_model_path = str(self.directory / "best.ckpt")
        self._signals = StopSignals()

    def on_train_start(self, trainer: Any, pl_module: LightningModule) -> None:
        fresh = trainer.global_step == 0 and not trainer.fast_dev_run
        if fresh and trainer.strategy.broadcast(Path(self.last_model_path).exists()):
            raise InputError(
                f"{self.directory} holds the checkpoints of another run. Resume it, or choose "
                "another folder."
            )
        if trainer.is_global_zero and not trainer.fast_dev_run:
            remove_partial_files(self.directory)
        self._saved_step: int | None = None
        self._saved_choice: int | None = None
        self._is_put_off = False
        self._saved_at = self._polled_at = time.monotonic()
        self._polled_step = self._next_poll = trainer.global_step
        self._signals.catch()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        step = trainer.global_step
        if pl_module.progress.accumulated:  # A checkpoint can't hold half a step's gradient.
            return
        stop, late = self._poll(trainer, pl_module) if step >= self._next_poll else (0, False)
        if stop:
            self._stop(trainer, pl_module, stop)
        due = late or (self.every_steps and step % self.every_steps == 0)
        # Saving at the last step keeps the result from a failure in another callback's last hook.
        is_first = self._saved_step is None and not self._is_put_off
        if due or is_first or pl_module.schedule.finished:
            self._save(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._save_ending(trainer, pl_module)
        if stop := self._poll(trainer, pl_module)[0]:
            self._stop(trainer, pl_module, stop)
        self._signals.release()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: Any) -> None:
        self._signals.release()

    def _poll(self, trainer: Trainer, module: BaseGAN) -> tuple[int, bool]:
        """The signal that any rank has received, and whether any finds a save due."""
        now, step = time.monotonic(), trainer.global_step
        late = now - self._saved_at >= self.every_seconds
        if trainer.world_size == 1:
            return self._signals.received, late
        step_microseconds = 1e6 * (now - self._polled_at) / max(1, step - self._polled_step)
        news = torch.tensor([self._signals.received, late, int(step_microseconds) + 1])
        stop, any_late, slowest = module.ranks.all_reduce_max(news.to(module.device)).tolist()
        self._polled_at, self._polled_step = now, step
        self._next_poll = step + min(int(1e6 * POLL_SECONDS / slowest), MOST_STEPS_BETWEEN_POLLS)
        return stop, bool(any_late)

    def _save(self, trainer: Any, module: BaseGAN) -> None:
        if trainer.fast_dev_run or trainer.global_step == self._saved_step:
            return
        # In this order, a kill between the two can't leave best.ckpt behind last.ckpt's choice.
        is_chosen = module.schedule.chosen_at == self._saved_choice
        is_chosen = is_chosen or _write(trainer, self.best_model_path)
        self._is_put_off = not _write(trainer, self.last_model_path)
        if is_chosen:
            self._saved_choice = module.schedule.chosen_at
        if is_chosen and not self._is_put_off:
            self._saved_step = trainer.global_step
        self._saved_at = time.monotonic()

    def _save_ending(self, trainer: Trainer, module: BaseGAN) -> None:
        if not module.schedule.finished:
            module.stop_early()
            self._saved_step = self._saved_choice = None  # Calibration has changed the model.
        self._save(trainer, module)
        if self._is_put_off:
            spare = str(self.directory / f"step-{trainer.global_step}.ckpt")
            _write(trainer, spare)
            raise InputError(
                f"{self.last_model_path} is open in another program, so the result is in {spare}. "
                "Close the program, and move that file over last.ckpt."
            )

    def _stop(self, trainer: Trainer, module: BaseGAN, number: int) -> NoReturn:
        # Lightning kills this process if it sees a rank that it started exit with an error.
        getattr(trainer.strategy.launcher, "procs", []).clear()
        self._save(trainer, module)  # A kill may not wait for the calibration.
        self._save_ending(trainer, module)
        if trainer.is_global_zero:
            print(
                f"Stopped by {signal.Signals(number).name} at step {trainer.global_step}. "
                f"The run can resume from {self.last_model_path}.",
                file=sys.stderr,
            )
        if trainer.world_size > 1:
            atexit.register(_close_process_group)
        raise SystemExit(128 + number)


def _close_process_group() -> None:
    """Join gloo's threads, which abort the process if they release a tensor while Python exits.

    They end only with the group's last reference, and DDP holds one until the trainer tears down.
    """
    if dist.is_initialized():
        dist.destroy_process_group()


def _write(trainer: Trainer, path: str) -> bool:
    """Rank 0 writes, unless the file is in use. After any other failure, every rank raises it."""
    failure: InputError | None = None
    try:
        trainer.save_checkpoint(path, weights_only=False)
    except InputError as error:
        failure = error
        trainer.strategy.barrier()  # The others wait at the one that ends save_checkpoint.
    failure = trainer.strategy.broadcast(failure)
    if isinstance(failure, FileInUse):
        rank_zero_warn(f"{failure} It stays as it is until a later save.")
    elif failure:
        raise failure
    return failure is None
