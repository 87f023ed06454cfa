import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import lgan
from lgan.cli import main

SUBCLASS = """
import lgan

class Clipped(lgan.KernelScoreGAN):
    def enforce_consistency(self, generated, y):
        return generated.clamp(-1, 1)
"""


def test_a_folder_and_a_lone_checkpoint_repeat_the_result(fit, lgan_command, table):
    fit("trial.csv --target effect --separator , --bounds.effect [-20,20]")
    results = json.loads(Path("run/test.json").read_text())
    Path("run/test.json").unlink()
    lgan_command("test run")
    assert json.loads(Path("run/test.json").read_text()) == results
    shutil.copy("run/checkpoints/last.ckpt", "lone.ckpt")
    assert lgan_command("test --ckpt_path lone.ckpt").out.splitlines() == results["verdict"]
    output = lgan_command("test --config run/config.yaml --ckpt_path lone.ckpt")
    assert output.out.splitlines() == results["verdict"]


def test_other_data_leaves_the_runs_result_alone(fit, lgan_command, table):
    fit("trial.csv")
    results = Path("run/test.json").read_text()
    table[:80].to_csv("other.csv", index=False)
    assert "may not be the run's data" in lgan_command("test run --data.path other.csv").out
    assert Path("run/test.json").read_text() == results
    assert "settled by training" in lgan_command("test run --model.lr 1", 2).err


def test_a_subclass_in_the_current_directory(fit, lgan_command, table, monkeypatch):
    Path("my_task.py").write_text(SUBCLASS)
    plain_path = list(sys.path)
    fit("trial.csv --target effect --model my_task.Clipped")
    del sys.modules["my_task"]
    checkpoint = "test --ckpt_path run/checkpoints/last.ckpt"
    assert "--model my_task.Clipped" in lgan_command(checkpoint, 2).err
    sample = "sample run -n 2 --given trial.csv --out s.csv"
    assert "--module my_task.Clipped" in lgan_command(sample, 2).err
    assert "my_task" not in sys.modules
    lgan_command(f"{checkpoint} --model my_task.Clipped")
    lgan_command(f"{sample} --module my_task.Clipped")
    del sys.modules["my_task"]
    sys.path[:] = plain_path
    monkeypatch.chdir("run")
    assert "--python_path DIR" in lgan_command("test .", 2).err
    assert "intervals cover" in lgan_command("test . --python_path ..").out
    del sys.modules["my_task"]


@pytest.mark.parametrize(
    "change",
    [
        {"class_path": "marker.Data"},
        {"class_path": "lgan.data.SimulatorDataModule", "init_args": {"simulator": "marker.f"}},
        {"init_args": {"path": "trial.csv", "bounds": {"class_path": "marker.Data"}}},
        {"init_args": {"path": "trial.csv", "read": {"class_path": "marker.Data"}}},
    ],
)
def test_a_checkpoint_cannot_name_code(fit, lgan_command, table, change):
    Path("marker.py").write_text("open('imported', 'w').close()")
    fit("trial.csv")
    checkpoint = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    checkpoint["lgan_run"]["data"] |= change
    torch.save(checkpoint, "edited.ckpt")
    lgan_command("test --ckpt_path edited.ckpt", 2)
    assert not Path("imported").exists()


@pytest.mark.parametrize("line", ["test", "test nowhere", "test --ckpt_path trial.csv", "report ."])
def test_what_is_no_run_is_one_line(lgan_command, table, line):
    assert lgan_command(line, 2).err.startswith("lgan: error: ")


def test_report(fit, lgan_command, table):
    fit("trial.csv")
    assert lgan_command("report run").out == "Report: run/report.html\n"
    assert "effect" in Path("run/report.html").read_text()


def test_no_output_replaces_the_training_file_or_the_runs_own(fit, lgan_command, table):
    fit("trial.csv")
    files = [Path(name) for name in ("trial.csv", "run/metrics.csv", "run/model.pt")]
    before = [file.read_bytes() for file in files if file.exists()]
    for model in ("run", "run/model.pt", "run/checkpoints/last.ckpt"):
        for out in files[:2]:
            assert "also an input" in lgan_command(f"sample {model} -n 2 --out {out}", 2).err
    assert ".html" in lgan_command("report run --out run/model.pt", 2).err
    assert ".pt2" in lgan_command("export run --out run/model.pt", 2).err
    assert [file.read_bytes() for file in files if file.exists()] == before


def test_a_run_keeps_its_split_and_its_faults_stay_out_of_the_log(tmp_path, capsys):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"day": np.arange(600.0), "job": random.choice(["cook", "clerk"], 600)})
    frame.loc[500:, "job"] = "cook"
    frame.to_csv(tmp_path / "jobs.csv", index=False)
    quick = ["--trainer.max_steps", "2", "--wandb", "off", "--run_dir", str(tmp_path / "file")]
    assert main(["fit", str(tmp_path / "jobs.csv"), "--validation", "day", *quick]) == 0
    first = capsys.readouterr().out
    options = {"validation": "day", "groups": np.arange(600) // 2, "max_steps": 2, "wandb": "off"}
    lgan.fit(frame, run_dir=tmp_path / "kept", enable_progress_bar=False, **options)
    assert main(["test", str(tmp_path / "kept")]) == 0
    second = capsys.readouterr().out
    assert "480 to train, 60 to validate, 60 to test" in first
    assert "Only 30 groups" in second
    assert all("job is 'clerk' in" in text for text in (first, second))
    assert "clerk" not in (tmp_path / "file" / "metrics.csv").read_text()
