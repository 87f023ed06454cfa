import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import lgan
from lgan.cli.arguments import presets
from lgan.latents import FixedLatent


def config_of(folder="run"):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def same_weights(first, second):
    a, b = lgan.load(first).state_dict(), lgan.load(second).state_dict()
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def test_a_preset_leaves_a_whole_run_and_prints_its_verdict(lgan_command):
    output = lgan_command("fit --config spiral --data.size 60 --trainer.max_steps 4 --wandb off")
    (folder,) = Path("runs").glob("spiral-*")
    for name in ("checkpoints/last.ckpt", "checkpoints/best.ckpt", "metrics.csv", "model.pt"):
        assert (folder / name).is_file()
    results = json.loads((folder / "test.json").read_text())
    assert f"{results['sinkhorn']:.3g}" in output.out
    assert f"{results['sinkhorn_floor']:.3g}" in output.out
    assert output.out.splitlines()[-1] == f"Picture: {folder / 'samples.png'}"
    assert re.fullmatch("Recipe: .*\n", output.err)


@pytest.mark.parametrize("name", [name for name in presets() if not name.startswith("paper_")])
def test_presets_name_data_and_tune_nothing(name):
    config = yaml.safe_load(presets()[name].read_text())
    assert list(config) == ["data"]
    data = getattr(lgan.data, config["data"]["class_path"].rpartition(".")[2])
    assert isinstance(data(**config["data"].get("init_args", {})), lgan.DataModule)


def test_the_config_reruns_the_run_from_another_directory(fit, lgan_command, table, monkeypatch):
    output = fit("trial.csv --seed 3 --model.lr 0.001 --particles.count 5 --kinds.arm ignore")
    assert "arm: left out" in output.out
    assert "108 to train, 12 to test" in output.out
    config = config_of()
    assert config["model"]["init_args"]["seed"] == config["data"]["init_args"]["seed"] == 3
    assert lgan.load("run").latent.count == 5
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    lgan_command("fit --config ../run/config.yaml --run_dir again")
    assert same_weights("../run", "again")


def test_a_target_chooses_the_conditional_default(fit, table):
    output = fit("trial.csv --target effect --model.draws 4 --particles null")
    assert "90% intervals cover" in output.out
    assert config_of()["model"]["class_path"].endswith("KernelScoreGAN")
    assert isinstance(lgan.load("run").latent, FixedLatent)


def test_another_class_gets_its_own_defaults(lgan_command, table, capsys):
    line = "fit trial.csv --target effect --model.penalty 2 --model ConditionalWGAN --print_config"
    with pytest.raises(SystemExit) as stop:
        lgan_command(line)
    printed = yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]
    assert stop.value.code == 0
    assert printed == {**lgan.ConditionalWGAN(penalty=2).hparams, "init": None}
    assert not Path("runs").exists()


def test_callbacks_are_appended(fit, table):
    fit(
        "trial.csv --trainer.callbacks+ lgan.ParticleLatent --trainer.callbacks.count 2 "
        "--trainer.callbacks+ EpsSchedule --trainer.callbacks.start 1.5 "
        "--trainer.log_every_n_steps 1"
    )
    assert lgan.load("run").latent.count == 2
    assert (np.genfromtxt("run/metrics.csv", delimiter=",", names=True)["traineps"] == 1.5).all()


def test_options_settle_an_ambiguous_file(fit):
    Path("t.csv").write_text("a;b\n" + "".join(f"{i},{i + 100};{i % 7}\n" for i in range(1, 40)))
    assert "decimal" in fit("t.csv", 2).err
    fit("t.csv --decimal , --separator ;")
    assert lgan.load("run").sample(50, seed=0)["a"].max() < 100


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "no data"),
        ("missing.csv", "no such file"),
        ("spiral", "--config spiral"),
        ("one.npy", "one row"),
        ("nan.npy", "NaN"),
        ("--config spirl", "spiral"),
        ("--config trial.csv", "lgan fit FILE"),
        ("--config typo.yaml", "modle"),
        ("trial.csv --target efect", "effect"),
        ("trial.csv --bogus 1", "bogus"),
        ("trial.csv --model.epz 1", "epz"),
        ("trial.csv --model.eps 0", "eps must be positive"),
        ("trial.csv --model nowhere.Net", "nowhere"),
        ("trial.csv --model ConditionalWGAN", "needs conditions"),
        ("trial.csv --particles.count 5000", "5000 particles"),
        ("trial.csv --trainer.max_steps 0", "max_steps"),
        ("trial.csv --trainer.min_steps 9", "min_steps"),
        ("trial.csv --run_dir trial.csv/run", "can't be written"),
        ("trial.csv --wandb loud", "offline"),
    ],
)
def test_bad_input_is_one_line_and_leaves_no_folder(fit, table, line, cause):
    np.save("one.npy", np.ones((1, 2)))
    np.save("nan.npy", np.array([[0.0], [np.nan], [1.0]]))
    Path("typo.yaml").write_text("data: lgan.data.SpiralDataModule\nmodle: {lr: 1}")
    assert cause in fit(line, 2).err
    assert not Path("run").exists()


def test_an_earlier_run_is_never_overwritten(fit, table):
    fit("trial.csv")
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    assert "--resume" in fit("trial.csv --seed 1", 2).err
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before


def test_a_failed_start_spares_the_users_files(fit, table):
    Path("run").mkdir()
    Path("run/notes.txt").write_text("mine")
    fit("trial.csv --particles.count 5000", 2)
    fit("trial.csv")
    assert Path("run/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ("--traget effect", "Did you mean --target?"),
        ("--run-dir other", "Did you mean --run_dir?"),
        ("--max_steps 3", "Did you mean --trainer.max_steps?"),
        ("--lr 0.1", "Did you mean --model.lr?"),
        ("--unheard_of", "See --help."),
        ("--model.lrr 0.1", "Did you mean --model.lr?"),
        ("--model.draws 4", "--model.help"),
        ("--model SinkhornGan", "Did you mean SinkhornGAN?"),
        ("--given arm", "--target"),
    ],
)
def test_a_wrong_option_is_told_the_right_one(fit, table, options, fix):
    assert fix in fit(f"trial.csv {options}", 2).err


def test_a_simulator_needs_no_data_class(fit):
    Path("noisy_copy.py").write_text(
        "import torch\n"
        "def simulate(n):\n"
        "    x = torch.randn(n, 2)\n"
        "    return x, x + torch.randn(n, 2)\n"
    )
    fit("--data.simulator noisy_copy.simulate --data.simulations 60")
    assert config_of()["data"]["class_path"].endswith("SimulatorDataModule")


def test_a_resumed_run_says_what_it_added(fit, lgan_command, table):
    assert "category, 2 levels (" in fit("trial.csv").out
    assert "had finished, at step 4" in lgan_command("fit --resume run").out
    extended = lgan_command("fit --resume run --trainer.max_steps 6")
    assert "6 steps, of which 4 before resuming" in extended.out
