"""Tiny training runs, one for each kind of module, latent, objective and data."""

import logging
import warnings
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
import torch.distributed as dist
from lightning.pytorch import Callback, Trainer

from lgan.callbacks import EpsSchedule, ParticleLatent
from lgan.data import ArrayDataModule, SimulatorDataModule
from lgan.modules import (
    ConditionalWGAN,
    ImageGAN,
    InverseGAN,
    KernelScoreGAN,
    SinkhornGAN,
    TableGAN,
)
from lgan.operators import Inpainting


class Brief:
    """Phases short enough for held-out rows to end them within a test."""

    def choose_recipe(self, setting):
        recipe = super().choose_recipe(setting)
        brief = (replace(phase, steps=45, check_every=10, patience=2) for phase in recipe.phases)
        return replace(recipe, phases=tuple(brief))


class Sinkhorn(Brief, SinkhornGAN):
    pass


class Score(Brief, KernelScoreGAN):
    pass


class Wasserstein(Brief, ConditionalWGAN):
    pass


class Images(Brief, ImageGAN):
    pass


class Table(Brief, TableGAN):
    pass


class Inverse(Brief, InverseGAN):
    pass


def pictures(labelled=False):
    images = np.random.default_rng(0).normal(size=(60, 1, 6, 5))
    return ArrayDataModule(images, np.arange(60) % 2 if labelled else None)


def simulate(n, random=np.random):
    x = random.normal(size=(n, 2))
    return x, x[:, :1] + x[:, 1:] ** 2 + 0.3 * random.normal(size=(n, 1))


def cloud(seed=0):
    return ArrayDataModule(np.hstack(simulate(80, np.random.default_rng(seed)))[:, 1:])


def pairs():
    return ArrayDataModule(*simulate(60, np.random.default_rng(0)))


def fresh():
    return SimulatorDataModule(simulate, 60, fresh=True)


def table(target=("size", "kind")):
    x, y = simulate(60, np.random.default_rng(0))
    columns = {"size": x[:, 0], "kind": np.where(x[:, 1] > 0, "a", "b"), "load": y[:, 0]}
    return ArrayDataModule(pd.DataFrame(columns), target=target)


@dataclass
class Case:
    kind: type
    data: object
    options: dict = field(default_factory=dict)
    particles: dict | None = None
    schedule: bool = False

    def module(self, **changes):
        size = {"widths": [8]} if issubclass(self.kind, SinkhornGAN) else {"width": 8, "depth": 1}
        if issubclass(self.kind, ImageGAN | InverseGAN):
            size = {"width": 4}
        # 2 and 3 ranks divide neither this batch nor a quarter of it.
        return self.kind(**size | {"batch_size": 29} | self.options | changes)

    def callbacks(self):
        particles = [] if self.particles is None else [ParticleLatent(**self.particles)]
        return particles + [EpsSchedule(1.0, 0.5, 2, 0.2)] * self.schedule


JOINT = {"count": 5, "start": "random"}
ALTERNATING = JOINT | {"alternate": (2, 1)}
SINKHORN = {"objective": "sinkhorn", "eps": 0.3}
CASES = {
    "local": Case(Sinkhorn, cloud, particles={"count": 2}),
    "local in parts": Case(Sinkhorn, cloud, {"batch_size": 33 * 32}, {"count": 2}),
    "sinkhorn": Case(Sinkhorn, cloud, SINKHORN, JOINT),
    "alternating": Case(Sinkhorn, cloud, SINKHORN, ALTERNATING, schedule=True),
    "fixed latent": Case(Sinkhorn, cloud, SINKHORN | {"latent": "uniform", "data_batch_size": 20}),
    "sharp": Case(Sinkhorn, cloud, SINKHORN | {"eps": 0.01}, {"count": 2}),
    "unbalanced": Case(Sinkhorn, cloud, SINKHORN | {"rho": 1.0}, JOINT | {"optimizer": "sgd"}),
    **{
        name: Case(Sinkhorn, cloud, {"objective": name, "eps": 0.3}, JOINT)
        for name in ("geomloss", "gaussian", "laplacian")
    },
    "energy": Case(Sinkhorn, cloud, {"objective": "energy"}, JOINT),
    "local with no particles": Case(Sinkhorn, cloud, {"objective": "local"}),
    "conditional particles": Case(Score, pairs, particles={"count": 2}),
    "fresh particles": Case(Score, fresh, particles={"count": 2}),
    "score": Case(Score, table, particles=ALTERNATING),
    "table": Case(Table, lambda: table(None)),
    "table target": Case(Table, table),
    "images": Case(Images, pictures, {"latent_dim": 2}, {"count": 2}),
    "classes": Case(Images, lambda: pictures(True), {"latent_dim": 2, "cost": "learned"}),
    "inverse": Case(Inverse, pictures, {"operator": Inpainting(), "noise": 0.1}),
    "wgan": Case(Wasserstein, pairs, particles=JOINT),
    "wgan alternating": Case(
        Wasserstein,
        pairs,
        {"constraint": "two_sided", "y_penalty": 0.5, "pairs": False},
        ALTERNATING,
    ),
    "wgan fresh": Case(Wasserstein, fresh, {"constraint": "architecture", "score_weight": 0.5}),
}
EACH_MODULE = ("local", "sinkhorn", "conditional particles", "table", "wgan")


def trainer_for(callbacks=(), **options):
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    logging.getLogger("lightning.fabric").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", ".*LeafSpec")
    defaults = {
        "accelerator": "cpu",
        "devices": dist.get_world_size() if dist.is_initialized() else 1,
        "logger": False,
        "enable_checkpointing": any(hasattr(c, "best_model_path") for c in callbacks),
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return Trainer(callbacks=list(callbacks), **defaults | options)


def fit(name, callbacks=(), resume=None, changes=None, **options):
    """The module of a case, after training."""
    case = CASES[name]
    module = case.module(**changes or {})
    trainer = trainer_for([*case.callbacks(), *callbacks], **options)
    trainer.fit(module, case.data(), ckpt_path=resume)
    return module


def weights(module):
    return {name: values.clone() for name, values in module.state_dict().items()}


def same_bits(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


class AfterStep(Callback):
    def __init__(self, action):
        self.action = action

    def on_train_batch_end(self, trainer, module, *_):
        self.action(module)


class Gradients(Callback):
    """Every update's gradient, under its phase and parameter group."""

    def __init__(self):
        self.seen = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        for group in optimizer.param_groups:
            if gradients := [p.grad.flatten() for p in group["params"] if p.grad is not None]:
                name = f"{module.schedule.phase.name}/{group.get('name', 'generator')}"
                self.seen.append((name, torch.cat(gradients)))
