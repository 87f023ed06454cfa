"""Values and gradients against POT in float64, closed forms and finite differences."""

import numpy as np
import ot
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lgan.data.distributions import Spiral
from lgan.transport import sinkhorn_divergence, solve
from lgan.transport.kernels import StreamedKernel


def clouds(n, m, dim, seed=0, dtype=torch.float32):
    random = torch.Generator().manual_seed(seed)
    x, y = (torch.randn(size, dim, generator=random, dtype=dtype) for size in (n, m))
    return x, 0.8 * y + 0.3


def pot_plan(x, y, eps):
    """Log-domain Sinkhorn, annealed, until the marginals are right."""
    a, b, cost, start = ot.unif(len(x)), ot.unif(len(y)), ot.dist(x, y), None
    for factor in (64, 16, 4, 1):
        plan, log = ot.bregman.sinkhorn_stabilized(
            a, b, cost, factor * eps, 40_000, stopThr=1e-7, warmstart=start, log=True, warn=False
        )
        start = log["warmstart"]
    assert abs(plan.sum(0) - b).sum() + abs(plan.sum(1) - a).sum() < 1e-4
    entropy = (plan * np.log(np.maximum(plan, 1e-300) / np.outer(a, b))).sum()
    return plan, (plan * cost).sum() + eps * entropy


def pot_divergence(x, y, eps):
    x, y = (c.detach().double().numpy() - y.detach().double().numpy().mean(0) for c in (x, y))
    (xy, cross), (xx, own), (yy, data) = (pot_plan(*p, eps) for p in ((x, y), (x, x), (y, y)))
    return cross - own / 2 - data / 2, 2 * (xx @ x - xy @ y), 2 * (yy @ y - xy.T @ x)


def assert_matches_pot(x, y, eps, **options):
    x, y = x.clone().requires_grad_(), y.clone().requires_grad_()
    value = sinkhorn_divergence(x, y, eps, **options)
    expected, *expected_gradients = pot_divergence(x, y, eps)
    assert float(value.detach()) == pytest.approx(expected, rel=0.01)
    for found, wanted in zip(torch.autograd.grad(value, (x, y)), expected_gradients, strict=True):
        assert np.linalg.norm(found.numpy() - wanted) < 0.01 * np.linalg.norm(wanted)


@pytest.mark.parametrize("dim", [1, 2, 10, 160, 784])
@pytest.mark.parametrize("share", [1e-1, 1e-4])
@pytest.mark.parametrize("offset", [0, 1000])
def test_value_and_gradients_are_within_one_percent(dim, share, offset):
    x, y = clouds(23, 37, dim)
    assert_matches_pot(x + offset, y + offset, share * float(torch.cdist(x, y).max()) ** 2)


@pytest.mark.parametrize("sizes", [(100, 400), (310, 290)])
def test_multimodal_clouds_by_direct_and_iterative_newton_steps(sizes):
    assert_matches_pot(*(Spiral().sample(n, n) for n in sizes), 0.005)


def test_one_point_too_many_in_a_distant_mode_is_seen():
    x, y = clouds(250, 251, 2)
    x[:125] += 100
    y[:125] += 100
    value, exact = sinkhorn_divergence(x, y, 2.0), ot.emd2([], [], ot.dist(x.numpy(), y.numpy()))
    assert float(value) == pytest.approx(exact, rel=0.02)


def test_several_threads_give_the_same_gradient():
    x, y = (Spiral().sample(n, n).requires_grad_() for n in (900, 700))
    alone = torch.autograd.grad(sinkhorn_divergence(x, y), (x, y))
    torch.set_num_threads(2)
    try:
        shared = torch.autograd.grad(sinkhorn_divergence(x, y), (x, y))
    finally:
        torch.set_num_threads(1)
    assert (torch.cat(shared) - torch.cat(alone)).norm() < 0.005 * torch.cat(alone).norm()


def test_streamed_tiles_give_what_the_dense_kernel_does():
    x, y = (Spiral().sample(n, n) for n in (300, 260))
    assert_matches_pot(x, y, 0.01, kernel=lambda p, q: StreamedKernel(p, q, tile_entries=30_000))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.integers(1, 40), st.integers(1, 5), st.floats(-4, 2), st.floats(-3, 3), st.integers(0, 99)
)
def test_a_translation_costs_its_squared_length(n, dim, log_eps, log_shift, seed):
    x, _ = clouds(n, 1, dim, seed, torch.float64)
    shift = torch.full((dim,), 10.0**log_shift, dtype=torch.float64)
    value = sinkhorn_divergence(x, (x + shift).flip(0), 10.0**log_eps)
    assert float(value) == pytest.approx(float(shift.square().sum()), rel=0.01)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.integers(1, 60), st.integers(1, 60), st.floats(-3, 2), st.floats(-6, 6), st.integers(0, 99)
)
def test_it_is_symmetric_and_scales_with_the_squared_unit(n, m, log_eps, log_unit, seed):
    (x, y), eps, unit = clouds(n, m, 3, seed), 10.0**log_eps, 10.0**log_unit
    scaled = sinkhorn_divergence(y * unit, x * unit, eps * unit**2) / unit**2
    assert float(scaled) == pytest.approx(float(sinkhorn_divergence(x, y, eps)), rel=0.01)


