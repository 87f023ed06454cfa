"""The operators for large problems, against plain float64 sums over every pair."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from lgan.data.distributions import Spiral
from lgan.errors import InputError
from lgan.transport import iterate, sinkhorn_divergence, solve
from lgan.transport.clouds import Cloud
from lgan.transport.dense import DenseKernel
from lgan.transport.levels import merged
from lgan.transport.sparse import SparseKernel
from lgan.transport.streamed import StreamedKernel, SymmetricKernel

N, M = 3100, 2900  # About the least that is truncated and merged.


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def sphere(n, seed):
    return torch.nn.functional.normalize(normal(n, 3, seed=seed), dim=1)


def modes(n, shares, seed):
    """Three far, tight clusters."""
    owners = torch.bucketize(torch.arange(n) / n, torch.tensor(shares), right=True)
    return normal(3, 2, seed=9)[owners] + 0.04 * normal(n, 2, seed=seed)


def with_outliers(points):
    return torch.cat([points[2:], torch.tensor([[40.0, 0, 0], [0, -3, 0]])])


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


CASES = {
    "surfaces": (sphere(N, 1), sphere(M, 2) * torch.tensor([1.5, 1, 0.4]) + 7, {}),
    "one law": (sphere(M, 1), sphere(N, 2), {}),
    "curves": (Spiral().sample(N, 1), Spiral().sample(M, 2), {}),
    "unequal modes": (modes(N, [0.2, 0.5], 1), modes(M, [0.201, 0.6], 2), {}),
    "outliers": (with_outliers(sphere(N, 1)), sphere(M, 2), {}),
    "line": (normal(N, 1), normal(M, 1, seed=1).tanh(), {}),
    "five dimensions": (normal(N, 5), normal(M, 5, seed=1).tanh(), {"eps": 0.05}),
    "large eps": (sphere(N, 1), sphere(M, 2) ** 3, {"eps": 2.0}),
    "weights": (
        sphere(N, 1),
        sphere(M, 2),
        {"a": normal(N).mul(3).softmax(0), "b": normal(M).relu() / normal(M).relu().sum()},
    ),
    "unbalanced": (sphere(N, 1), sphere(M, 2) + 0.8, {"rho": 0.05}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_plan_of_all_pairs_has_the_right_marginals_and_gives_the_gradients(name):
    x, y, options = CASES[name]
    a, b = (torch.full((len(cloud),), 1 / len(cloud)) for cloud in (x, y))
    options = {"eps": 2e-3, "a": a, "b": b} | options
    eps, rho, a, b = options["eps"], options.get("rho", math.inf), options["a"], options["b"]
    x, y = x.clone().requires_grad_(), y.clone().requires_grad_()
    result = solve(x, y, debias=False, **options)
    found = torch.autograd.grad(result.checked_value(), (x, y))

    x, y = x.detach().double(), y.detach().double()
    tight = solve(x, y, debias=False, tolerance=1e-5, warm_start=result, **options)
    f, g = tight.x_potential(x), tight.y_potential(y)
    plan = (f[:, None] + g - torch.cdist(x, y).square_()).div_(eps).clamp_(-99, 99).exp_()
    plan.mul_(a[:, None]).mul_(b)
    assert (plan.sum(1) - a * (-f / rho).exp()).abs().sum() < 1e-5
    assert (plan.sum(0) - b * (-g / rho).exp()).abs().sum() < 1e-5
    assert relative_error(found[0], 2 * (plan.sum(1)[:, None] * x - plan @ y)) < 0.01
    assert relative_error(found[1], 2 * (plan.sum(0)[:, None] * y - plan.T @ x)) < 0.01
    assert result.value.item() == pytest.approx(tight.value.item(), rel=1e-3)


def test_the_divergence_of_a_batch_and_its_weight_gradients_are_the_dense_kernels():
    x, y = torch.stack([sphere(N, 1), 0.5 * sphere(N, 3) ** 3]), sphere(M, 2)

    def gradients(**options):
        inputs = x.clone().requires_grad_(), torch.ones(2, N, requires_grad=True)
        value = sinkhorn_divergence(inputs[0], y, 0.05, inputs[1], **options)
        return value.detach(), *torch.autograd.grad(value.sum(), inputs)

    for found, expected in zip(gradients(), gradients(kernel=DenseKernel), strict=True):
        assert max(map(relative_error, found, expected)) < 0.01


@pytest.mark.parametrize("shift", [3e-3, 1e-5])
def test_a_small_translation_of_a_large_cloud_costs_its_squared_length(shift):
    x = sphere(N, 1).double()
    x, y = x.float().requires_grad_(), (x + shift).flip(0).float()
    value = sinkhorn_divergence(x, y, 2e-3)
    assert value.item() == pytest.approx(3 * shift**2, rel=0.01)
    assert (
        relative_error(torch.autograd.grad(value, x)[0], torch.full_like(x, -2 * shift / N)) < 0.01
    )


def test_a_large_cloud_of_one_repeated_point():
    x, y = torch.ones(N, 2), torch.zeros(M, 2)
    assert float(sinkhorn_divergence(x, y)) == pytest.approx(2, rel=1e-4)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.integers(1, 300), st.integers(1, 300), st.integers(1, 6), st.floats(-3, 1), st.floats(0, 8)
)
def test_truncation_follows_the_scalings_as_they_move(n, m, dim, log_eps, movement):
    x, y, eps = normal(2, n, dim).double(), normal(2, m, dim, seed=1).double(), 10**log_eps
    offset, v = (
        normal(2, 1, m, seed=2).double(),
        (movement * normal(2, 1, m, seed=3).double()).exp(),
    )
    kernel = SparseKernel(x, y)
    shift = kernel.absorb(offset, eps)
    kernel.focus(v, torch.ones_like(v))
    exponents = offset - torch.cdist(x, y) ** 2 / eps - shift.mT
    assert exponents.amax(2).abs().max() < 1e-6
    rows, columns = kernel.sweep(v, torch.ones_like(shift), 0.0)
    torch.testing.assert_close(rows, v @ exponents.exp().mT, rtol=1e-6, atol=0)
    torch.testing.assert_close(columns * v, (1 / rows) @ exponents.exp() * v, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("kind", ["sparse", "streamed", "symmetric"])
def test_operators_give_the_products_of_their_matrix(kind):
    x = normal(1, 150, 3)
    y = x if kind == "symmetric" else normal(1, 90, 3, seed=1)
    kernel = {
        "sparse": lambda: SparseKernel(x, y),
        "streamed": lambda: StreamedKernel(x, y, 500),
        "symmetric": lambda: SymmetricKernel(x, 2000),
    }[kind]()
    offset, v, u = normal(1, 1, y.shape[1]), normal(1, 4, y.shape[1]), normal(1, 4, 150)
    matrix = (offset - torch.cdist(x, y) ** 2 / 0.5 - kernel.absorb(offset, 0.5).mT).exp()
    scaled = matrix * u[:, :1].mT
    assert relative_error(kernel.apply(v), v @ matrix.mT) < 1e-4
    assert relative_error(kernel.transpose(u), u @ matrix) < 1e-4
    assert relative_error(kernel.round_trip(v, u[:, :1] ** 2), v @ scaled.mT @ scaled) < 1e-4
    assert relative_error(kernel.gram(u[:, :1], None), scaled.mT @ scaled) < 1e-4


@pytest.mark.parametrize("rho", [None, 100.0])
def test_streamed_tiles_in_many_dimensions_ignore_reduced_precision(rho):
    x, y = normal(600, 64).requires_grad_(), normal(500, 64, seed=1) + 0.1

    def tiled(p, q):
        return SymmetricKernel(p, 90_000) if p is q else StreamedKernel(p, q, 90_000)

    (expected,) = torch.autograd.grad(sinkhorn_divergence(x.double(), y, 4.0, rho=rho), x)
    torch.set_float32_matmul_precision("medium")
    try:
        (found,) = torch.autograd.grad(sinkhorn_divergence(x, y, 4.0, rho=rho, kernel=tiled), x)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert relative_error(found, expected) < 1e-3


def test_several_threads_give_the_same_gradient():
    x, y = sphere(6000, 1).requires_grad_(), sphere(5000, 2)
    (alone,) = torch.autograd.grad(sinkhorn_divergence(x, y, 0.01), x)
    torch.set_num_threads(2)
    try:
        (shared,) = torch.autograd.grad(sinkhorn_divergence(x, y, 0.01), x)
    finally:
        torch.set_num_threads(1)
    assert relative_error(shared, alone) < 0.005


def test_a_warm_start_skips_the_coarse_stages():
    x, y, _ = CASES["surfaces"]
    first = solve(x, y, 2e-3)
    warm = solve(1.001 * x, y, 2e-3, warm_start=first)
    assert warm.converged
    assert warm.iterations < first.iterations / 2


def test_merging_keeps_each_clouds_mass_and_mean():
    cloud = Cloud(
        normal(2, 500, 2) * torch.tensor([1, 0.2])[:, None, None], normal(2, 1, 500).exp()
    )
    coarse = merged(cloud, 0.5)
    assert coarse.points.shape[1] < 150
    torch.testing.assert_close((coarse.mass, coarse.mean()), (cloud.mass, cloud.mean()))


@pytest.mark.parametrize(("dim", "eps", "remedy"), [(2, 1.0, "lower eps"), (9, 1e-3, "subsample")])
def test_what_would_take_hours_is_refused(dim, eps, remedy):
    with pytest.raises(InputError, match=f"would take hours.*{remedy}"):
        solve(normal(700_000, dim), normal(10, dim), eps)


class HostReads(TorchDispatchMode):
    """Counts the kernel's products between one read by the host and the next."""

    def __init__(self):
        super().__init__()
        self.blocks = [0]

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function._schema.name in ("aten::_local_scalar_dense", "aten::item", "aten::is_nonzero"):
            self.blocks += [0] * bool(self.blocks[-1])
        return function(*arguments, **(options or {}))

    def kernel(self, x, y):
        class Counted(DenseKernel):
            def apply(kernel, columns):
                self.blocks[-1] += 1
                return super().apply(columns)

        return Counted(x, y)


@pytest.mark.parametrize(("size", "eps"), [(400, 0.002), (100, 0.002), (400, 0.1)])
def test_an_accelerator_takes_blocks_of_steps_between_reads(monkeypatch, size, eps):
    x, y = Spiral().sample(size, 1).requires_grad_(), Spiral().sample(500, 2)
    gradients, lengths = [], []
    for block in (1, 4):
        monkeypatch.setattr(iterate, "steps_between_reads", lambda _, block=block: block)
        with HostReads() as reads:
            value = sinkhorn_divergence(x, y, eps, kernel=reads.kernel)
        gradients += torch.autograd.grad(value, x)
        lengths.append(torch.tensor(reads.blocks))
    assert lengths[0].median() == 1
    assert lengths[1][lengths[1] >= 4].sum() > lengths[1].sum() / 2
    assert relative_error(*gradients) < 0.01
