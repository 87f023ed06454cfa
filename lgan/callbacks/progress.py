"""One progress bar for the whole of training."""

import sys
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm.auto import tqdm

STEPS_PER_UPDATE = 20


class Progress(ProgressBar):
    """Shows the steps done of those planned, the phase and the last held-out score.

    It begins with the recipe. Outside a terminal or notebook it draws no bar, so logs stay clean.
    """

    def __init__(self) -> None:
        super().__init__()
        self._bar: Any = None
        self._enabled = True

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if self._enabled:
            print(f"Recipe: {pl_module.recipe}", file=sys.stderr)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        schedule, step = pl_module.schedule, trainer.global_step
        if not self._enabled or (step % STEPS_PER_UPDATE and not schedule.finished):
            return
        if self._bar is None:
            self._bar = tqdm(initial=step, total=schedule.planned_steps, unit="step", disable=None)
        if self._bar.disable:
            return
        self._bar.total = step if schedule.finished else schedule.planned_steps
        self._bar.set_description(schedule.phase.name, refresh=False)
        if (score := trainer.callback_metrics.get(f"val/{schedule.phase.name}")) is not None:
            self._bar.set_postfix_str(f"held-out score {float(score):.4g}", refresh=False)
        self._bar.update(step - self._bar.n)

    def on_train_end(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
