"""What users really have: a default conditional model, a mixed table, a subclass, a stopped run.

All rows are whole numbers over a power of two, which are the same on every machine.
"""

import numpy as np
import pandas as pd
import torch
from torch import nn

import lgan
from lgan.nets import VectorEncoder

SAMPLES = 64


def scrambled(count, step):
    """Distinct numbers from 0 to about 1, in an order that looks random."""
    return np.arange(count) * step % 4099 / 4096


def pairs(count=3200):
    """(x, y). At this size the default is an ensemble with a surrogate likelihood."""
    x = np.stack([scrambled(count, 1543), scrambled(count, 2711)], 1)
    return x, x[:, :1] + x[:, 1:] * x[:, 1:] + scrambled(count, 977)[:, None] / 8


def table(count=240):
    rows = np.arange(count)
    columns = {
        "mass": np.where(rows % 7 == 0, np.nan, 3000 + 1024 * scrambled(count, 1543)),
        "visits": rows * rows % 5,
        "site": np.array(["north", "south", None, "east"], object)[rows * rows * rows % 11 % 4],
        "smoker": rows % 3 == 0,
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rows * 37 % 900, "D"),
    }
    return pd.DataFrame(columns)


class Generator(nn.Module):
    def __init__(self, inputs, hidden):
        super().__init__()
        self.hidden, self.last = nn.Linear(inputs, hidden), nn.Linear(hidden, 2)

    def forward(self, z, features):
        return self.last(self.hidden(torch.cat([z, features], 1)).tanh())


class Task(lgan.KernelScoreGAN):
    """Uses each hook that changes what a file holds."""

    def __init__(self, hidden: int = 4, **kwargs):
        super().__init__(**kwargs)
        self.save_hyperparameters()

    def build_condition_encoder(self):
        return VectorEncoder(self.y_shape, 3, 4)

    def build_generator(self):
        return Generator(self.latent_dim + self.feature_shape[0], self.hparams.hidden)

    def enforce_consistency(self, generated, y):
        return generated.clamp(-1.5, 1.5)

    def extra_loss(self, generated, x, y):
        return 0.1 * (generated.mean(1) - x).square().sum(1)


def small_conditional():
    return lgan.KernelScoreGAN(width=4, batch_size=16)


# The arguments of lgan.fit, the conditions to sample at, and the class that loading needs.
CASES = {
    "conditional": (lambda: {"x": pairs()[0], "given": pairs()[1]}, [[0.5], [1.2]], None),
    "table": (lambda: {"x": table(), "model": lgan.SinkhornGAN(widths=[8])}, None, None),
    "table_target": (
        lambda: {
            "x": table(),
            "target": ["mass", "site"],
            "model": small_conditional(),
            "particles": False,
        },
        table(2)[["visits", "smoker", "day"]],
        None,
    ),
    "subclass": (
        lambda: {"x": pairs(200)[0], "given": pairs(200)[1], "model": Task(5, batch_size=16)},
        [[0.5], [1.2]],
        Task,
    ),
}
# The arguments of lgan.fit, its max_steps, and the step at which Ctrl-C comes.
INTERRUPTED = {
    "stopped_cloud": (lambda: {"x": pairs(200)[0], "model": lgan.SinkhornGAN(widths=[8])}, 40, 25),
    "stopped_conditional": (
        lambda: {"x": pairs()[0], "given": pairs()[1], "model": small_conditional()},
        40,
        28,
    ),
    "stopped_wgan": (
        lambda: {
            "x": pairs(200)[0],
            "given": pairs(200)[1],
            "model": lgan.ConditionalWGAN(width=4, depth=1, batch_size=16),
        },
        40,
        25,
    ),
}


def as_numbers(samples):
    """Samples as a list, with a table's values as text."""
    if isinstance(samples, pd.DataFrame):
        numbers = samples.select_dtypes("floating")
        return [numbers.to_numpy().tolist(), samples.drop(columns=numbers).map(str).values.tolist()]
    return [samples.tolist(), []]
