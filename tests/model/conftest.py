"""Untrained models, whose random weights are as good as any for testing how they are sampled."""

import numpy as np
import pandas as pd
import pytest
import torch

from lgan.encoding import fit_encoding
from lgan.latents import ConditionalParticles, FixedLatent, Particles
from lgan.model import Model
from lgan.nets import ConditionalGenerator, MLPGenerator


@pytest.fixture(scope="session")
def make_model():
    def make(x, y=None, latent="gaussian"):
        x_encoding = fit_encoding(x)
        y_encoding = None if y is None else fit_encoding(y, given=True)
        shape, dim = x_encoding.shape, int(np.prod(x_encoding.shape))
        y_dim = 0 if y is None else int(np.prod(y_encoding.shape))
        torch.manual_seed(0)
        if latent == "conditional":
            prior = ConditionalParticles(dim, y_dim, 3, 2, 1, 8, 1)
            prior.net.last.weight.data.normal_(std=0.1)
        elif latent in ("gaussian", "uniform"):
            prior = FixedLatent(dim, latent)
        else:
            prior = Particles(dim, 4, 0.2 if latent == "particles" else None, 10.0)
            prior.coordinates.data.normal_()
            prior.weights.copy_(torch.tensor([0.1, 0.2, 0.3, 0.4]))
        if y is None:
            generator = MLPGenerator(dim, shape, [8], residual=True)
        else:
            generator = ConditionalGenerator(dim, shape, y_dim, 8, 1)
            generator.trend.weight.normal_(std=0.4)
        return Model(prior, generator, x_encoding, y_encoding).eval()

    return make


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "mass": np.where(rng.random(300) < 0.2, np.nan, rng.normal(4000, 300, 300)),
            "kind": rng.choice(["a", "b", "c"], 300),
            "count": rng.poisson(3, 300),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 300), "D"),
            "dose": rng.lognormal(0, 2, 300),
            "site": rng.choice(["north", "south", None], 300),
        }
    )
