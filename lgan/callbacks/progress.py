"""One progress bar for the whole of training."""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm.auto import tqdm

STEPS_PER_UPDATE = 20


class Progress(ProgressBar):
    """Shows the steps done of those planned, the stage and the last held-out score.

    It draws nothing where the output is no terminal or notebook, so logs stay clean.
    """

    def __init__(self) -> None:
        super().__init__()
        self._bar: Any = None
        self._enabled = True

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        course, step = pl_module.course, trainer.global_step
        if not self._enabled or (step % STEPS_PER_UPDATE and not course.finished):
            return
        if self._bar is None:
            self._bar = tqdm(initial=step, total=course.planned_steps, unit="step", disable=None)
        if self._bar.disable:
            return
        self._bar.total = step if course.finished else course.planned_steps
        self._bar.set_description(course.stage.name, refresh=False)
        if (score := trainer.callback_metrics.get(f"val/{course.stage.name}")) is not None:
            self._bar.set_postfix_str(f"held-out score {float(score):.4g}", refresh=False)
        self._bar.update(step - self._bar.n)

    def on_train_end(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
