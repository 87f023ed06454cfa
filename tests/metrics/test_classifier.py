import pytest
import torch
from scipy.stats import norm

from lgan.metrics import c2st

SAMPLES, REFERENCE = torch.randn(2, 2000, 2, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("shift", [0, 1, 10])
def test_accuracy_reaches_the_bayes_rate_in_any_units(shift):
    samples, units = SAMPLES + torch.tensor([shift, 0]), torch.tensor([0.01, 1000])
    accuracy = c2st(samples * units + 1000, REFERENCE[:1501] * units + 1000, steps=100)
    assert accuracy == pytest.approx(norm.cdf(shift / 2), abs=0.025)


def test_it_is_the_same_in_every_grad_mode_and_leaves_the_global_state():
    state = torch.get_rng_state()
    expected = c2st(SAMPLES[:50] + 1, REFERENCE, steps=10)
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with mode:
            assert c2st(SAMPLES[:50] + 1, REFERENCE.double(), steps=10) == expected
    assert torch.equal(torch.get_rng_state(), state)


def test_it_sees_the_blurring_of_a_thin_curve():
    def ring(points, width):
        angle = 10 * points[:, 0]
        return (1 + width * points[:, 1:]) * torch.stack([angle.cos(), angle.sin()], dim=1)

    assert c2st(ring(SAMPLES, 0.06), ring(REFERENCE, 0.01)) > 0.7


def test_constant_data_is_a_guess():
    assert c2st(torch.ones(10, 2), torch.ones(10, 2), steps=5) == 0.5


@pytest.mark.parametrize("rows", [10, 13, 40])
def test_small_sets_are_told_apart_only_if_they_differ(rows):
    assert c2st(SAMPLES[:rows] + 10, REFERENCE[:rows]) > 0.9
    same = [c2st(SAMPLES[at::20][:rows], REFERENCE[at::20][:rows]) for at in range(8)]
    assert sum(same) / len(same) == pytest.approx(0.5, abs=0.1)


def test_the_seed_alone_decides_the_result():
    first, again, other = (c2st(SAMPLES[:200] + 0.5, REFERENCE, seed) for seed in (1, 1, 2**40))
    assert first == again != other
