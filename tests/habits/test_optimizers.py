"""Optimisers, schedulers, clipping and accumulation are the user's to set."""

from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.optim import SGD
from torch.optim.lr_scheduler import ExponentialLR

import lgan
from tests.habits.kinds import KINDS, STEPS, Updates, every_kind, one_player, two_players

RATE = 0.01
# Each phase has several steps, so the first two are plain updates.
LONG = {"max_steps": 24}


class FirstSteps(Updates):
    def on_train_batch_end(self, trainer, module, *_):
        super().on_train_batch_end(trainer, module)
        trainer.should_stop = trainer.global_step == 2


def assert_descends(updates, rates):
    for step, rate in enumerate(rates):
        assert updates.gradients[step].any()
        expected = updates.before[step] - rate * updates.gradients[step]
        torch.testing.assert_close(updates.after[step], expected, rtol=0, atol=1e-6)


@one_player
def test_one_optimizer_from_configure_optimizers_drives_the_module(kind):
    own = kind.subclass(configure_optimizers=lambda self: SGD(self.parameters(), RATE))
    kind.fit(kind.module(own), callbacks=[updates := FirstSteps()], **LONG)
    assert_descends(updates, [RATE, RATE])


@two_players
def test_two_players_need_two_optimizers(kind):
    def both(self):
        return [SGD(self.model.parameters(), RATE), SGD(self.objective.parameters(), RATE)]

    module = kind.module(kind.subclass(configure_optimizers=both))
    kind.fit(module, callbacks=[updates := FirstSteps()], **LONG)
    assert_descends(updates, [RATE, RATE])
    with pytest.raises(lgan.InputError, match="the generator's, then the critic's"):
        kind.fit(kind.module(kind.subclass(configure_optimizers=lambda self: both(self)[0])))


@every_kind
def test_the_optimizer_and_scheduler_arguments_set_every_update(kind):
    optimizer, scheduler = partial(SGD, lr=RATE), partial(ExponentialLR, gamma=0.5)
    module = kind.module(optimizer=optimizer, lr_scheduler=scheduler)
    kind.fit(module, callbacks=[updates := FirstSteps()], **LONG)
    assert_descends(updates, [RATE, RATE / 2])
    assert [each.param_groups[0]["lr"] for each in module.trainer.optimizers] == pytest.approx(
        [RATE / 4] * module.players
    )


@every_kind
def test_lr_beside_an_optimizer_is_refused(kind):
    with pytest.raises(lgan.InputError, match="lr would have no effect"):
        kind.fit(kind.module(lr=0.123, optimizer=partial(SGD, lr=RATE)))


@one_player
def test_clipping_bounds_an_update(kind):
    module = kind.module(optimizer=partial(SGD, lr=1.0))
    kind.fit(module, callbacks=[updates := FirstSteps()], gradient_clip_val=1e-3, **LONG)
    assert updates.gradients[0].norm() > 2e-3
    assert (updates.after[0] - updates.before[0]).norm() == pytest.approx(1e-3, rel=0.02)


@one_player
def test_accumulation_averages_distinct_batches_in_one_update(kind):
    class Each(FirstSteps):
        def on_after_backward(self, trainer, module):
            self.on_before_optimizer_step(trainer, module, trainer.optimizers[0])

    kind.fit(callbacks=[single := Each()], gradient_clip_val=1e9, **LONG)
    kind.fit(callbacks=[double := Each()], gradient_clip_val=1e9, accumulate_grad_batches=2, **LONG)
    half, whole = double.gradients[:2]
    torch.testing.assert_close(half, single.gradients[0] / 2)
    assert not torch.allclose(whole, 2 * half)
    assert torch.equal(double.after[0], double.before[0])
    assert not torch.equal(double.after[1], double.before[1])


@two_players
@pytest.mark.parametrize("option", ["gradient_clip_val", "accumulate_grad_batches"])
def test_two_players_refuse_clipping_and_accumulation(kind, option):
    with pytest.raises(MisconfigurationException, match="manual optimization"):
        kind.fit(**{option: 2})


def test_the_learning_rate_monitor_names_each_part(tmp_path):
    monitor = LearningRateMonitor("step")
    KINDS["particles"].fit(callbacks=[monitor], logger=CSVLogger(tmp_path), log_every_n_steps=1)
    assert {name: len(rates) for name, rates in monitor.lrs.items()} == {
        "lr-AdamW/generator": STEPS,
        "lr-AdamW/particles": STEPS,
    }


@pytest.mark.parametrize(
    ("name", "parts", "options", "cause"),
    [
        ("sinkhorn", ["model"], {"optimizer": SGD}, "optimizer would have no effect"),
        ("mixture_density", ["model.generator"], {}, "lacks the latent"),
        ("wgan", ["objective", "model"], {}, "generator's optimiser first"),
    ],
)
def test_optimizers_that_would_drop_something_are_refused(name, parts, options, cause):
    def configure(self):
        return [SGD(self.get_submodule(part).parameters(), RATE) for part in parts]

    kind = KINDS[name]
    with pytest.raises(lgan.InputError, match=cause):
        kind.fit(kind.module(kind.subclass(configure_optimizers=configure), **options))
