"""A run that is killed and resumed must end exactly as an unbroken one."""

import os
import signal

import pytest
from lightning.pytorch.callbacks import ModelCheckpoint

from lgan.callbacks import Checkpoints, ParticleLatent
from lgan.errors import InputError
from lgan.model.storage import read_file
from tests.distributed.cases import (
    CASES,
    EACH_MODULE,
    AfterStep,
    Score,
    cloud,
    fit,
    same_bits,
    trainer_for,
    weights,
)
from tests.distributed.processes import exit_codes


def die_at(step, name, folder, limits):
    def kill(module):
        if module.global_step == step:
            os.kill(os.getpid(), signal.SIGKILL)

    fit(name, [AfterStep(kill), Checkpoints(folder, every_steps=13)], **limits)


@pytest.mark.parametrize("limits", [{}, {"max_steps": 24}], ids=["natural", "max_steps"])
@pytest.mark.parametrize("name", EACH_MODULE)
def test_sigkill_changes_no_bit(name, limits, tmp_path):
    unbroken = fit(name, **limits)
    assert exit_codes(1, die_at, 16, name, tmp_path, limits) == [-signal.SIGKILL]
    assert read_file(tmp_path / "last.ckpt")["global_step"] == 13
    resumed = fit(name, [Checkpoints(tmp_path)], tmp_path / "last.ckpt", **limits)
    assert resumed.global_step == unbroken.global_step
    assert same_bits(weights(resumed), weights(unbroken))


@pytest.mark.parametrize(
    ("name", "limits", "steps"),
    [
        # Stages end at steps 2, 4 and 6, and epochs at 3 and 6.
        ("conditional particles", {"max_steps": 8, "limit_train_batches": 3}, range(2, 9)),
        ("alternating", {"max_epochs": 3, "limit_train_batches": 2}, range(1, 7)),
        ("images", {"max_steps": 6}, [2, 3, 4]),  # Decoding ends at 3.
        ("inverse", {"max_steps": 8}, [5, 6, 7]),  # Warping ends at 6.
        ("wgan fresh", {"max_steps": 102}, [100]),
        ("wgan", {"max_steps": 4, "precision": "64-true"}, [2]),
        ("wgan", {"max_steps": 4, "precision": "bf16-mixed"}, [2]),
    ],
)
def test_resuming_is_exact_at_every_border(name, limits, steps, tmp_path):
    def save(module):
        if module.global_step in steps:
            module.trainer.save_checkpoint(tmp_path / str(module.global_step))

    unbroken = fit(name, [AfterStep(save)], **limits)
    for step in steps:
        resumed = fit(name, resume=tmp_path / str(step), **limits)
        assert resumed.global_step == unbroken.global_step, step
        assert same_bits(weights(resumed), weights(unbroken)), step


def test_the_stock_model_checkpoint_resumes_exactly(tmp_path):
    limits = {"max_epochs": 3, "limit_train_batches": 2}
    unbroken = fit("wgan", [ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)], **limits)
    resumed = fit("wgan", resume=tmp_path / "step=2.ckpt", **limits)
    assert same_bits(weights(resumed), weights(unbroken))


def test_a_run_that_ended_by_itself_takes_no_more_steps(tmp_path):
    ended = fit("wgan", [Checkpoints(tmp_path)])
    again = fit("wgan", [Checkpoints(tmp_path)], tmp_path / "last.ckpt")
    assert again.global_step == ended.global_step
    assert same_bits(weights(again), weights(ended))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    fit("sinkhorn", [Checkpoints(folder)], max_steps=4)
    return folder / "last.ckpt"


def test_more_steps_and_a_new_rate_apply(checkpoint):
    options = {"resume": checkpoint, "max_steps": 6}
    slow, fast = (fit("sinkhorn", changes={"lr": lr}, **options) for lr in (1e-3, 1e-2))
    rates = [module.trainer.optimizers[0].param_groups[0]["lr"] for module in (slow, fast)]
    assert slow.global_step == 6
    assert rates[1] == pytest.approx(10 * rates[0])


def test_resuming_needs_no_particle_callback(checkpoint):
    module = CASES["sinkhorn"].module()
    trainer_for(max_steps=6).fit(module, cloud(), ckpt_path=checkpoint)
    assert same_bits(weights(module), weights(fit("sinkhorn", resume=checkpoint, max_steps=6)))


@pytest.mark.parametrize(
    "changes", [{"seed": 1}, {"widths": [9]}, {"activations": "relu"}, {"objective": "gaussian"}]
)
def test_options_that_cannot_change_are_refused(changes, checkpoint):
    with pytest.raises(InputError, match=f"{next(iter(changes))} is .* can't change"):
        fit("sinkhorn", resume=checkpoint, changes=changes, max_steps=6)


def test_other_rows_particles_modules_and_fewer_steps_are_refused(checkpoint):
    module = CASES["sinkhorn"].module
    attempts = {
        "other rows": (trainer_for(), module(), cloud(seed=1)),
        "count is 6": (trainer_for([ParticleLatent(6, start="random")]), module(), cloud()),
        "not a Score": (trainer_for(), Score(), CASES["conditional particles"].data()),
        "nothing to train": (trainer_for(max_steps=3), module(), cloud()),
    }
    for message, (trainer, *arguments) in attempts.items():
        with pytest.raises(InputError, match=message):
            trainer.fit(*arguments, ckpt_path=checkpoint)
