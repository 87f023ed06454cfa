"""What is trained. Each task is a config, from which every interface builds the same run."""

import pkgutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import yaml
from common import fit_lgan

from lgan.callbacks import ParticleLatent
from lgan.cli.arguments import presets

Config = dict[str, Any]


class Task(NamedTuple):
    """`config(rows, folder)` may write its data into the folder."""

    config: Callable[[int, Path], Config]
    rows: int
    steps: int


def _named(class_path: str, **arguments: Any) -> Config:
    return {"class_path": f"lgan.{class_path}", "init_args": arguments}


def _paper(preset: str, rows: int, folder: Path) -> Config:
    config = yaml.safe_load(presets()[preset].read_text())
    config["data"]["init_args"]["size"] = rows
    return config


def _spiral(rows: int, folder: Path, particles: bool = True) -> Config:
    data = _named("data.SpiralDataModule", size=rows)
    return {"model": _named("SinkhornGAN"), "data": data, "particles": {} if particles else None}


def _simulated(model: str, rows: int, folder: Path, fresh: bool = False) -> Config:
    data = _named("data.SbibmDataModule", simulations=rows, fresh=fresh)
    particles = None if model == "ConditionalWGAN" else {}
    return {"model": _named(model), "data": data, "particles": particles}


def _table(rows: int, folder: Path) -> Config:
    random = np.random.default_rng(0)
    values = random.normal(size=(rows, 3)) @ random.normal(size=(3, 5))
    frame = pd.DataFrame((values + 0.3 * random.normal(size=values.shape)).round(2)).add_prefix("v")
    frame["size"], frame["count"] = np.exp(values[:, 0] / 2).round(2), random.poisson(3, rows)
    frame["group"] = np.array(list("abcd"))[(values[:, 1] > 0) + 2 * (values[:, 2] > 0)]
    frame.to_csv(path := folder / f"{rows}.csv", index=False)
    data = _named("data.FileDataModule", path=str(path))
    return {"model": _named("TableGAN"), "data": data, "particles": None}


def _blobs(rows: int, folder: Path, inverse: bool = False) -> Config:
    """Grey images of 28 x 28 pixels, each with three spots."""
    centres = np.random.default_rng(0).uniform(4, 24, (2, rows, 3, 1)).astype(np.float32)
    down, across = np.exp(-((np.arange(28, dtype=np.float32) - centres) ** 2) / 12)
    images = (255 * (down.mT @ across).clip(0, 1)).astype(np.uint8)
    np.save(path := folder / f"{rows}.npy", images[:, None])
    inpainting = _named("InverseGAN", operator=_named("operators.Inpainting"))
    return {
        "model": inpainting if inverse else _named("ImageGAN"),
        "data": _named("data.ImageDataModule", images=str(path)),
        "particles": None if inverse else {},
    }


TASKS = {
    "paper_linear": Task(partial(_paper, "paper_depth_1"), 1_000, 120),
    "paper_spiral": Task(partial(_paper, "paper_spiral"), 1_000, 40),
    "unconditional": Task(_spiral, 1_000, 120),
    "table": Task(_table, 2_000, 40),
    "conditional": Task(partial(_simulated, "KernelScoreGAN"), 10_000, 160),
    "simulator": Task(partial(_simulated, "KernelScoreGAN", fresh=True), 10_000, 100),
    "wgan": Task(partial(_simulated, "ConditionalWGAN"), 10_000, 40),
    "images": Task(_blobs, 500, 12),
    "inverse": Task(partial(_blobs, inverse=True), 500, 12),
}
SAMPLED_ONLY = {"fixed_latent": Task(partial(_spiral, particles=False), 1_000, 5)}


def config_of(name: str, scale: int, folder: Path) -> Config:
    task = (TASKS | SAMPLED_ONLY)[name]
    return task.config(scale * task.rows, folder) | {"trainer": {"max_steps": task.steps}}


def built(value: Any) -> Any:
    if not (isinstance(value, dict) and "class_path" in value):
        return value
    arguments = {name: built(item) for name, item in value["init_args"].items()}
    return pkgutil.resolve_name(value["class_path"])(**arguments)


def particles_of(config: Config) -> list[ParticleLatent]:
    return [] if config["particles"] is None else [ParticleLatent(**config["particles"])]


def fit(config: Config, **options: Any) -> None:
    [particles] = particles_of(config) or [False]
    module, data = built(config["model"]), built(config["data"])
    fit_lgan(data, model=module, particles=particles, **config["trainer"], **options)


def run_folder(root: Path, name: str, scale: int = 1) -> Path:
    return root / f"{name}_{scale}"


def ensure_run(root: Path, name: str, scale: int = 1) -> None:
    """The command line's timing leaves these folders, unless --only skipped it."""
    if not (folder := run_folder(root, name, scale)).exists():
        fit(config_of(name, scale, root), run_dir=folder, wandb="off")
