import itertools
import math

import pytest
import torch

from lgan.objectives import ConditionalWasserstein, Geomloss, Sinkhorn
from lgan.objectives.local import local_divergence
from lgan.objectives.scores import finest_scale, kernel_score
from lgan.transport import sinkhorn_divergence


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_the_kernel_score_is_its_double_sum():
    samples, truth = torch.randn(1, 5, 3), torch.randn(1, 3)

    def distance(p, q):
        return math.log1p(float((p - q).square().sum()) / 0.3**2)

    cross = sum(distance(s, truth[0]) for s in samples[0]) / 5
    own = sum(itertools.starmap(distance, itertools.permutations(samples[0], 2))) / 20
    assert float(kernel_score(samples, truth, 0.3)) == pytest.approx(cross - own / 2, rel=1e-5)


def test_the_kernel_score_is_least_at_the_true_spread():
    noise, truth = torch.randn(20_000, 4, 2), torch.randn(20_000, 2)
    scores = {s: float(kernel_score(s * noise, truth, 0.3).mean()) for s in (0.8, 1.0, 1.25)}
    assert min(scores, key=scores.get) == 1.0


def test_the_bandwidth_follows_the_noise_and_not_the_signal():
    y, noise = torch.randint(5, (2000, 1)).float(), torch.randn(2000, 3)
    assert finest_scale(y + 0.8 * noise, y) / finest_scale(y + 0.2 * noise, y) == pytest.approx(
        4, 0.05
    )


@pytest.mark.parametrize("dim", [1, 8])
def test_the_local_divergence_does_not_shrink_a_true_model(dim):
    """S_eps on the same small batches does, which is what makes modes too narrow."""
    generated, real = torch.randn(2, 2000, 16, dim) / math.sqrt(dim)
    scale = torch.ones((), requires_grad=True)
    (unbiased,) = torch.autograd.grad(local_divergence(scale * generated, real, 0.3).mean(), scale)
    (biased,) = torch.autograd.grad(sinkhorn_divergence(scale * generated, real, 0.3).mean(), scale)
    (too_wide,) = torch.autograd.grad(
        local_divergence(1.3 * scale * generated, real, 0.3).mean(), scale
    )
    assert abs(unbiased) < 0.03
    assert min(biased, too_wide) > 0.08


@pytest.mark.parametrize("rho", [None, 5.0])
def test_geomloss_agrees_with_lgan_where_it_converges(rho):
    x, y = torch.randn(60, 2), torch.randn(70, 2) + 1
    expected = float(Sinkhorn(8.0, rho)(x, y))
    assert float(Geomloss("geomloss", 8.0, rho=rho)(x, y)) == pytest.approx(expected, 0.1)


@pytest.mark.parametrize("name", ["geomloss", "energy", "gaussian", "laplacian"])
def test_geomloss_leaves_grad_mode_off(name):
    with torch.no_grad():
        value = Geomloss(name, 0.5)(torch.randn(9, 2).requires_grad_(), torch.randn(9, 2))
        assert not torch.is_grad_enabled()
    assert not value.requires_grad


def test_the_penalty_ignores_y_unless_it_is_weighted():
    x, y = torch.randn(2, 4, 1)

    def penalties(constraint, y_penalty):
        objective = ConditionalWasserstein(constraint, 1.0, y_penalty)
        objective.critic, objective.encoder = lambda x, y: 0.6 * x + 8 * y, None
        return objective.gradient_penalty(x, y).tolist()

    assert penalties("one_sided", 0.0) == [0] * 4
    assert penalties("two_sided", 0.0) == pytest.approx([0.16] * 4)
    assert penalties("one_sided", 1.0) == pytest.approx([(math.hypot(0.6, 8) - 1) ** 2] * 4)
