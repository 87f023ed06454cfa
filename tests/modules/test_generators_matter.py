"""Each default model has a task that its latent alone fails: with the generator frozen, it does."""

from dataclasses import replace

import pytest
import torch
from lightning.pytorch import Callback

import lgan
from lgan.operators import Inpainting


class Frozen(Callback):
    def on_before_optimizer_step(self, trainer, module, optimizer):
        for parameter in module.model.generator.parameters():
            parameter.grad = None


def parabola(n):
    t = 2 * torch.rand(n, generator=torch.Generator().manual_seed(0)) - 1
    return torch.stack([t, t * t], 1)


def off_the_parabola(x):
    return (x[:, 1] - x[:, 0] ** 2).abs().median()


def bars(n):
    """Each image is constant along its rows."""
    return torch.rand(n, 1, 8, 1, generator=torch.Generator().manual_seed(0)).repeat(1, 1, 1, 8)


def cloud(fit):
    model = fit(parabola(1000), particles=lgan.ParticleLatent(2), max_steps=100)
    return off_the_parabola(model.sample(1000, seed=0))


def conditional(fit, **options):
    x, y = parabola(1000), torch.arange(1000.0)[:, None] % 2
    return off_the_parabola(fit(x, y, **options).sample(1000, y[:1], seed=0)[0])


class LongLastPhase(lgan.KernelScoreGAN):
    def choose_recipe(self, setting):
        recipe = super().choose_recipe(setting)
        return replace(recipe, phases=(*recipe.phases[:-1], replace(recipe.phases[-1], share=20)))


def mixture_density(fit):
    module = LongLastPhase(batch_size=64, lr=0.01, validation_fraction=0.3)
    return conditional(fit, model=module, particles=lgan.ParticleLatent(1), max_steps=300)


def wgan(fit):
    return conditional(fit, model=lgan.ConditionalWGAN(batch_size=64, width=32), max_steps=250)


def images(fit):
    samples = fit(bars(300), model=lgan.ImageGAN(width=8, batch_size=64), max_steps=100)
    return (samples.sample(200, seed=0).std(2).mean() - bars(300).std(2).mean()).abs()


def inverse(fit):
    x, module = bars(300), lgan.InverseGAN(Inpainting(box=(0, 4, 8, 2)), width=8, batch_size=16)
    model = fit(x, model=module, max_steps=80)
    return (model.sample(4, model.measure(x[:50]), seed=0) - x[:50, None]).abs().mean()


@pytest.mark.parametrize(
    ("error", "left"),
    [(cloud, 0.7), (mixture_density, 0.85), (wgan, 0.5), (images, 0.5), (inverse, 0.5)],
)
def test_training_the_generator_cuts_the_error(error, left):
    def fitting(*callbacks):
        return lambda *data, **options: lgan.fit(*data, **options, callbacks=list(callbacks))

    assert error(fitting()) < left * error(fitting(Frozen()))
