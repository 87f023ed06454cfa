"""What a module remembers of the fit that it is in, or was last in."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from lgan.training.schedule import Schedule


@dataclass
class FitProgress:
    """The state of a fit, apart from the weights and the optimisers.

    Attributes:
        fingerprint: That of the training rows. A loader's have none.
        saved_schedule: The state of a schedule that is not running.
        set_aside: The weights in training, once an early stop has put the finished model in their
            place. A checkpoint keeps them, so that it resumes exactly.
        step: The count of steps when this batch began.
        accumulated: The batches whose gradients this step has gathered so far.
        went_backward: Whether Lightning has seen a backward pass in this fit.
        own_loss: What lgan's own training_step gave for this batch, if it ran.
        metrics: What this step will log.
    """

    fingerprint: str | None = None
    schedule: Schedule | None = None
    saved_schedule: dict[str, Any] | None = None
    running: bool = False
    set_aside: dict[str, Tensor] | None = None
    step: int = 0
    accumulated: int = 0
    went_backward: bool = False
    own_loss: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def is_training(self) -> bool:
        """Whether the networks hold the weights in training, and not the chosen ones."""
        is_over = self.schedule is None or self.schedule.finished or self.set_aside is not None
        return self.running and not is_over

    def begin(self, schedule: Schedule) -> None:
        self.schedule, self.running, self.accumulated = schedule, True, 0

    def cut_short(self, module: nn.Module) -> None:
        assert self.schedule is not None
        self.set_aside = {k: value.to("cpu", copy=True) for k, value in module.state_dict().items()}
        self.schedule.cut_short()

    def go_on(self, module: nn.Module) -> None:
        if self.set_aside is not None:
            module.load_state_dict(self.set_aside)
            self.set_aside = None

    def end(self) -> None:
        self.saved_schedule, self.running = self.schedule_state(), False

    def schedule_state(self) -> dict[str, Any] | None:
        return self.schedule.state_dict() if self.schedule and self.running else self.saved_schedule
