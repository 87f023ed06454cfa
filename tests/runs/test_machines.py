"""Machines that the tests don't have, as mocks of what their libraries do there."""

import errno
import os
import shutil
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LambdaCallback

import lgan
from lgan.callbacks import Checkpoints
from lgan.cli import main
from lgan.data import ArrayDataModule
from lgan.model.storage import read_file
from lgan.runs import folder as folders
from lgan.runs.trainers import build_trainer
from lgan.training.devices import FAULT_VARIABLE, cuda_fault

ROOT = Path(__file__).parents[2]
X = np.random.default_rng(0).normal(size=(40, 2))
QUICK = {"max_steps": 2, "enable_progress_bar": False}
STOCK = QUICK | {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}
VISIBLE = "CUDA_VISIBLE_DEVICES"
TOO_OLD = "The NVIDIA driver on your system is too old (found version 12020). Please update it."


def small():
    return lgan.SinkhornGAN(widths=[4], batch_size=8)


def fit(**options):
    return lgan.fit(X, model=small(), particles=False, wandb="off", **QUICK | options)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lgan.runs.training.Pictures", lambda directory: None)


@pytest.fixture
def old_driver(monkeypatch):
    """NVML counts a card unless it is hidden, and CUDA won't start. Call it to show the card."""

    def start():
        raise RuntimeError(TOO_OLD)

    def show():
        monkeypatch.setenv(VISIBLE, "0")
        monkeypatch.setenv(FAULT_VARIABLE, "")

    show()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(os.environ[VISIBLE] == "0"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: torch.cuda.device_count() > 0)
    for name in ("init", "get_rng_state_all", "is_current_stream_capturing"):
        monkeypatch.setattr(torch.cuda, name, start)
    return show


def test_with_an_old_driver_everything_runs_on_the_cpu(old_driver, capsys, monkeypatch):
    def write_report(*_):
        assert not torch.cuda.is_available()

    monkeypatch.setattr("lgan.report.write_report", write_report)
    with pytest.warns(UserWarning, match="Running on the CPU.*driver on your system is too old"):
        fit(run_dir="run", devices=[0])
    for line in (
        "fit --resume run --trainer.devices 1",
        "report run",
        "sample run -n 2 --out x.npy",
    ):
        old_driver()
        assert main(line.split()) == 0
    assert "not used" not in capsys.readouterr().err


def test_with_an_old_driver_a_stock_trainer_takes_the_cpu_and_is_refused_the_gpu(old_driver):
    with pytest.raises(lgan.InputError, match=r'too old.*accelerator="cpu"'):
        Trainer(**STOCK).fit(small(), ArrayDataModule(X))
    with pytest.raises(lgan.InputError, match=r'too old.*accelerator="cpu"'):
        fit(accelerator="gpu")
    old_driver()
    Trainer(accelerator="cpu", **STOCK).fit(small(), ArrayDataModule(X))


def test_a_process_that_will_fork_never_starts_cuda(old_driver, monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout="Too old.\n"))
    monkeypatch.setattr(torch.cuda, "init", pytest.fail)
    with pytest.warns(UserWarning, match="Too old"):
        build_trainer({"strategy": "ddp_notebook" if hasattr(os, "fork") else "ddp_spawn"})


@pytest.mark.parametrize(("card", "is_usable"), [((7, 0), False), ((8, 9), True)])
def test_a_card_that_the_build_has_no_kernels_for(old_driver, monkeypatch, card, is_usable):
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_100", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card)
    assert (cuda_fault() is None) == is_usable == torch.cuda.is_available()


def test_on_apple_silicon_mps_is_refused_and_never_advised(monkeypatch, recwarn):
    for package in ("pytorch", "fabric"):
        check = f"lightning.{package}.accelerators.MPSAccelerator.is_available"
        monkeypatch.setattr(check, staticmethod(lambda: True))
    fit()
    assert not any("GPU" in str(warning.message) for warning in recwarn)
    with pytest.raises(lgan.InputError, match=r'MPS.*accelerator="cpu"'):
        Trainer(**STOCK).fit(small(), ArrayDataModule(X))


