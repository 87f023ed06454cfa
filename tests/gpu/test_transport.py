"""Solves on the device, against float64 on the CPU."""

from contextlib import contextmanager, nullcontext

import pytest
import torch

from lgan.data.distributions import Spiral
from lgan.transport import kernels, solve
from lgan.transport.gpu import FusedKernel
from lgan.transport.kernels import kernel_for
from lgan.transport.streamed import StreamedKernel

KERNELS = {"default": kernel_for, "streamed": StreamedKernel, "fused": FusedKernel}


@contextmanager
def tf32(device):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision(before)


SETTINGS = {
    "plain": nullcontext,
    "tf32": tf32,
    "autocast": lambda device: torch.autocast(device.type, torch.bfloat16),
}


def gradient(x, y, eps, **options):
    x = x.clone().requires_grad_()
    value = solve(x, y, eps, **options).checked_value()
    assert value.device == x.device
    return value.detach().cpu(), torch.autograd.grad(value.sum(), x)[0].cpu()


@pytest.fixture(scope="module", params=["spiral", "far away", "64 dimensions", "unbalanced batch"])
def problem(request, device):
    n, random = 700 if device.type == "cuda" else 30, torch.Generator().manual_seed(0)
    x, y, options = Spiral().sample(n, 1), Spiral().sample(n + 7, 2), {"eps": 0.005}
    if request.param == "far away":
        x, y = x + 1000, y + 1000
    elif request.param == "64 dimensions":
        x, y = torch.randn(2, n, 64, generator=random) / 8
        options = {"eps": 0.02}
    elif request.param == "unbalanced batch":
        x, y = torch.randn(2, 3, n // 2, 3, generator=random)
        options = {"eps": 0.1, "rho": 1.0}
    return x, y, options, gradient(x.double(), y.double(), tolerance=1e-4, **options)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_value_and_gradient_are_within_one_percent(problem, kernel, setting, device, request):
    if kernel == "fused":
        request.getfixturevalue("real_device")
    x, y, options, wanted = problem
    with SETTINGS[setting](device):
        found = gradient(x.to(device), y.to(device), kernel=KERNELS[kernel], **options)
    for result, reference in zip(found, wanted, strict=True):
        assert (result - reference).norm() < 0.01 * reference.norm()


@pytest.mark.quick
def test_weights_warm_starts_and_potentials_stay_on_the_device(device):
    def results(place):
        x, y = (Spiral().sample(n, n).to(place) for n in (250, 300))
        weights = torch.arange(250.0).requires_grad_()  # On the CPU, and with a zero.
        first = solve(x, y, 0.02, weights)
        second = solve(x + 0.01, y, 0.02, weights, warm_start=first)
        potential = second.x_potential(x).cpu()
        return *torch.autograd.grad(second.value, weights), potential - potential.mean()

    for found, wanted in zip(results(device), results("cpu"), strict=True):
        assert (found - wanted).norm() < 0.01 * wanted.norm()


def test_a_problem_too_large_to_store_anneals_on_merged_points(device, monkeypatch):
    x, y = (Spiral().sample(400, seed) for seed in (1, 2))
    wanted = gradient(x.double(), y.double(), 0.02, tolerance=1e-4)[1]
    monkeypatch.setattr(kernels, "SPARSE_ENTRIES", 100_000)
    monkeypatch.setattr(kernels, "ACCELERATOR_DENSE_ENTRIES", 100_000)
    found = gradient(x.to(device), y.to(device), 0.02)[1]
    assert (found - wanted).norm() < 0.01 * wanted.norm()


def test_large_fused_solves_repeat_exactly_in_linear_memory(real_device):
    on_gpu = real_device.type == "cuda"
    x, y = (Spiral().sample(30_000 if on_gpu else 40, seed).to(real_device) for seed in (1, 2))
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    first, second = (gradient(x, y, 0.02, kernel=FusedKernel)[1] for _ in range(2))
    assert first.equal(second)  # A result that moves is a race.
    assert not on_gpu or torch.cuda.max_memory_allocated() < 2**30  # The matrix has 3.6 GB.
    wanted = gradient(x, y, 0.02)[1]
    assert (first - wanted).norm() < 0.01 * wanted.norm()
