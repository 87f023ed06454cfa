import numpy as np
import ot
import pytest
import torch
from scipy import stats
from scipy.spatial.distance import cdist, pdist

from lgan.data import GaussianMixture, Helix, Spiral, SwissRoll, mode_centres, unequal_masses
from lgan.errors import InputError

MANIFOLDS = [Spiral, SwissRoll, Helix]


def paper_spiral(rng, n):
    t = rng.normal(rng.choice([0.1, 0.7, 0.9], n), 0.1)
    return np.stack([t * np.sin(2 * np.pi * t), t * np.cos(2 * np.pi * t)], axis=1)


def paper_swiss_roll(rng, n):
    latent = rng.normal(rng.choice([[0.4, 0.4], [0.2, 0.8], [0.8, 0.5]], n), 0.15)
    u, v = latent[((latent >= 0) & (latent <= 1)).all(axis=1)].T
    return np.stack([u * np.cos(2 * np.pi * u), v, u * np.sin(2 * np.pi * u)], axis=1)


@pytest.mark.parametrize(
    ("kind", "recipe"), [(Spiral, paper_spiral), (SwissRoll, paper_swiss_roll)]
)
@pytest.mark.parametrize("method", ["sample", "reference"])
def test_points_follow_the_papers_recipe(kind, recipe, method):
    points = getattr(kind(), method)(20_000, seed=1)
    pvalues = stats.ks_2samp(points.numpy(), recipe(np.random.default_rng(0), 20_000)).pvalue
    assert pvalues.min() > 0.001


@pytest.mark.parametrize("kind", MANIFOLDS)
def test_references_are_much_less_noisy_than_samples(kind):
    def gap(draw):
        pairs = ((draw(300, seed), draw(300, seed + 9)) for seed in range(4))
        return sum(ot.emd2([], [], cdist(a, b, "sqeuclidean")) for a, b in pairs)

    assert 0 < gap(kind().reference) < gap(kind().sample) / 2


@pytest.mark.parametrize("kind", MANIFOLDS)
def test_the_embedding_keeps_distances_and_the_manifold(kind):
    plain, wide = kind(), kind(ambient_dim=30)
    points = wide.sample(200)
    assert points.shape == (200, 30)
    np.testing.assert_allclose(pdist(points), pdist(plain.sample(200)), atol=1e-5)
    assert wide.distance(points).max() < 1e-4
    assert not torch.equal(points, kind(ambient_dim=30, seed=1).sample(200))


@pytest.mark.parametrize(("kind", "tolerance"), [(Helix, 1e-3), (SwissRoll, 0.03)])
def test_distance_matches_a_search_of_many_points(kind, tolerance):
    points = 3 * torch.rand(30, 3, generator=torch.Generator().manual_seed(0)) - 1.5
    shape = Helix() if kind is Helix else SwissRoll(spread=5)
    nearest = cdist(points, shape.reference(50_000)).min(axis=1)
    np.testing.assert_allclose(shape.distance(points), nearest, atol=tolerance)


@pytest.mark.parametrize("method", ["sample", "reference"])
def test_noise_fills_the_ambient_space(method):
    helix = Helix(noise=0.01, ambient_dim=10)
    distances = helix.distance(getattr(helix, method)(1000))
    assert distances.square().mean() == pytest.approx(9 * 0.01**2, rel=0.05)


def test_spread_may_be_a_variance():
    assert torch.equal(Spiral(0.25, "variance").sample(9), Spiral(0.5).sample(9))


def test_a_grid_has_its_masses_and_widths():
    masses = unequal_masses(100, 0.002)
    grid = GaussianMixture(mode_centres("grid", 10), 0.03, masses=masses)
    points = grid.reference(10_000)
    counts = np.bincount(cdist(points, grid.centres).argmin(axis=1))
    assert grid.masses.min() == pytest.approx(0.002)
    assert np.abs(counts - 10_000 * masses.numpy()).max() < 2
    assert stats.kstest(grid.distance(points) / grid.sd, "rayleigh").statistic < 0.01


@pytest.mark.parametrize(
    ("layout", "shape"), [("line", (3, 1)), ("four", (4, 2)), ("ring", (8, 2)), ("grid", (25, 2))]
)
def test_neighbouring_modes_are_one_spacing_apart(layout, shape):
    centres = mode_centres(layout, spacing=2)
    assert centres.shape == shape
    assert pdist(centres).min() == pytest.approx(2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Spiral(noise=-1), "noise"),
        (lambda: Spiral(spread=0), "spread"),
        (lambda: Helix(ambient_dim=2), "ambient_dim"),
        (lambda: Helix().distance(torch.zeros(4, 2)), r"\(n, 3\)"),
        (lambda: mode_centres("star"), "Unknown layout"),
        (lambda: mode_centres("grid", 10_000), "100,000 modes"),
        (lambda: unequal_masses(10, 0.2), "at most at 0.1"),
        (lambda: GaussianMixture([[0], [1]], masses=[1]), "2 positive"),
    ],
)
def test_bad_options_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()