@pytest.fixture
def held(monkeypatch):
    """The names of files that another program has open, with Windows's rules for them."""
    names, replace, open_ = set(), Path.replace, Path.open

    def refuse(path):
        if Path(path).name in names:
            raise PermissionError(errno.EACCES, "Access is denied")

    def opened(path, mode="r", *more, **named):
        return ("+" in mode and refuse(path)) or open_(path, mode, *more, **named)

    monkeypatch.setattr(Path, "replace", lambda old, new: refuse(new) or replace(old, new))
    monkeypatch.setattr(Path, "open", opened)
    monkeypatch.setattr("lgan.atomic.PATIENCE_SECONDS", 0)
    return names


def holding(held, names, until):
    def after_step(trainer, *_):
        held.clear()
        held.update(names if 1 < trainer.global_step < until else ())

    return {"callbacks": LambdaCallback(on_train_batch_end=after_step), "log_every_n_steps": 1}


def logged_steps(path):
    return [int(line.split(",")[0]) for line in path.read_text().splitlines()[1:]]


def test_on_windows_open_files_catch_up_once_they_are_closed(held, monkeypatch):
    monkeypatch.setattr("lgan.runs.training.Checkpoints", partial(Checkpoints, every_steps=1))
    with pytest.warns(UserWarning, match="last.ckpt is open"):
        fit(run_dir="run", max_steps=4, **holding(held, ["last.ckpt", "metrics.csv"], 4))
    assert read_file("run")["global_step"] == 4
    assert logged_steps(Path("run/metrics.csv")) == [1, 2, 3, 4]


@pytest.mark.filterwarnings("ignore:.*is open in another program")
def test_on_windows_files_that_stay_open_lose_nothing(held):
    with pytest.raises(lgan.InputError, match=r"the result is in .*step-3\.ckpt"):
        fit(run_dir="run", max_steps=3, **holding(held, ["last.ckpt", "metrics.csv"], 9))
    assert read_file("run/checkpoints/step-3.ckpt")["global_step"] == 3
    assert logged_steps(*Path("run").glob("metrics-*.csv")) == [1, 2, 3]


@pytest.mark.parametrize("is_stuck", [False, True])
def test_on_nfs_a_failed_start_shows_its_own_error(monkeypatch, is_stuck):
    """NFS renames a deleted file that is still open, so its folder can't be removed."""
    lock_run, rmdir, open_files = folders.lock_run, os.rmdir, ["a log"] * is_stuck

    @contextmanager
    def locked(path):
        with lock_run(path):
            open_files.append("the lock")
            try:
                yield
            finally:
                open_files.pop()

    def remove(path, **named):
        if open_files and Path(path).name == "run":
            raise OSError(errno.ENOTEMPTY, "Directory not empty")
        rmdir(path, **named)

    monkeypatch.setattr(folders, "lock_run", locked)
    monkeypatch.setattr(os, "rmdir", remove)
    with pytest.raises(lgan.InputError, match="min_steps"):
        fit(run_dir="run", min_steps=1)
    assert Path("run").exists() == is_stuck


@pytest.mark.skipif(os.environ.get("LGAN_TEST_DEVICE") == "cuda", reason="CUDA was asked for")
def test_the_tests_see_no_accelerator():
    assert os.environ[VISIBLE] == "-1"
    assert Trainer(**STOCK).strategy.root_device.type == "cpu"


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_test_runs_on_the_simulated_device():
    plan = subprocess.check_output(["make", "--dry-run", "test"], cwd=ROOT, text=True)
    assert "LGAN_TEST_DEVICE=simulated" in plan


def test_the_workflow_tests_the_lowest_versions_and_three_systems():
    jobs = yaml.safe_load((ROOT / ".github/workflows/ci.yml").read_text())["jobs"]
    for wanted in ("--resolution lowest-direct", "ubuntu", "macos", "windows"):
        assert any(wanted in str(job) and "pytest" in str(job) for job in jobs.values())
