from itertools import pairwise

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

import lgan
from lgan.data.distributions import GaussianMixture, Helix
from lgan.data.layouts import mode_centres
from lgan.errors import InputError
from lgan.metrics.neighbours import copy_rate


def fit(x, **options):
    return lgan.fit(x, enable_progress_bar=False, **options)


def test_the_default_gets_unequal_narrow_modes_right():
    masses = torch.linspace(0.2, 2, 16)
    truth = GaussianMixture(mode_centres("grid", 4), 0.03, masses=masses)
    samples = fit(truth.sample(4000), max_steps=200).sample(20_000, seed=0)
    distances, modes = torch.cdist(samples, truth.centres).min(1)
    assert (modes.bincount() / 20_000 - truth.masses).abs().sum() / 2 < 0.04
    assert float(distances.square().mean() / 2) ** 0.5 == pytest.approx(0.03, rel=0.05)


def test_training_bends_the_particles_onto_a_curve_without_copying():
    truth = Helix()
    x = truth.sample(600, 1)
    before, after = (fit(x, max_steps=steps).sample(3000, seed=0) for steps in (1, 600))
    assert truth.distance(after).mean() < 0.7 * truth.distance(before).mean()
    assert copy_rate(after, x, truth.sample(600, 2)) < 0.58


@pytest.mark.parametrize("latent", ["gaussian", "uniform"])
@pytest.mark.parametrize(
    "objective", ["sinkhorn", "local", "geomloss", "energy", "gaussian", "laplacian"]
)
def test_every_objective_learns_a_correlation_from_a_fixed_latent(objective, latent):
    x = np.random.default_rng(0).multivariate_normal([5, -5], [[1, 0.9], [0.9, 1]], 100)
    eps = None if objective == "energy" else 1.0
    module = lgan.SinkhornGAN(objective, eps, latent=latent, widths=[], lr=0.1, batch_size=64)
    samples = fit(x, model=module, particles=False, max_steps=100).sample(2000, seed=0)
    assert np.corrcoef(samples.T)[0, 1] > 0.75
    assert samples.mean(0) == pytest.approx([5, -5], abs=0.4)


def test_particles_let_a_linear_generator_make_two_modes():
    x = GaussianMixture([[-1.0], [1.0]], 0.05).sample(200)
    particles, shares = lgan.ParticleLatent(20, noise=0.02, start="random"), []
    for choice in (particles, False):
        module = lgan.SinkhornGAN(widths=[], lr=0.03, batch_size=64)
        samples = fit(x, model=module, particles=choice, max_steps=200).sample(1000, seed=0)
        shares.append(float((samples.abs() < 0.5).float().mean()))
    assert shares[0] < 0.1 < 0.25 < shares[1]


def test_alternation_the_eps_schedule_and_the_compact_set():
    history = []

    class Watch(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            weight = module.model.generator.layers[0].weight
            history.append(
                (weight.clone(), module.model.latent.positions.clone(), module.objective.eps)
            )

    module = lgan.SinkhornGAN(widths=[4], batch_size=16, settle=False)
    particles = lgan.ParticleLatent(8, start="random", alternate=(3, 2), radius=0.5, lr=0.3)
    schedule = lgan.EpsSchedule(start=2.0, factor=0.5, every=2, floor=0.4)
    fit(torch.eye(20)[:, :3], model=module, callbacks=[particles, schedule, Watch()], max_steps=11)
    moved = [
        "G" * (not a[0].equal(b[0])) + "P" * (not a[1].allclose(b[1]))
        for a, b in pairwise(history[:10])
    ]
    assert moved == list("GGPPGGGPP")
    assert [entry[2] for entry in history] == [2, 2, 1, 1, 1, 1, 0.5, 0.5, 0.4, 0.4, 0.4]
    assert max(float(entry[1].detach().norm(dim=1).max()) for entry in history) <= 0.5 + 1e-6


@pytest.mark.parametrize("shape", [(2, 1), (3, 5), (12, 2), (30, 2, 3), (40, 300)])
def test_tiny_wide_and_shaped_data_give_finite_samples(shape):
    samples = fit(np.random.default_rng(0).normal(size=shape), max_steps=5).sample(7)
    assert samples.shape == (7, *shape[1:])
    assert np.isfinite(samples).all()


def test_constant_data_comes_back_exactly():
    assert (fit(np.full((30, 2), 3.5), max_steps=5).sample(9) == 3.5).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 0}, "eps must be positive"),
        ({"objective": "sinkhron"}, "objective must be one of"),
        ({"p": 1}, "needs objective"),
        ({"objective": "energy", "rho": 1.0}, "rho needs"),
        ({"widths": [4, 4], "activations": ["relu"]}, "2 widths but 1"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(InputError, match=message):
        lgan.SinkhornGAN(**options)


@pytest.mark.parametrize("options", [{"latent": "uniform"}, {"latent_mean": 0.5}])
def test_particles_from_the_data_refuse_the_fixed_latents_options(options):
    with pytest.raises(lgan.InputError, match="particles=False"):
        fit(np.random.default_rng(0).normal(size=(40, 2)), model=lgan.SinkhornGAN(**options))


def test_a_count_given_as_a_float_is_refused_before_training():
    with pytest.raises(lgan.InputError, match="batch_size must be an integer"):
        lgan.SinkhornGAN(batch_size=1e3)
