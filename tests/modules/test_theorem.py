"""A critic that is Lipschitz in x alone estimates E_y W1. One Lipschitz in y too does not.

The data is x = sin(wy) + noise, and the frozen generator gives the opposite wave. At each y the two
differ by a shift, so E_y W1 = E|2 sin(wy)| = 4 / pi. As joint laws they nearly coincide: moving y
by half a period turns one into the other.
"""

import math

import pytest
import torch
from lightning.pytorch import Callback
from torch import nn

import lgan

PERIODS, NOISE = 20, 0.1


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.unused = function, nn.Parameter(torch.zeros(()))

    def forward(self, *arguments):
        return self.function(*arguments) + 0 * self.unused


def estimate(**options):
    """The logged estimate of W1 in x's units, and the logged slopes."""
    random = torch.Generator().manual_seed(0)
    y = 2 * math.pi * PERIODS * torch.rand(20_000, 1, generator=random)
    x = y.sin() + NOISE * torch.randn(20_000, 1, generator=random)
    data = lgan.ArrayDataModule(x, y, bounds=(-9, 9), test_fraction=0)
    data.setup()
    x_zero, x_one = data.x_encoding.encode(torch.tensor([[0.0], [1.0]]))
    y_zero, y_far = data.y_encoding.encode(torch.tensor([[0.0], [50.0]]))

    def waves(encoded):
        angle = 50 * (encoded - y_zero) / (y_far - y_zero)
        return torch.cat([angle.sin(), angle.cos()], 1)

    class Opposite(lgan.ConditionalWGAN):
        def build_condition_encoder(self):
            return Function(waves)

        def build_generator(self):
            return Function(lambda z, wave: x_zero + (x_one - x_zero) * (NOISE * z - wave[:, :1]))

    logged = []

    class Collect(Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step > 270:
                logged.append(
                    [trainer.callback_metrics[f"train/{k}"] for k in ("w1", "slope_x", "slope_y")]
                )

    module = Opposite(
        pairs=False, critic_steps=1, critic_lr=1e-2, width=16, validation_fraction=0, **options
    )
    lgan.fit(
        data,
        model=module,
        max_steps=300,
        callbacks=[Collect()],
        log_every_n_steps=1,
        enable_progress_bar=False,
    )
    w1, slope_x, slope_y = torch.tensor(logged).mean(0).tolist()
    return w1 / float(x_one - x_zero), slope_x, slope_y


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": 10.0},
        {"constraint": "two_sided", "penalty": 1.0},
        {"constraint": "architecture"},
    ],
)
def test_the_critic_free_in_y_finds_the_conditional_distance(options):
    w1, slope_x, slope_y = estimate(**options)
    assert w1 == pytest.approx(4 / math.pi, rel=0.1)
    assert slope_y > 2 * slope_x


def test_the_joint_critic_misses_it():
    w1, _, _ = estimate(y_penalty=1.0, penalty=1.0)
    assert 0 < w1 < 0.2 * 4 / math.pi
