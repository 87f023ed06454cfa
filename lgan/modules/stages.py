"""Training runs in stages. Held-out rows choose each stage's weights, and when it ends."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lgan.data import Rows

WARMUP_STEPS = 50
# The share of a stage's steps, at its end, over which the learning rate falls to zero.
DECAY_SHARE = 0.5
LONGEST_AVERAGE = 200


@dataclass
class Stage:
    """One part of the networks, trained on one objective.

    Attributes:
        steps: The most steps that the stage takes.
        subject: What it trains.
        rows: The training rows of a step.
        train: Takes one step.
        scores: A proper score for each held-out row, where lower is better.
        leniency: How many standard errors worse than the best the kept weights may score. Above 0
            it favours later weights, and below 0 it demands proof of a gain.
        patience: How many checks may pass with no clear gain before the stage winds down.
        least_gain: A smaller fall of the mean score is no clear gain, however certain.
        share: Its part of a set number of steps, relative to the other stages.
        rate: A factor on its learning rates.
        finish: Runs on the chosen weights when the stage ends, or training stops inside it.
        finish_early: Also runs in that second case, for what a later stage would have done.
    """

    name: str
    steps: int
    subject: nn.Module
    rows: Callable[[int], Tensor]
    train: Callable[[Rows], None]
    scores: Callable[[], Tensor] | None
    leniency: float = 0.0
    patience: int = 8
    check_every: int = 100
    least_gain: float = 0.0
    share: float = 1.0
    rate: float = 1.0
    finish: Callable[[], None] = lambda: None
    finish_early: Callable[[], None] = lambda: None


def errors_worse(scores: Tensor, other: Tensor) -> float:
    """How many standard errors worse `scores` are than `other`, on the same rows."""
    gaps = (scores - other).double()
    error = gaps.std() / math.sqrt(len(gaps))
    return float((gaps.mean() / error.clamp(min=1e-12)).nan_to_num(nan=math.inf))


class StageRun:
    """A stage under way: its schedule, its averaged weights, and the best weights so far."""

    SAVED = ("start", "length", "average", "chosen", "best", "milestone", "milestone_at", "misses")

    def __init__(self, stage: Stage, start: int, length: int, adaptive: bool, settle: bool) -> None:
        """With `adaptive` it may end before `length`. `settle` decays the rate and averages."""
        self.stage, self.start, self.length = stage, start, length
        self.adaptive, self.settle = adaptive, settle
        # Batch norm's statistics belong to the weights that they were gathered with.
        statistics = [b for name, b in stage.subject.named_buffers() if "running_" in name]
        self._live = [tensor.detach() for tensor in (*stage.subject.parameters(), *statistics)]
        self.average = [tensor.clone() for tensor in self._live]
        self.chosen = [tensor.clone() for tensor in self._live]
        self.best: Tensor | None = None
        self.milestone: Tensor | None = None
        self.milestone_at = self.misses = 0

    def rate(self, step: int) -> float:
        """The factor on every learning rate at this step."""
        done = step - self.start
        warmup = (done + 1) / min(WARMUP_STEPS, self.length / 10)
        decay = (self.length - done) / (DECAY_SHARE * self.length)
        return self.stage.rate * (min(1.0, warmup, decay) if self.settle else 1.0)

    def update_average(self, done: int) -> None:
        share = max(1 / LONGEST_AVERAGE, 10 / (done + 9)) if self.settle else 1.0
        torch._foreach_lerp_(self.average, self._live, share)

    @property
    def best_so_far(self) -> list[Tensor]:
        """The chosen weights, or the latest average while held-out rows have scored none."""
        if self.best is not None:
            return self.chosen
        return self.average if self.settle else self._live

    def load(self, weights: list[Tensor]) -> None:
        torch._foreach_copy_(self._live, weights)

    @contextmanager
    def using(self, weights: list[Tensor]) -> Iterator[None]:
        """Put these weights in the networks for a while."""
        training = [tensor.clone() for tensor in self._live]
        self.load(weights)
        try:
            yield
        finally:
            self.load(training)

    def judge(self, scores: Tensor | None, done: int) -> bool:
        """Take in the averaged weights' scores. Returns whether those weights are now chosen."""
        keep = True
        if scores is not None:
            if self.best is not None and not self.best.isfinite().all():
                self.best = self.milestone = None  # Nothing could ever be shown to beat them.
            worse = -math.inf if self.best is None else errors_worse(scores, self.best)
            keep = worse <= self.stage.leniency
            if keep and worse < 0:
                self.best = scores
            if self.milestone is None or (
                errors_worse(scores, self.milestone) < -2
                and (self.milestone - scores).mean() > self.stage.least_gain
            ):
                self.milestone, self.milestone_at = scores, done
            self.misses = self.misses + 1 if worse > 2 else 0
            if self.adaptive and done:
                self._shorten(done)
        if keep:
            torch._foreach_copy_(self.chosen, self.average)
        return keep

    def _shorten(self, done: int) -> None:
        shortest = self.stage.patience * self.stage.check_every
        # Overfitting: more steps only do harm. After long progress it takes long to be sure.
        if self.misses * self.stage.check_every >= max(shortest, self.milestone_at) / 2:
            self.length = done
        elif done - self.milestone_at >= max(shortest, 2 * self.milestone_at):
            # A plateau: start the decay now.
            self.length = min(self.length, round(done / (1 - DECAY_SHARE)))

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.SAVED}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.SAVED:
            if name in ("average", "chosen"):
                for own, saved in zip(getattr(self, name), state[name], strict=True):
                    own.copy_(saved)
            else:
                setattr(self, name, state[name])


