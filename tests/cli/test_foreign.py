"""A run folder from someone else runs no code. Each planted one would only make a marker file."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import lgan

PLANTED = """
import pathlib
import lgan

pathlib.Path({marker!r}).touch()

class Task(lgan.SinkhornGAN):
    pass
"""
TEST, REPORT, RESUME = "test run", "report run", "fit --resume run"
SIMULATOR = "lgan.data.SimulatorDataModule"
MAKES_MARKER = {"class_path": "logging.FileHandler", "init_args": {"filename": "marker"}}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("foreign")
    np.save(folder / "x.npy", np.random.default_rng(0).normal(size=(40, 2)))
    module, quiet = lgan.SinkhornGAN(widths=[4], batch_size=8), {"enable_progress_bar": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lgan.runs.training.Pictures", lambda directory: None)
        options = {"particles": False, "max_steps": 2, "wandb": "off", **quiet}
        lgan.fit(folder / "x.npy", model=module, run_dir=folder / "run", **options)
    return folder / "run"


@pytest.fixture(autouse=True)
def run(trained, tmp_path, no_pictures, monkeypatch):
    monkeypatch.setattr("lightning.pytorch.Trainer.test", lambda *_, **__: [{}])
    monkeypatch.setattr("lgan.cli.judging.verdict", lambda results: [])
    yield shutil.copytree(trained, tmp_path / "run")
    for name in ("planted", "run", "run.planted"):
        sys.modules.pop(name, None)


def plant(file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(PLANTED.format(marker=str(Path("marker").absolute())))


def edit(changes):
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    for key, value in changes.items():
        *sections, last = key.split("/")
        place = config
        for section in sections:
            place = place[section]
        place[last] = value
    Path("run/config.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.parametrize("command", [TEST, REPORT, RESUME])
def test_the_configs_python_path_is_not_searched(lgan_command, command):
    plant("elsewhere/planted.py")
    edit({"model/class_path": "planted.Task", "python_path": [str(Path("elsewhere").absolute())]})
    assert "--python_path DIR" in lgan_command(command, 2).err
    assert not Path("marker").exists()


@pytest.mark.parametrize("option", ["--trust", "--python_path run"])
def test_the_advice_works(lgan_command, option):
    plant("run/planted.py")
    edit({"model/class_path": "planted.Task", "python_path": [str(Path("run").absolute())]})
    lgan_command(f"test run {option}")
    assert Path("marker").exists()


@pytest.mark.parametrize(("here", "name"), [(".", "run.planted.Task"), ("run", "planted.Task")])
def test_the_current_directory_is_no_way_in(lgan_command, run, monkeypatch, here, name):
    plant("run/planted.py")
    edit({"model/class_path": name})
    monkeypatch.chdir(here)
    assert "--trust" in lgan_command(["test", str(run)], 2).err
    assert not (run.parent / "marker").exists()


def test_a_librarys_optional_import_finds_nothing_in_the_folder(lgan_command, run, monkeypatch):
    def import_optional(*_, **__):
        with pytest.raises(ImportError):
            __import__("planted")
        return [{}]

    plant("run/planted.py")
    monkeypatch.chdir(run)
    monkeypatch.setattr("lgan.cli.sampling.write_samples", import_optional)
    monkeypatch.setattr("lightning.pytorch.Trainer.test", import_optional)
    lgan_command("sample . -n 1 --out x.npy")
    lgan_command("test .")


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        (TEST, {"data": {"class_path": SIMULATOR, "init_args": {"simulator": "os.system"}}}),
        (TEST, {"data/init_args/bounds": MAKES_MARKER}),
        (TEST, {"data/init_args/bounds": yaml.safe_dump(MAKES_MARKER)}),
        (REPORT, {"data": "run/included.yaml"}),
        (RESUME, {"data": {"class_path": SIMULATOR, "init_args": {"simulator": "own.system"}}}),
        (RESUME, {"model/init_args/objective": "builtins.print"}),
        (RESUME, {"trainer/logger": {"class_path": "CSVLogger", "init_args": {"save_dir": "x"}}}),
    ],
)
def test_installed_code_is_never_called(lgan_command, command, changes):
    Path("own.py").write_text("from os import system")
    included = {"class_path": SIMULATOR, "init_args": {"simulator": "builtins.print"}}
    Path("run/included.yaml").write_text(yaml.safe_dump(included))
    edit(changes)
    assert "neither a part of a model" in lgan_command(command, 2).err
    assert not Path("marker").exists()


def test_a_part_that_the_parser_never_sees_is_vetted_too(lgan_command):
    edit({"model/init_args/operator": "builtins.print"})
    assert "names builtins.print" in lgan_command("test run --model SinkhornGAN", 2).err


def test_no_link_leads_a_result_out_of_the_folder(lgan_command):
    Path("mine.txt").write_text("mine")
    Path("run/test.json").symlink_to(Path("mine.txt").absolute())
    for command in (TEST, RESUME):
        assert "is a link" in lgan_command(command, 2).err
    assert Path("mine.txt").read_text() == "mine"
