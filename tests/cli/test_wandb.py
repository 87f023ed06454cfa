"""The real client, offline, read back from the file that `wandb sync` would upload."""

import json
import os
import re
import struct
from pathlib import Path

import pytest
import yaml

import lgan

SWEEP = Path(__file__).parents[2] / "examples" / "sweep.yaml"
BLOCK, HEADER = 32_768, 7


def records(path):
    """A .wandb file is a LevelDB log of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(pending)
            pending = b""


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_one_offline_run_across_a_resume(lgan_command, no_pictures, table):
    before = dict(os.environ)
    output = lgan_command("fit trial.csv --run_dir run --trainer.max_steps 4 --model.lr 0.002")
    lgan_command("fit --resume run --trainer.max_steps 8")
    assert re.fullmatch("Recipe: .*\n", output.err)
    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert len(files) == 2
    logged = [record for file in files for record in records(file)]
    assert {r.run.run_id for r in logged if r.HasField("run")} == {
        json.loads(Path("run/run.json").read_text())["wandb_id"]
    }
    config = as_dict(i for r in logged if r.HasField("config") for i in r.config.update)
    assert config["model"]["init_args"]["lr"] == 0.002
    assert config["trainer"]["max_steps"] == 8
    history = [as_dict(r.history.item) for r in logged if r.HasField("history")]
    assert [row["trainer/global_step"] for row in history if "val/generator" in row] == [4, 8]
    results = json.loads(Path("run/test.json").read_text())
    assert history[-1]["test/sinkhorn"] == pytest.approx(results["sinkhorn"])
    first, last = (r.artifact.manifest.contents[0] for r in logged if r.HasField("artifact"))
    assert first.digest != last.digest
    assert lgan.load(last.local_path).sample(3, seed=0).equals(lgan.load("run").sample(3, seed=0))
    assert not any(r.HasField("stats") or r.HasField("output_raw") for r in logged)
    assert {name for name in os.environ if name not in before} <= {"WANDB_SERVICE"}


def test_online_with_no_login_is_one_line(lgan_command, table, monkeypatch):
    def refuse(**options):
        assert options["mode"] == "online"
        assert os.environ["WANDB_ERROR_REPORTING"] == "false"
        raise wandb.errors.UsageError("No API key configured.")

    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb

    monkeypatch.setattr(wandb, "init", refuse)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "true")
    assert "wandb login" in lgan_command("fit trial.csv --run_dir run --wandb online", 2).err
    assert not Path("run").exists()


def test_the_command_line_that_the_sweep_generates(lgan_command, no_pictures, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    sweep = yaml.safe_load(SWEEP.read_text())
    drawn = {
        k: v["values"][0] if "values" in v else v["min"] for k, v in sweep["parameters"].items()
    }
    generated = create_sweep_command_args({"args": {k: {"value": v} for k, v in drawn.items()}})
    program, *fixed, macro = sweep["command"]
    assert (program, macro) == ("lgan", "${args}")
    quick = ["--wandb=off", "--trainer.max_steps=2", "--data.size=60", "--run_dir=run"]
    lgan_command([*fixed, *generated["args"], *quick])
    model = lgan.load("run")
    assert model.latent.count == drawn["particles.count"]
    assert model.origin["hyperparameters"]["lr"] == drawn["model.lr"]
    metric = sweep["metric"]["name"].removeprefix("test/")
    assert metric in json.loads(Path("run/test.json").read_text())
