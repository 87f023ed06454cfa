import errno
import os
import signal
import time

import pytest

from lgan.callbacks import Checkpoints, signals
from lgan.errors import InputError
from lgan.model import load
from lgan.model.storage import read_file
from lgan.runs.lock import lock_run
from tests.distributed.cases import AfterStep, fit, pairs, same_bits, weights
from tests.distributed.processes import exit_codes


def saved_step(folder, name="last.ckpt"):
    return read_file(folder / name)["global_step"] if (folder / name).exists() else None


@pytest.mark.parametrize(
    ("intervals", "expected"),
    [
        ({}, [None, 1, 1, 1, 1]),
        ({"every_steps": 3}, [None, 1, 1, 3, 3]),
        ({"every_seconds": 1e-9}, [None, 1, 2, 3, 4]),
    ],
)
def test_it_saves_after_the_first_step_at_intervals_and_at_the_end(intervals, expected, tmp_path):
    seen = []
    watch = AfterStep(lambda _: seen.append(saved_step(tmp_path)))
    module = fit("wgan", [watch, Checkpoints(tmp_path, **intervals)], max_steps=5)
    assert (seen, saved_step(tmp_path)) == (expected, 5)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["best.ckpt", "last.ckpt"]
    for path in tmp_path.iterdir():
        assert same_bits(weights(load(path)), weights(module.model))


def test_both_files_hold_the_chosen_weights_while_training_goes_on(tmp_path):
    def compare(module):
        if module.global_step == 16:
            best, last = (weights(load(tmp_path / name)) for name in ("best.ckpt", "last.ckpt"))
            assert saved_step(tmp_path, "best.ckpt") == 10
            assert same_bits(best, last)
            assert not same_bits(best, weights(module.model))
            with module.chosen_weights() as chosen:
                assert same_bits(best, weights(chosen))

    module = fit("wgan", [AfterStep(compare), Checkpoints(tmp_path, every_steps=5)], max_steps=17)
    assert module.trainer.test(module, pairs(), ckpt_path="best", verbose=False)[0]


def test_a_new_fit_never_overwrites_another_run(tmp_path):
    fit("wgan", [Checkpoints(tmp_path)], max_steps=2)
    with pytest.raises(InputError, match="another run"):
        fit("wgan", [Checkpoints(tmp_path)], max_steps=1)
    fit("wgan", [Checkpoints(tmp_path)], fast_dev_run=True)
    assert saved_step(tmp_path) == 2


def test_a_full_disk_ends_the_fit_and_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    fill = AfterStep(lambda m: m.global_step == 3 and monkeypatch.setattr(os, "fsync", full))
    with pytest.raises(InputError, match="No space left"):
        fit("wgan", [fill, Checkpoints(tmp_path, every_steps=1)], max_steps=5)
    assert saved_step(tmp_path) == 2
    assert len(list(tmp_path.iterdir())) == 2


def die_while_saving(folder):
    def arm(module):
        if module.global_step == 3:
            os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)

    with lock_run(folder):
        fit("wgan", [AfterStep(arm), Checkpoints(folder, every_steps=1)], max_steps=5)


def test_a_kill_during_a_save_leaves_the_earlier_file_and_no_lock(tmp_path):
    assert exit_codes(1, die_while_saving, tmp_path) == [-signal.SIGKILL]
    assert saved_step(tmp_path) == 2
    assert list(tmp_path.glob("*.partial"))
    with lock_run(tmp_path):
        fit("wgan", [Checkpoints(tmp_path)], tmp_path / "last.ckpt", max_steps=5)
    assert not list(tmp_path.glob("*.partial"))


def find_locked(folder):
    with pytest.raises(InputError, match="Another run"), lock_run(folder):
        pass


def test_two_runs_cannot_hold_one_folder(tmp_path):
    with lock_run(tmp_path / "new"):
        assert exit_codes(1, find_locked, tmp_path / "new") == [0]
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="can't be written"), lock_run(tmp_path / "file" / "run"):
        pass


def signalled(folder, rank, *numbers, resume=None):
    def send(module):
        if module.global_step == 3 and module.global_rank == rank:
            for number in numbers:
                os.kill(os.getpid(), number)

    return fit("wgan", [AfterStep(send), Checkpoints(folder)], resume, max_steps=40)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_saves_exits_and_resumes_exactly(number, code, tmp_path):
    handler = signal.getsignal(number)
    with pytest.raises(SystemExit) as stop:
        signalled(tmp_path, 0, number, number)
    assert (stop.value.code, saved_step(tmp_path)) == (code, 3)
    assert signal.getsignal(number) == handler
    resumed = signalled(tmp_path, 0, resume=tmp_path / "last.ckpt")
    assert same_bits(weights(resumed), weights(fit("wgan", max_steps=40)))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_to_one_rank_stops_all(number, code, tmp_path):
    assert exit_codes(3, signalled, tmp_path, 2, number) == [code] * 3
    assert 3 <= saved_step(tmp_path) < 40


@pytest.mark.parametrize("dead", [0, 1])
def test_a_dead_rank_ends_the_job(dead, tmp_path):
    codes = exit_codes(2, signalled, tmp_path, dead, signal.SIGKILL)
    assert (codes[dead], codes[1 - dead]) == (-signal.SIGKILL, 1)
    assert saved_step(tmp_path) == 1


def test_a_second_ctrl_c_interrupts(monkeypatch):
    stop, clock = signals.StopSignals(), iter([0.0, 5.0])
    stop.catch()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: next(clock))
            signal.raise_signal(signal.SIGINT)
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
    finally:
        stop.release()


@pytest.mark.parametrize("intervals", [{"every_seconds": 0}, {"every_steps": 0}])
def test_intervals_must_be_positive(intervals):
    with pytest.raises(InputError, match="every_"):
        Checkpoints("unused", **intervals)
