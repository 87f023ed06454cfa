import os
import signal
from pathlib import Path

import pytest
import torch

import lgan
from lgan.callbacks.progress import Progress

LOGGED = "trial.csv --trainer.log_every_n_steps 1 --trainer.max_steps 12"


def test_a_stopped_run_ends_as_an_unbroken_one(fit, lgan_command, table, monkeypatch, capsys):
    fit(f"{LOGGED} --run_dir whole")

    def stop(self, trainer, *_):
        if trainer.global_step == 5:
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(Progress, "on_train_batch_end", stop)
        with pytest.raises(SystemExit, match="143"):
            fit(LOGGED)
    assert "lgan fit --resume run\n" in capsys.readouterr().err
    with open("run/metrics.csv", "a") as file:
        file.write("6,9.9,9.9\n7,0.")  # As a kill leaves it: past the checkpoint, and torn.
    lgan_command("fit --resume run")
    assert Path("run/metrics.csv").read_text() == Path("whole/metrics.csv").read_text()
    whole, resumed = lgan.load("whole").state_dict(), lgan.load("run").state_dict()
    assert all(torch.equal(whole[key], resumed[key]) for key in whole)


def test_options_apply_or_are_refused(fit, lgan_command, table):
    fit("trial.csv")
    config = Path("run/config.yaml").read_text()
    for option, cause in {
        "--model.width 7": "model.width",
        "--seed 1": "seed",
        "--particles.count 5": "particles",
        "--trainer.precision 64": "precision",
        "--trainer.max_steps 2": "step 4",
        "--model.lr 0.5": "finished",
        "--run_dir other": "own folder",
    }.items():
        assert cause in lgan_command(f"fit --resume run {option}", 2).err
        assert Path("run/config.yaml").read_text() == config
    assert "at step 4" in lgan_command("fit --resume run").out
    assert "6 steps" in lgan_command("fit --resume run --trainer.max_steps 6 --model.lr 0.5").out
    assert lgan.load("run").origin["hyperparameters"]["lr"] == 0.5


def test_changed_data_is_refused_and_moved_data_is_not(fit, lgan_command, table):
    fit("trial.csv")
    Path("trial.csv").rename("moved.csv")
    table.assign(dose=table.dose + 1).to_csv("trial.csv", index=False)
    assert "data has changed" in lgan_command("fit --resume run", 2).err
    assert "data has changed" in lgan_command("test run", 2).err
    lgan_command("fit --resume run --data.path moved.csv")
    lgan_command("test run")