@pytest.mark.parametrize("rho", [None, 0.7])
@pytest.mark.parametrize("debias", [True, False])
def test_gradients_in_clouds_and_weights_match_finite_differences(rho, debias):
    x, y = clouds(4, 6, 2, dtype=torch.float64)
    a, b = (torch.linspace(0.1, 0.4, len(c), dtype=torch.float64) for c in (x, y))

    def value(x, y, a, b):
        return solve(x, y, 0.3, a, b, rho=rho, debias=debias, tolerance=1e-9).checked_value()

    assert torch.autograd.gradcheck(value, [t.requires_grad_() for t in (x, y, a, b)], atol=1e-5)


@pytest.mark.parametrize(("eps", "rho"), [(0.5, 1.0), (0.05, 10.0), (0.05, 0.1)])
def test_unbalanced_transport_matches_pot(eps, rho):
    x, y = clouds(30, 40, 2, dtype=torch.float64)
    a, b = np.full(30, 0.05), np.full(40, 0.02)
    cost = ot.dist(x.numpy(), y.numpy())
    plan = ot.sinkhorn_unbalanced(
        a, b, cost, eps, rho, reg_type="kl", numItermax=50_000, stopThr=1e-12
    )

    def kl(p, q):
        return (p * np.log(np.maximum(p, 1e-300) / q) - p + q).sum()

    penalties = eps * kl(plan, np.outer(a, b)) + rho * (kl(plan.sum(1), a) + kl(plan.sum(0), b))
    found = solve(
        x.float(), y.float(), eps, torch.tensor(a), torch.tensor(b), rho=rho, debias=False
    )
    assert float(found.checked_value()) == pytest.approx((plan * cost).sum() + penalties, rel=1e-3)


def test_integer_weights_act_as_repeated_points():
    x, y = clouds(5, 9, 2)
    counts = torch.tensor([1, 3, 2, 1, 4])
    repeated = sinkhorn_divergence(x.repeat_interleave(counts, 0), y, 0.1)
    assert float(sinkhorn_divergence(x, y, 0.1, counts)) == pytest.approx(float(repeated), rel=1e-3)


def test_a_batch_gives_each_problem_its_own_answer():
    x, y = clouds(2 * 3 * 20, 25, 2)
    x = x.view(2, 3, 20, 2) * torch.tensor([0.1, 1, 4])[:, None, None]
    alone = torch.stack([sinkhorn_divergence(cloud, y, 0.05) for cloud in x.flatten(0, 1)])
    torch.testing.assert_close(sinkhorn_divergence(x, y, 0.05), alone.view(2, 3), rtol=1e-3, atol=0)


def test_potentials_define_a_plan_and_extend_to_new_points():
    x, y = clouds(30, 50, 2, dtype=torch.float64)
    result, new = solve(x, y + 5, 0.2, tolerance=1e-6), 2 * x[:7]
    f, g = result.x_potential(x), result.y_potential(y + 5)
    density = ((f[:, None] + g - torch.cdist(x, y + 5) ** 2) / 0.2).exp()
    torch.testing.assert_close(density.mean(0), torch.ones(50).double(), rtol=1e-4, atol=0)
    softmin = -0.2 * (((g - torch.cdist(new, y + 5) ** 2) / 0.2).logsumexp(1) - np.log(50))
    torch.testing.assert_close(result.x_potential(new), softmin, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("sizes", [(100, 300), (300, 100)])
def test_a_warm_start_saves_iterations_and_changes_nothing_else(sizes):
    x, y = (Spiral().sample(n, n) for n in sizes)
    moved = 1.001 * x + 0.01
    cold, warm = solve(moved, y, 0.005), solve(moved, y, 0.005, warm_start=solve(x, y, 0.005))
    assert warm.iterations < cold.iterations / 2
    assert float(warm.value) == pytest.approx(float(cold.value), rel=1e-3)


@pytest.mark.parametrize("sizes", [(100, 300), (300, 100)])
@pytest.mark.parametrize("rho", [None, 1.0])
def test_a_guess_is_a_warm_start_and_a_wrong_one_is_harmless(sizes, rho):
    x, y = (Spiral().sample(n, n) for n in sizes)
    cold = solve(x, y, 0.005, rho=rho)
    warm, misled = (solve(x, y, 0.005, rho=rho, warm_start=k * cold.y_guess) for k in (1, -50))
    assert warm.iterations <= 2
    for result in (warm, misled):
        assert float(result.checked_value()) == pytest.approx(float(cold.value), rel=1e-3)


def test_the_data_term_is_cached_only_while_the_data_is_the_same():
    x, y = clouds(20, 30, 2)
    first, built = solve(x, y, 0.1), []

    def kernel(p, q):
        built.append((p.shape[1], q.shape[1]))
        return StreamedKernel(p, q)

    solve(2 * x, y, 0.1, cache=first, kernel=kernel)
    assert (30, 30) not in built
    y *= 2
    assert solve(x, y, 0.1, cache=first).value == solve(x, y, 0.1).value
