import math

import pytest
import torch
from scipy import stats

from lgan.latents import FixedLatent, Particles
from lgan.latents.calibration import calibrate
from lgan.latents.conditional import Components
from lgan.latents.embedding import principal_embedding
from lgan.latents.mixture import Mixture, fit_mixture


@pytest.fixture
def random():
    torch.manual_seed(0)
    return torch.Generator().manual_seed(0)


def random_mixture(dim):
    factors = torch.randn(2, dim, dim).double()
    means = torch.tensor([[-30.0], [30.0]]).double().expand(2, dim)
    return Mixture(torch.tensor([0.3, 0.7]).double(), means, factors @ factors.mT / dim)


@pytest.mark.parametrize(
    ("kind", "law"), [("gaussian", stats.norm(0.5)), ("uniform", stats.uniform(-0.5, 2))]
)
def test_fixed_latents_have_their_law(random, kind, law):
    latent = FixedLatent(1, kind, mean=0.5)
    assert stats.kstest(latent(latent.draw(4000, 1, random)).flatten(), law.cdf).pvalue > 0.01


def test_each_stratified_draw_has_the_law_and_the_set_is_more_even(random):
    latent = FixedLatent(2)
    sets = torch.stack([latent.draw_stratified(100, random).normals[:, 0] for _ in range(600)])
    assert stats.kstest(sets[:, 0, 1], "norm").pvalue > 0.01
    assert sets.mean(1).std() < 0.3 / math.sqrt(100)


@pytest.mark.parametrize("rows", [50, 40_000])
def test_particles_draw_their_mixture_by_gathering_and_by_groups(random, rows):
    mixture = random_mixture(4)
    particles = Particles.from_mixture(mixture, None, radius=100, framed=False)
    z = torch.cat([particles(particles.draw(rows, 1, random))[:, 0] for _ in range(40_000 // rows)])
    right = z[z[:, 0] > 0].detach().double()
    assert len(right) / len(z) == pytest.approx(0.7, abs=0.01)
    torch.testing.assert_close(right.T.cov(), mixture.covariances[1], atol=0.06, rtol=0)


def test_the_mixture_density_matches_scipy(random):
    mixture, points = random_mixture(3), 30 + torch.randn(5, 3).double()
    expected = stats.multivariate_normal(mixture.means[1], mixture.covariances[1]).logpdf(points)
    found = mixture.log_likelihoods(points) - 1.5 * math.log(2 * math.pi) - math.log(0.7)
    assert found.tolist() == pytest.approx(expected, rel=1e-6)


def test_no_particle_sits_on_a_lone_row_or_is_spoilt_by_it(random):
    points = torch.cat([torch.randn(500, 2), torch.tensor([[40.0, 40.0]])])
    mixture = fit_mixture(points, None, random)
    particles = Particles.from_mixture(mixture, None, radius=100, framed=False)
    z = particles(particles.draw(50_000, 1, random))[:, 0]
    assert (z.norm(dim=1) > 5).float().mean() < 0.01
    assert (mixture.means - points[-1]).norm(dim=1).min() > 0.01


def test_the_embedding_finds_the_dimension_and_keeps_distances(random):
    flat = torch.randn(200, 3)
    x = flat @ torch.linalg.qr(torch.randn(50, 3)).Q.T + 7
    embedding = principal_embedding(x)
    assert len(embedding.axes) == 3
    torch.testing.assert_close(torch.pdist(embedding(x)), torch.pdist(flat), atol=1e-4, rtol=0)


def test_conditional_components_sample_the_gaussian_that_they_score(random):
    mean, log_scales, couplings = torch.randn(3, 3, 1).double() / 2
    components = Components(torch.zeros(1, 1).double(), mean, log_scales, couplings)
    whitening = torch.eye(3).double()
    whitening[*torch.triu_indices(3, 3, 1)] = couplings[:, 0]
    whitening /= log_scales.exp()
    law = stats.multivariate_normal(mean[:, 0], (whitening.T @ whitening).inverse())
    z = components.sample(torch.rand(50_000).double(), torch.randn(50_000, 3).double())
    torch.testing.assert_close(z.T.cov(), torch.tensor(law.cov), atol=0.02, rtol=0.05)
    found = components.log_density(z[:5]) - 1.5 * math.log(2 * math.pi)
    assert found.tolist() == pytest.approx(law.logpdf(z[:5]))


def test_particles_beyond_a_bound_lose_the_weight_that_a_gaussian_leaves_inside():
    means, zeros = torch.tensor([[0.0, 2.0, 9.0]]), torch.zeros(1, 3)
    faded = Components(zeros, means, zeros, zeros[:0]).within(torch.tensor([[-torch.inf], [1.0]]))
    ratios = (faded.log_weights - faded.log_weights[0, 0]).exp()[0]
    assert ratios.tolist() == pytest.approx([1, 2 * stats.norm.cdf(-1), 0], abs=0.05)


@pytest.mark.parametrize("true_spread", [1.0, 2.0])
def test_calibration_finds_the_missing_spread_and_leaves_a_right_one(random, true_spread):
    zeros = torch.zeros(1, 1, 2000, 1, 1)
    found = calibrate(
        Components(zeros, zeros, zeros, zeros[..., :0, :]), true_spread * torch.randn(1, 2000, 1)
    )
    spread = (found[1:4].softmax(0) @ (2 * found[4:7]).exp()).sqrt()
    assert float(spread) == pytest.approx(true_spread, rel=0.05)
