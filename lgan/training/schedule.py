"""Runs a recipe's phases in turn. Held-out rows choose each one's weights, and when it ends."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from lgan.recipes import Phase
from lgan.training.averaging import Weights, copy_into
from lgan.training.stopping import ScoreHistory

WARMUP_STEPS = 50
# The share of a phase's steps, at its end, over which the learning rate falls to zero.
DECAY_SHARE = 0.5


class Task(Protocol):
    """What one phase does. A module is the task of its generator's phases."""

    @property
    def trained_part(self) -> nn.Module:
        """The networks whose weights are averaged and chosen."""

    def draw_rows(self) -> Tensor:
        """The numbers of the training rows in the next batch."""

    def held_out_scores(self) -> Tensor:
        """A proper score for each held-out row, where lower is better."""

    def calibrate(self) -> None:
        """Correct the spread of the chosen weights."""


class Schedule:
    """Where a fit is in its phases.

    Args:
        tasks: One for each phase.
        total_steps: With it, the phases share out exactly that many steps.
        settle: Warm up and decay the learning rates, and average the weights.
        evaluate: Runs a task's `held_out_scores`. None if no rows are held out.

    Attributes:
        start, length: Of the phase under way.
        chosen_at: The step at which the chosen weights last changed.
        scored: Whether the last step minimised the loss that the phase's score measures. If a
            training_step of the user's minimises another, its weights are kept as they are.
    """

    def __init__(
        self,
        phases: Sequence[Phase],
        tasks: Sequence[Task],
        total_steps: int | None,
        settle: bool,
        evaluate: Callable[[Callable[[], Tensor]], Tensor] | None,
    ) -> None:
        self.phases, self.tasks, self.total_steps = phases, tasks, total_steps
        self.settle, self._evaluate = settle, evaluate
        self.finished, self.scored, self.chosen_at = False, True, 0
        self._begin(0, 0)

    @property
    def phase(self) -> Phase:
        return self.phases[self.index]

    @property
    def task(self) -> Task:
        return self.tasks[self.index]

    @property
    def planned_steps(self) -> int:
        """The step at which training ends, unless held-out rows end it sooner."""
        later = sum(phase.steps for phase in self.phases[self.index + 1 :])
        return self.total_steps or self.start + self.length + later

    def rate(self, step: int) -> float:
        """The factor on every learning rate at this step."""
        done = step - self.start
        warmup = (done + 1) / min(WARMUP_STEPS, self.length / 10)
        decay = max(1, self.length - done) / (DECAY_SHARE * self.length)
        return self.phase.rate * (min(1.0, warmup, decay) if self.settle else 1.0)

    def advance(self, before: int, steps: int) -> float | None:
        """Account for a step that took the count from `before` to `steps`. Returns any score."""
        done, every = steps - self.start, self.phase.check_every
        is_over = done >= self.length
        is_due = is_over or done // every > (before - self.start) // every
        if self.settle or is_due:  # Otherwise the average is a copy, which only a check reads.
            self.weights.update(done if self.settle else None)
        if not self.scored:
            self.history = ScoreHistory()
        if self.history.best is None:
            self.chosen_at = steps
        score = self._check(done) if is_due else None
        if done >= self.length:
            self.finished = self.index + 1 == len(self.phases) or steps >= self._last_step
            self.weights.load(self.weights.chosen)
            self._calibrate(self.finished)
            self.chosen_at = steps
            if not self.finished:
                self._begin(self.index + 1, steps)
        return score

    @contextmanager
    def chosen_weights(self) -> Iterator[None]:
        """Put the best weights so far in the networks for a while."""
        best = self._best_so_far()
        with nullcontext() if best is None else self.weights.using(best):
            yield

    def cut_short(self) -> None:
        """Leave the networks as the best model that the steps so far can give."""
        if (best := self._best_so_far()) is not None:
            self.weights.load(best)
        self._calibrate(True)

    @property
    def _last_step(self) -> float:
        return self.total_steps or torch.inf

    def _best_so_far(self) -> list[Tensor] | None:
        """The chosen weights, or the latest average while held-out rows have scored none."""
        if self.history.best is not None:
            return self.weights.chosen
        return self.weights.average if self.settle else None

    def _calibrate(self, is_last: bool) -> None:
        """At the end of a fit, it also does what a later phase would have done."""
        remaining = range(self.index, len(self.phases) if is_last else self.index + 1)
        due = [index for index in remaining if self.phases[index].calibrates]
        if due and self.scored:
            self.tasks[due[0]].calibrate()

    def _begin(self, index: int, step: int) -> None:
        self.index, self.start = index, step
        self.length = self._length(index, step)
        self.weights, self.history = Weights(self.task.trained_part), ScoreHistory()
        # The starting weights compete too, unless the user asked for a set amount of training.
        if self.total_steps is None or index > 0:
            self._check(0)

    def _length(self, index: int, step: int) -> int:
        if self.total_steps is None:
            return self.phases[index].steps
        share = self.phases[index].share / sum(phase.share for phase in self.phases[index:])
        left, later = self.total_steps - step, len(self.phases) - index - 1
        return max(1, min(round(left * share), left - later))

    def _check(self, done: int) -> float | None:
        phase, scores = self.phase, None
        if self._evaluate and self.scored and phase.tolerance is not None:
            with self.weights.using(self.weights.average):
                scores = self._evaluate(self.task.held_out_scores)
        if scores is None or self.history.add(scores, done, phase):
            self.weights.choose_average()
            self.chosen_at = self.start + done
        if scores is None:
            return None
        if self.total_steps is None and done:
            if self.history.is_overfitting(phase):
                self.length = done
            elif self.history.is_on_plateau(done, phase):  # The decay starts now.
                self.length = min(self.length, round(done / (1 - DECAY_SHARE)))
        return float(scores.mean())

    def state_dict(self) -> dict[str, Any]:
        weights = {"average": self.weights.average, "chosen": self.weights.chosen}
        run = {"start": self.start, "length": self.length, **weights, **vars(self.history)}
        names = ("index", "total_steps", "finished", "chosen_at")
        return {"run": run, **{name: getattr(self, name) for name in names}}

    def load_state_dict(self, state: dict[str, Any], step: int) -> None:
        """Continue a saved schedule. If `total_steps` has changed, its phase is given the rest."""
        run, self.index, self.chosen_at = dict(state["run"]), state["index"], state["chosen_at"]
        self.weights = Weights(self.task.trained_part)
        copy_into(self.weights.average, run.pop("average"))
        copy_into(self.weights.chosen, run.pop("chosen"))
        self.start, self.length = run.pop("start"), run.pop("length")
        self.history = ScoreHistory(**run)
        if self.total_steps in (None, state["total_steps"]):
            self.total_steps, self.finished = state["total_steps"], state["finished"]
        else:
            self.finished = step >= self._last_step
            self.length = step - self.start + self._length(self.index, step)
