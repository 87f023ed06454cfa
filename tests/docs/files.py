"""Made-up stand-ins for the files that the examples name. Only the column names are real."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

ROWS = 150
SHOWN_CONFIG = re.compile(r"`(\w+\.yaml)`:\s+```yaml\n(.*?)```", re.DOTALL)
MY_TASK = """\
import lgan


class MyGAN(lgan.KernelScoreGAN):
    def extra_loss(self, generated, x, y):
        return 0.1 * (generated.mean(1) - x).square().sum(1)
"""
MY_PARTS = """\
from torch import nn


class Generator(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(2, 64), nn.SiLU(), nn.Linear(64, 2))
"""
MY_SIMULATOR = """\
import torch


def simulator(n):
    x = torch.rand(n, 2)
    return x, x + 0.1 * torch.randn(n, 2)
"""


def penguins(path, random):
    species = random.integers(3, size=ROWS)
    columns = {
        "species": np.array(["Adelie", "Chinstrap", "Gentoo"])[species],
        "bill_length_mm": random.normal(40 + 4 * species, 2).round(1),
        "body_mass_g": random.normal(3600 + 600 * species, 300).round(),
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def mixes(random, rows):
    columns = {"cement": random.uniform(100, 500, rows), "water": random.uniform(120, 240, rows)}
    return pd.DataFrame(columns).round(1)


def concrete(path, random):
    frame = mixes(random, ROWS)
    strength = 20 * frame.cement / frame.water * random.lognormal(0, 0.1, ROWS)
    frame.assign(strength=strength.round(2)).to_csv(path, index=False)


def new_mixes(path, random):
    mixes(random, 3).to_csv(path, index=False)


def my_task(path, random):
    path.write_text(MY_TASK)


def my_parts(path, random):
    path.write_text(MY_PARTS)


def my_simulator(path, random):
    path.write_text(MY_SIMULATOR)


def observed(path, random):
    np.savetxt(path, random.random((2, 2)), delimiter=",")


def scans(path, random):
    path.mkdir()
    for number, pixels in enumerate(random.integers(256, size=(40, 16, 16), dtype=np.uint8)):
        Image.fromarray(pixels).save(path / f"{number}.png")


FILES = {
    "scans": scans,
    "penguins.csv": penguins,
    "concrete.csv": concrete,
    "new_mixes.csv": new_mixes,
    "my_task.py": my_task,
    "my_parts.py": my_parts,
    "my_simulator.py": my_simulator,
    "observed.csv": observed,
}


def make_files(text):
    """Write each file that the text names to the current folder. A module goes by its stem.

    A YAML block that follows "`NAME.yaml`:" is written as the page shows it.
    """
    for name, config in SHOWN_CONFIG.findall(text):
        Path(name).write_text(config)
    for name, write in FILES.items():
        if name.removesuffix(".py") in text:
            write(Path(name), np.random.default_rng(0))
