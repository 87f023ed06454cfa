"""The real client, offline, read back from the file that `wandb sync` would upload."""

import json
import os
import re
import struct
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import yaml

import lgan
from lgan.runs.folder import RunFolder
from lgan.runs.tracking import wandb_logger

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


def test_a_resumed_offline_run_overwrites_none(lgan_command, table, monkeypatch):
    monkeypatch.setattr("lgan.runs.training.Pictures", lambda directory, wandb_data: None)
    before, options = dict(os.environ), "--model.lr 0.002 --wandb_data true"
    output = lgan_command(f"fit trial.csv --run_dir run --trainer.max_steps 4 {options}")
    lgan_command("fit --resume run --trainer.max_steps 8")
    assert re.fullmatch("Recipe: .*\n", output.err)
    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert len(files) == 2
    logged = [record for file in files for record in records(file)]
    runs = [record.run for record in logged if record.HasField("run")]
    assert len({run.run_id for run in runs}) == 2
    assert {run.run_group for run in runs} == {RunFolder("run").read_identity()["wandb_id"]}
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
    left = {name for name in os.environ.keys() - before if name.startswith(("WANDB", "LGAN"))}
    assert left <= {"WANDB_SERVICE"}


class Anchored(lgan.SinkhornGAN):
    def __init__(self, anchors, **options):
        super().__init__(widths=[4], batch_size=8, **options)
        self.save_hyperparameters()


def test_a_sweeps_own_run_is_adopted_and_gets_no_rows(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_RUN_ID", "trial")  # As the agent sets it.
    monkeypatch.setattr("lgan.figures.overview", lambda *_: None)
    monkeypatch.setattr("lgan.figures.style.render", lambda *_: b"")
    import wandb

    rows = np.random.default_rng(0).normal(size=(40, 3)).round(6)
    np.save("rows.npy", rows)
    data = lgan.FileDataModule("rows.npy", bounds=[-76543.5, None])
    options = {"particles": False, "max_steps": 2, "enable_progress_bar": False}
    try:
        with wandb.init(mode="offline", dir=tmp_path, settings={"silent": True}) as run:
            lgan.fit(data, model=Anchored(rows[:2]), run_dir="run", **options)
            run.log({"still open": 1})
            with pytest.raises(lgan.InputError, match="active W&B run is offline"):
                lgan.fit(rows, run_dir="other", wandb="online", **options)
    finally:
        wandb.teardown()
    (file,) = Path().rglob("*.wandb")
    logged = list(records(file))
    keys = {key for r in logged for key in as_dict(r.history.item)}
    assert {"val/generator", "still open"} <= keys
    assert not any(key.startswith(("clouds", "pictures")) for key in keys)
    assert not any(record.HasField("artifact") for record in logged)
    config = str([record.config for record in logged])
    assert "batch_size" in config
    assert not any(str(value) in config for value in (76543.5, *rows[0]))


@pytest.mark.parametrize(("first", "id_"), [("run", "abc"), ("offline-run", "abc-online")])
def test_only_a_run_that_began_online_goes_on_under_its_id(monkeypatch, first, id_):
    folder = RunFolder("run")
    (folder.wandb / f"{first}-20260101_000000-abc").mkdir(parents=True)
    folder.write_json(folder.identity, {"wandb_id": "abc"})
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setattr("wandb.init", start := MagicMock())
    with wandb_logger(folder, "online", resume=True):
        assert start.call_args.kwargs["id"] == id_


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