class Course:
    """Runs stages in turn. With `total_steps` they share out exactly that many."""

    def __init__(
        self,
        stages: list[Stage],
        total_steps: int | None,
        settle: bool,
        evaluate: Callable[[Callable[[], Tensor]], Tensor],
    ) -> None:
        self.stages, self.total_steps, self.settle = stages, total_steps, settle
        self._evaluate = evaluate
        self.finished = False
        self.chosen_at = 0
        self._begin(0, 0)

    @property
    def stage(self) -> Stage:
        return self.run.stage

    @property
    def planned_steps(self) -> int:
        """The step at which training ends, unless held-out rows end it sooner."""
        later = sum(stage.steps for stage in self.stages[self.index + 1 :])
        return self.total_steps or self.run.start + self.run.length + later

    def _begin(self, index: int, step: int) -> None:
        self.index, stage = index, self.stages[index]
        length = stage.steps
        if self.total_steps is not None:
            share = stage.share / sum(later.share for later in self.stages[index:])
            length = max(1, round((self.total_steps - step) * share))
        self.run = StageRun(stage, step, length, self.total_steps is None, self.settle)
        # The starting weights compete too, unless the user asked for a set amount of training.
        if self.total_steps is None or index > 0:
            self._check(0)

    def _check(self, done: int) -> float | None:
        scores = None
        if self.stage.scores is not None:
            with self.run.using(self.run.average):
                scores = self._evaluate(self.stage.scores)
        if self.run.judge(scores, done):
            self.chosen_at = self.run.start + done
        return None if scores is None else float(scores.mean())

    def advance(self, steps: int) -> float | None:
        """Account for the step that brought the count to `steps`. Returns any held-out score."""
        done, score = steps - self.run.start, None
        is_due = done % self.stage.check_every == 0 or done >= self.run.length
        if self.settle or is_due:  # Otherwise the average is a copy, which only a check reads.
            self.run.update_average(done)
        if self.run.best is None:
            self.chosen_at = steps
        if is_due:
            score = self._check(done)
        if done >= self.run.length:
            self.run.load(self.run.chosen)
            self.stage.finish()
            self.chosen_at = steps
            self.finished = self.index + 1 == len(self.stages) or steps == self.total_steps
            if not self.finished:
                self._begin(self.index + 1, steps)
        return score

    def cut_short(self) -> None:
        """Leave the networks as the best model that the steps so far can give."""
        self.run.load(self.run.best_so_far)
        self.stage.finish()
        self.stage.finish_early()

    def state_dict(self) -> dict[str, Any]:
        names = ("index", "total_steps", "finished", "chosen_at")
        return {"run": self.run.state_dict(), **{name: getattr(self, name) for name in names}}

    def load_state_dict(self, state: dict[str, Any], step: int) -> None:
        """Continue a saved course. If `total_steps` has changed, its stage is given the rest."""
        asked = self.total_steps
        self._begin(state["index"], step)
        length = self.run.length
        self.run.load_state_dict(state["run"])
        self.chosen_at = state["chosen_at"]
        if asked in (None, state["total_steps"]):
            self.total_steps, self.finished = state["total_steps"], state["finished"]
            self.run.adaptive = self.total_steps is None
        else:
            self.finished = step >= (asked or 0)
            self.run.length = step - self.run.start + length
