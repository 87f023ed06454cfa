import numpy as np
import torch
from scipy import stats

from lgan.data import SBIBM_TASKS


def simulate(task):
    return (v.double().numpy() for v in SBIBM_TASKS[task](5000, torch.Generator().manual_seed(0)))


def follows(values, distribution):
    return stats.kstest(values.ravel(), distribution).pvalue > 0.001


def test_two_moons():
    x, y = simulate("two_moons")
    across = y[:, 0] - 0.25 + np.abs(x.sum(axis=1)) / 2**0.5
    along = y[:, 1] - (x[:, 1] - x[:, 0]) / 2**0.5
    assert follows(x, stats.uniform(-1, 2).cdf)
    assert follows(np.hypot(across, along), stats.norm(0.1, 0.01).cdf)
    assert follows(np.arctan2(along, across), stats.uniform(-np.pi / 2, np.pi).cdf)


def test_gaussian_mixture_uses_one_component_for_both_coordinates():
    x, y = simulate("gaussian_mixture")
    radii = np.linalg.norm(y - x, axis=1)
    assert follows(x, stats.uniform(-10, 20).cdf)
    assert follows(radii, lambda r: (stats.rayleigh.cdf(r) + stats.rayleigh.cdf(10 * r)) / 2)


def test_gaussian_linear_has_its_known_posterior():
    x, y = simulate("gaussian_linear")
    assert follows(x - y / 2, stats.norm(0, 0.05**0.5).cdf)


def test_slcp_whitens_to_a_standard_normal():
    x, y = simulate("slcp")
    a, b = x[:, 2] ** 2, x[:, 3] ** 2
    cross = np.tanh(x[:, 4]) * a * b
    covariance = np.stack([a**2, cross, cross, b**2], axis=1).reshape(-1, 2, 2) + 1e-6 * np.eye(2)
    errors = (y.reshape(-1, 4, 2) - x[:, None, :2]).transpose(0, 2, 1)
    assert follows(x, stats.uniform(-3, 6).cdf)
    assert follows(np.linalg.solve(np.linalg.cholesky(covariance), errors), stats.norm.cdf)
