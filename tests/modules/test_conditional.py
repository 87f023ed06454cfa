import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import lgan
from lgan.errors import InputError

EXAMPLE = Path(__file__).parents[2] / "examples" / "set_task.py"


def fit(x, y, **options):
    return lgan.fit(x, given=y, enable_progress_bar=False, **options)


def noisy_line(n, seed):
    random = np.random.default_rng(seed)
    y = random.uniform(-1, 1, (n, 1))
    noise = random.normal(size=(n, 1))
    # A small sample's own spread is off by chance, and no calibration can know that.
    return 3 * y + (0.6 + 0.4 * y) * noise / noise.std(), y


@pytest.mark.parametrize(
    "options",
    [
        {"max_steps": 600},
        {"max_steps": 300, "particles": False},
        {"max_steps": 300, "particles": lgan.ParticleLatent(start="random")},
        {"max_steps": 400, "model": lgan.ConditionalWGAN(width=32, critic_steps=1)},
        {
            "max_steps": 300,
            "model": lgan.ConditionalWGAN(width=32, critic_steps=1, score_weight=1.0),
            "particles": True,
        },
    ],
)
def test_the_mean_and_the_changing_spread_are_learned(options):
    samples = fit(*noisy_line(3000, 0), **options).sample(4000, given=[[-0.7], [0.7]], seed=0)[
        ..., 0
    ]
    assert samples.mean(1) == pytest.approx([-2.1, 2.1], abs=0.15)
    assert samples.std(1) == pytest.approx([0.32, 0.88], rel=0.25)


def test_intervals_hold_on_a_few_hundred_rows_with_useless_columns():
    (x, y), (new_x, new_y), random = (
        noisy_line(250, 1),
        noisy_line(2000, 2),
        np.random.default_rng(0),
    )
    y, new_y = (
        np.c_[part, random.normal(size=(len(part), 5)), np.ones(len(part))] for part in (y, new_y)
    )
    samples = fit(x, y).sample(400, given=new_y.clip(y.min(0), y.max(0)), seed=0)
    for level, slack in ((50, 7), (90, 5)):
        low, high = np.percentile(samples, [50 - level / 2, 50 + level / 2], axis=1)
        assert 100 * ((low < new_x) & (new_x < high)).mean() == pytest.approx(level, abs=slack)


@pytest.mark.parametrize("spoilt", [0, 1])
def test_one_wild_value_leaves_the_other_rows_their_spread(spoilt):
    rows = noisy_line(300, 3)
    rows[spoilt][7] = 1e12
    samples = fit(*rows, max_steps=500).sample(4000, given=[[-0.7], [0.7]], seed=0)[..., 0]
    low, high = np.percentile(samples, [16, 84], axis=1)
    assert (high - low) / 2 == pytest.approx([0.32, 0.88], rel=0.25)


def test_mode_weights_follow_a_class_label_with_no_bridge():
    random = np.random.default_rng(0)
    labels = random.choice(["rare", "common"], 10_000)
    is_high = random.random(10_000) < np.where(labels == "rare", 0.1, 0.7)
    x = np.where(is_high, 5.0, -5.0) + 0.2 * random.normal(size=10_000)
    samples = fit(x, labels, max_steps=1200).sample(5000, given=["rare", "common"], seed=0)
    assert (samples > 0).mean(1) == pytest.approx([0.1, 0.7], abs=0.03)
    assert (abs(samples) < 4).mean() < 0.01


class Pinned(lgan.KernelScoreGAN):
    """Copies y into the first coordinate, and is charged for any spread in the second."""

    def enforce_consistency(self, generated, y):
        return torch.cat([y, generated[:, 1:]], 1)

    def extra_loss(self, generated, x, y):
        return 100 * generated[..., 1].var(1)


def test_the_consistency_and_extra_loss_hooks_act_and_survive_a_file(tmp_path):
    x = np.random.default_rng(0).normal(size=(500, 2))
    module = Pinned(validation_fraction=0)
    fit(x, x[:, :1], model=module, max_steps=200).save(tmp_path / "model.pt")
    with pytest.raises(InputError, match="Pinned"):
        lgan.load(tmp_path / "model.pt")
    samples = lgan.load(tmp_path / "model.pt", module=Pinned).sample(500, given=[[0.5]])[0]
    assert samples[:, 0] == pytest.approx(0.5, abs=1e-5)
    assert samples[:, 1].std() < 0.5


def test_batch_statistics_in_a_critic_are_refused():
    class Normalised(lgan.ConditionalWGAN):
        def build_critic(self):
            return nn.BatchNorm1d(2)

    with pytest.raises(InputError, match="batch normalisation"):
        fit(*noisy_line(50, 0), model=Normalised)


def test_the_example_learns_its_posterior():
    example = runpy.run_path(str(EXAMPLE))
    data = lgan.SimulatorDataModule(example["simulate"], 5000)
    model = lgan.fit(data, model=example["SetTask"], max_steps=400, enable_progress_bar=False)
    samples = model.sample(2000, given=torch.ones(1, 10, 2), seed=0)[0]
    assert samples.mean(0).tolist() == pytest.approx([10 / 11] * 2, abs=0.2)
    assert samples.std(0).tolist() == pytest.approx([11**-0.5] * 2, rel=0.3)


def test_particles_from_the_data_refuse_a_uniform_latent():
    with pytest.raises(InputError, match="particles=False"):
        fit(*noisy_line(50, 0), model=lgan.KernelScoreGAN(latent="uniform"))
