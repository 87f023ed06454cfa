"""Every kind of module, at a tiny size, with rows and a user's own parts that suit it."""

from dataclasses import dataclass, field

import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import lgan
from lgan.operators import Inpainting
from tests.distributed.cases import trainer_for

ROWS, BATCH, STEPS = 64, 16, 4


def cloud(random):
    return (torch.randn(ROWS, 2, generator=random),)


def pairs(random):
    x = torch.randn(ROWS, 2, generator=random)
    return x, x[:, :1] + torch.randn(ROWS, 1, generator=random)


def frame(random):
    x = torch.randn(ROWS, 2, generator=random).numpy()
    return (pd.DataFrame({"size": x[:, 0], "load": x[:, 1], "kind": x[:, 0] > 0}),)


def images(random):
    return (torch.randn(ROWS, 1, 6, 6, generator=random),)


@dataclass
class Kind:
    """`base` is the class, and `options` make it small."""

    base: type
    make_rows: object
    options: dict = field(default_factory=dict)
    has_particles: bool = False

    def module(self, cls=None, **changes):
        return (cls or self.base)(**self.options | changes)

    def subclass(self, **methods):
        return type("Own", (self.base,), methods)

    def rows(self, seed=0):
        return self.make_rows(torch.Generator().manual_seed(seed))

    def data(self, seed=0):
        return lgan.ArrayDataModule(*self.rows(seed))

    def loader(self, seed=0):
        return DataLoader(TensorDataset(*self.rows(seed)), batch_size=BATCH)

    def trainer(self, *callbacks, **options):
        particles = [lgan.ParticleLatent(2)] * self.has_particles
        return trainer_for([*particles, *callbacks], **{"max_steps": STEPS} | options)

    def fit(self, module=None, data=None, callbacks=(), ckpt_path=None, **options):
        module = self.module() if module is None else module
        data = self.data() if data is None else data
        self.trainer(*callbacks, **options).fit(module, data, ckpt_path=ckpt_path)
        return module

    def samples(self, module):
        """Seeded samples of a module or a model."""
        model, (x, *given) = getattr(module, "model", module), self.rows()
        if model.measure is not None:
            given = [model.measure(x)]
        samples = module.sample(3, given[0][:2] if given else None, seed=0)
        return torch.tensor(samples.to_numpy(float)) if hasattr(x, "columns") else samples


SMALL = {"width": 8, "depth": 1}
MASKED = {"operator": Inpainting(), "width": 4}
KINDS = {
    "sinkhorn": Kind(lgan.SinkhornGAN, cloud, {"widths": [8], "batch_size": 32}),
    "particles": Kind(lgan.SinkhornGAN, cloud, {"widths": [8], "batch_size": 32}, True),
    "score": Kind(lgan.KernelScoreGAN, pairs, SMALL),
    "mixture_density": Kind(lgan.KernelScoreGAN, pairs, SMALL, True),
    "images": Kind(lgan.ImageGAN, images, {"width": 4, "latent_dim": 2}, True),
    "inverse": Kind(lgan.InverseGAN, images, MASKED),
    "table": Kind(lgan.TableGAN, frame, SMALL),
    "wgan": Kind(lgan.ConditionalWGAN, pairs, SMALL),
    "inverse_wgan": Kind(lgan.InverseWGAN, images, MASKED),
}


def over(*names):
    return pytest.mark.parametrize("kind", [KINDS[name] for name in names], ids=names)


every_kind = over(*KINDS)
with_loaders = over(*(name for name in KINDS if name != "table"))
one_player = over(*(name for name, kind in KINDS.items() if kind.base.players == 1))
two_players = over("wgan", "inverse_wgan")


def flat(parameters):
    return torch.cat([parameter.detach().flatten() for parameter in parameters])


class Updates(Callback):
    """The model's weights before and after each batch, and the gradient in between."""

    def __init__(self):
        self.before, self.gradients, self.after = [], [], []

    def on_train_batch_start(self, trainer, module, *_):
        self.before.append(flat(module.model.parameters()))

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if optimizer is trainer.optimizers[0]:
            parameters = module.model.parameters()
            self.gradients.append(flat(0 * p if p.grad is None else p.grad for p in parameters))

    def on_train_batch_end(self, trainer, module, *_):
        self.after.append(flat(module.model.parameters()))


class Generator(nn.Module):
    """It serves with and without conditions, for any shape of x."""

    def __init__(self, latent_dim: int = 2, x_shape: tuple[int, ...] = (2,), feature_shape=()):
        super().__init__()
        inputs = latent_dim + (torch.Size(feature_shape).numel() if feature_shape else 0)
        self.layer, self.shape = nn.Linear(inputs, torch.Size(x_shape).numel()), x_shape

    def forward(self, z, features=None):
        inputs = z if features is None else torch.cat([z, features.flatten(1)], 1)
        return self.layer(inputs).unflatten(1, self.shape)


class Critic(nn.Module):
    def __init__(self, x_shape: tuple[int, ...] = (2,), feature_shape: tuple[int, ...] = (1,)):
        super().__init__()
        inputs = torch.Size(x_shape).numel() + torch.Size(feature_shape).numel()
        self.layers = nn.Sequential(nn.Linear(inputs, 4), nn.Tanh(), nn.Linear(4, 1))

    def forward(self, x, features):
        return self.layers(torch.cat([x.flatten(1), features.flatten(1)], 1))


class Scaled(nn.Module):
    """A latent with one learned scale."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, noise):
        return self.scale * noise


class MeanGap(nn.Module):
    """An objective with a state of its own."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, generated, real):
        self.calls += 1
        generated = generated.flatten(0, generated.ndim - real.ndim)
        return (generated.mean(0) - real.mean(0)).square().sum() * (1 + self.calls)


class Hinge(lgan.objectives.ConditionalWasserstein):
    def critic_loss(self, real, fake, y):
        return (1 - self.gap(real, fake, y)).relu()
