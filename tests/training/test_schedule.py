"""The schedule decides which weights a user gets. Here one weight counts the steps."""

import pytest
import torch
from torch import nn

from lgan.recipes import Phase
from lgan.training.schedule import Schedule

NOISE = 1e-3 * torch.randn(50, generator=torch.Generator().manual_seed(0))


class Counter:
    def __init__(self, score):
        self.trained_part, self.score, self.calibrated_at = nn.Linear(1, 1, bias=False), score, []
        nn.init.zeros_(self.trained_part.weight)

    @property
    def weight(self):
        return self.trained_part.weight.item()

    def held_out_scores(self):
        return self.score(self.weight) + NOISE.roll(round(self.weight))

    def calibrate(self):
        self.calibrated_at.append(self.weight)


def run(score, *phases, total=None, settle=False, scored=True):
    """Each phase's task, and the learning rate of each step."""
    tasks, rates = [Counter(score) for _ in phases], []
    schedule = Schedule(phases, tasks, total, settle, lambda scores: scores())
    while not schedule.finished:
        rates.append(schedule.rate(step := len(rates)))
        schedule.task.trained_part.weight.data += 1
        schedule.scored = scored
        schedule.advance(step, step + 1)
    return tasks, rates


def phase(**options):
    return Phase(**{"name": "generator", "steps": 200, "check_every": 10, "patience": 4} | options)


def test_overfitting_stops_training_and_the_best_weights_are_kept_and_calibrated():
    (task,), rates = run(lambda weight: abs(weight - 30), phase(calibrates=True))
    assert (task.weight, task.calibrated_at, len(rates)) == (30, [30], 50)


def test_steady_gains_take_every_step():
    (task,), rates = run(lambda weight: -weight, phase())
    assert (task.weight, len(rates)) == (200, 200)


def test_a_plateau_brings_the_decay_forward():
    _, rates = run(lambda weight: 0.0, phase(tolerance=5.0), settle=True)
    assert len(rates) == 80
    assert rates[40] == 1
    assert rates[-1] == pytest.approx(1 / 40)


@pytest.mark.parametrize(("total", "kept"), [(None, 0), (30, 10)])
def test_the_start_competes_unless_the_steps_are_set(total, kept):
    (task,), _ = run(lambda weight: weight, phase(), total=total)
    assert task.weight == kept


@pytest.mark.parametrize(("options", "scored"), [({"tolerance": None}, True), ({}, False)])
def test_a_loss_that_is_not_scored_keeps_its_last_weights(options, scored):
    (task,), _ = run(lambda weight: weight, phase(**options), scored=scored)
    assert task.weight == 200


@pytest.mark.parametrize(("total", "lengths"), [(70, [40, 20, 10]), (3, [1, 1, 1])])
def test_phases_share_a_set_number_of_steps(total, lengths):
    phases = [phase(share=share) for share in (4, 2, 1)]
    tasks, _ = run(lambda weight: -weight, *phases, total=total)
    assert [task.weight for task in tasks] == lengths


def test_the_kept_weights_are_an_average():
    (task,), _ = run(lambda weight: -weight, phase(), settle=True)
    assert 170 < task.weight < 195
