"""A stock Trainer's options either work or are refused, and bad numbers never reach the weights."""

import math
import signal
from contextlib import suppress
from datetime import timedelta

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, StochasticWeightAveraging
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lgan.callbacks import Checkpoints
from lgan.errors import InputError, TrainingError
from lgan.model import load
from lgan.objectives import ConditionalWasserstein
from lgan.transport.kernels import DenseKernel
from tests.distributed.cases import (
    CASES,
    EACH_MODULE,
    AfterStep,
    Gradients,
    fit,
    pairs,
    same_bits,
    trainer_for,
    weights,
)


@pytest.mark.parametrize(
    "options",
    [
        {"min_steps": 5},
        {"min_epochs": 2},
        {"overfit_batches": 1},
        {"limit_train_batches": 0},
        {"precision": "bf16-true"},
        {"precision": "16-true"},
        {"callbacks": [StochasticWeightAveraging(0.1)]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_that_would_be_ignored_are_refused(options):
    with pytest.raises(InputError, match=r"doesn't apply|Precision"):
        fit("wgan", **options)


@pytest.mark.parametrize("options", [{"gradient_clip_val": 1}, {"accumulate_grad_batches": 2}])
def test_lightning_refuses_what_needs_automatic_optimisation(options):
    with pytest.raises(MisconfigurationException, match="manual optimization"):
        fit("wgan", **options)


@pytest.mark.parametrize(
    ("limits", "steps"),
    [
        ({"max_epochs": 2, "limit_train_batches": 3}, 6),
        ({"max_epochs": 2, "limit_train_batches": 0.02, "max_steps": 3}, 3),
        ({"fast_dev_run": True}, 1),
        ({"fast_dev_run": 3}, 3),
        ({"barebones": True, "max_steps": 2}, 2),
    ],
)
def test_limits_set_the_length_of_the_schedule(limits, steps):
    module = fit("wgan", **limits)
    assert (module.global_step, module.schedule.finished) == (steps, True)


def test_no_limit_means_no_limit_on_epochs():
    assert fit("wgan", max_time=timedelta(0)).trainer.max_epochs == -1


@pytest.mark.parametrize("by", ["max_time", "EarlyStopping"])
def test_a_fit_that_is_cut_short_gives_the_saved_model_and_resumes_exactly(by, tmp_path):
    limits = {"max_steps": 16, "limit_train_batches": 6}
    if by == "max_time":
        cut = fit("wgan", [Checkpoints(tmp_path)], max_time=timedelta(microseconds=1), **limits)
    else:
        stopping = EarlyStopping("val/generator", stopping_threshold=math.inf, strict=False)
        cut = fit("wgan", [stopping, Checkpoints(tmp_path)], **limits)
    assert cut.global_step == (1 if by == "max_time" else 12)
    assert same_bits(weights(cut.model), weights(load(tmp_path / "last.ckpt")))
    resumed = fit("wgan", resume=tmp_path / "last.ckpt", **limits)
    assert same_bits(weights(resumed), weights(fit("wgan", **limits)))


@pytest.mark.parametrize("by", ["flag", "signal"])
@pytest.mark.parametrize(
    ("name", "step"), [("conditional particles", 3), ("conditional particles", 9), ("wgan", 3)]
)
def test_a_fit_that_is_cut_short_is_calibrated(name, step, by, tmp_path, monkeypatch):
    # Sure of a gain, calibration changes the spread whatever these few rows show.
    monkeypatch.setattr("lgan.latents.calibration.LEAST_GAIN", -math.inf)
    monkeypatch.setattr("lgan.training.validation.errors_worse", lambda *_: -math.inf)
    stopped = []

    def stop(module):
        if module.global_step == step:
            stopped.append((module, weights(module.model.latent)))
            module.trainer.should_stop = by == "flag" or signal.raise_signal(signal.SIGINT)

    with suppress(SystemExit):
        fit(name, [AfterStep(stop), Checkpoints(tmp_path)], max_steps=16)
    [(cut, before)] = stopped
    spread = "temperature" if name == "wgan" else "calibration"
    assert not torch.equal(weights(cut.model.latent)[spread], before[spread])
    cut.trainer.save_checkpoint(tmp_path / "after.ckpt")
    unbroken = weights(fit(name, max_steps=16))
    for file in ("best.ckpt", "last.ckpt", "after.ckpt"):
        assert same_bits(weights(cut.model), weights(load(tmp_path / file)))
        assert same_bits(weights(fit(name, resume=tmp_path / file, max_steps=16)), unbroken)


def test_training_that_goes_on_after_a_stop_is_unchanged_by_it():
    stopping = AfterStep(lambda module: module.stop_early())
    assert same_bits(
        weights(fit("wgan", [stopping], max_steps=5)), weights(fit("wgan", max_steps=5))
    )


def test_a_module_can_be_tested_and_fitted_again():
    module = fit("wgan", max_steps=3)
    trainer, before = module.trainer, weights(module)
    first, second = (trainer.test(module, pairs(), verbose=False) for _ in range(2))
    assert first == second
    assert same_bits(weights(module), before)
    trainer.fit_loop.epoch_loop.max_steps = 5
    trainer.fit(module, pairs())
    assert (module.global_step, module.schedule.finished) == (5, True)
    longer = weights(module)
    trainer_for(max_steps=2).fit(module, pairs())
    assert not same_bits(longer, before)
    assert not same_bits(weights(module), longer)


def test_an_unfitted_module_refuses_a_test():
    with pytest.raises(InputError, match="not trained"):
        trainer_for().test(CASES["wgan"].module(), pairs())


def test_a_fit_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    fit("wgan", max_steps=2)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", EACH_MODULE)
def test_bf16_is_for_the_networks_alone(name, monkeypatch):
    exact, rounded = [], []

    def watched(function):
        def call(*arguments):
            result = function(*arguments)
            dtype = (result[0] if isinstance(result, tuple) else result).dtype
            exact.append(dtype == torch.float32 and not torch.is_autocast_enabled("cpu"))
            return result

        return call

    def watch_generator(module):
        module.model.generator.register_forward_hook(
            lambda *_: rounded.append(torch.is_autocast_enabled("cpu"))
        )

    monkeypatch.setattr(DenseKernel, "apply", watched(DenseKernel.apply))
    gradients = watched(ConditionalWasserstein.gradients)
    monkeypatch.setattr(ConditionalWasserstein, "gradients", gradients)
    mixed, plain = Gradients(), Gradients()
    fit(name, [mixed, AfterStep(watch_generator)], max_steps=8, precision="bf16-mixed")
    fit(name, [plain], max_steps=8)
    assert any(rounded)
    assert all(exact)
    assert exact or name in ("conditional particles", "table")
    found, expected = (torch.cat([g for _, g in run.seen]) for run in (mixed, plain))
    assert found.dtype == torch.float32
    assert 0 < (found - expected).norm() < 0.2 * expected.norm()


def poison_from(step, until=math.inf, value=math.nan):
    """Makes the generator's output NaN or infinite over a range of steps."""

    def install(module):
        if module.global_step == 1:
            module.model.generator.register_forward_hook(
                lambda _, __, x: x * value if step <= module.global_step < until else x
            )

    return AfterStep(install)


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("name", ["local", "sinkhorn", "score", "wgan"])
def test_a_step_that_is_not_finite_changes_no_weight(name, value):
    seen = []
    note = AfterStep(lambda module: seen.append(weights(module)))
    fit(name, [poison_from(1, 2, value), note], max_steps=5)
    assert same_bits(seen[1], seen[0])
    assert not same_bits(seen[2], seen[1])
    assert all(values.isfinite().all() for values in seen[-1].values())


def test_lasting_nan_ends_training_and_leaves_a_good_checkpoint(tmp_path):
    with pytest.raises(TrainingError, match="not finite"):
        fit("wgan", [poison_from(3), Checkpoints(tmp_path, every_steps=2)], max_steps=100)
    assert fit("wgan", resume=tmp_path / "last.ckpt", max_steps=12).global_step == 12
    assert all(v.isfinite().all() for v in weights(load(tmp_path / "last.ckpt")).values())


def test_nan_that_is_put_in_the_weights_never_replaces_a_checkpoint(tmp_path):
    def spoil(module):
        if module.global_step == 2:
            next(module.critic.parameters()).data.fill_(math.nan)

    with pytest.raises(TrainingError, match="holds NaN"):
        fit("wgan", [AfterStep(spoil), Checkpoints(tmp_path, every_steps=1)], max_steps=5)
    assert torch.load(tmp_path / "last.ckpt")["global_step"] == 1
