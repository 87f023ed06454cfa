"""A stock LightningCLI drives every module, and both command lines take parts by class_path."""

import json
import sys

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.cli import LightningCLI

import lgan
from lgan.cli import main
from tests.habits.kinds import KINDS, Critic, Generator, Hinge, MeanGap, Scaled

HERE = "tests.habits.kinds"
NAMES = {"SinkhornGAN": "sinkhorn", "KernelScoreGAN": "score", "ImageGAN": "images"}
NAMES |= {"InverseGAN": "inverse", "ConditionalWGAN": "wgan", "InverseWGAN": "inverse_wgan"}


class Loaders(LightningDataModule):
    def __init__(self, kind: str):
        super().__init__()
        self.kind = KINDS[kind]

    def train_dataloader(self):
        return self.kind.loader()

    val_dataloader = train_dataloader


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["main.py"])


def stock(name, words, command="fit"):
    operator = "--model.operator lgan.operators.Inpainting" * name.startswith("Inverse")
    line = f"{command} --data.kind {NAMES[name]} {operator} {words} --trainer.max_steps 4"
    quiet = "--trainer.accelerator cpu --trainer.enable_progress_bar false"
    return LightningCLI(getattr(lgan, name), Loaders, args=f"{line} {quiet}".split())


@pytest.mark.parametrize("name", NAMES)
def test_a_stock_cli_sets_the_optimizer_and_the_seed_and_validates_its_checkpoint(name):
    words = "--seed_everything 7 --optimizer SGD --optimizer.lr 0.01 "
    words += "--lr_scheduler ExponentialLR --lr_scheduler.gamma 0.5"
    if "WGAN" in name:
        with pytest.raises(lgan.InputError, match=r"--model\.optimizer"):
            stock(name, words)
        words = words.replace("--opt", "--model.opt").replace("--lr_", "--model.lr_")
    trainer = stock(name, words).trainer
    module, optimizer = trainer.lightning_module, trainer.optimizers[0]
    assert type(optimizer) is torch.optim.SGD
    assert optimizer.param_groups[0]["lr"] in (0.01 / 2, 0.01 / 16)  # By epoch, or by step.
    assert {*module.model.parameters()} <= {*optimizer.param_groups[0]["params"]}
    assert module.recipe.seed == 7
    path = trainer.checkpoint_callback.best_model_path
    again = stock(name, f"--seed_everything 7 --ckpt_path {path}", "validate").trainer
    assert again.callback_metrics["val/score"] == trainer.callback_metrics["val/score"]


def test_a_stock_cli_builds_parts_from_class_paths():
    words = f"--model.generator {HERE}.Generator --model.latent {HERE}.Scaled"
    module = stock("SinkhornGAN", f"{words} --model.objective {HERE}.MeanGap").model
    assert isinstance(module.model.generator, Generator)
    assert isinstance(module.model.latent.network, Scaled)
    assert isinstance(module.objective.function, MeanGap)
    module = stock("ConditionalWGAN", f"--model.critic {HERE}.Critic").model
    assert isinstance(module.critic, Critic)
    module = stock("ConditionalWGAN", f"--model.objective {HERE}.Hinge").model
    assert isinstance(module.objective, Hinge)


def test_a_run_with_parts_resumes_and_samples_only_when_they_are_named(capsys):
    np.save("x.npy", KINDS["sinkhorn"].rows()[0].numpy())
    parts = {"generator": "Generator", "objective": "MeanGap"}
    words = [f"--model.{name}={HERE}.{cls}" for name, cls in parts.items()]
    words += ["--optimizer", json.dumps({"class_path": "SGD", "init_args": {"lr": 1e-3}})]
    quick = ["--wandb=off", "--run_dir=run", "--trainer.max_steps=2"]
    assert not main(["fit", "x.npy", *words, *quick])
    assert not main(["fit", "--resume=run", "--trainer.max_steps=4"])
    assert "of which 2 before resuming" in capsys.readouterr().out
    sample = ["sample", "run", "-n", "5", "--out", "samples.npy"]
    assert main(sample) == 2
    assert f"--generator {HERE}.Generator" in capsys.readouterr().err
    assert not main([*sample, "--generator", f"{HERE}.Generator"])
    assert np.load("samples.npy").shape == (5, 2)
