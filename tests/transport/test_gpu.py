"""The fused operator: on CUDA where there is one, and else in Triton's interpreter."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import ot
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import lgan
from lgan.errors import InputError
from lgan.transport import gpu, solve
from lgan.transport.dense import DenseKernel
from lgan.transport.gpu import FusedKernel

DEVICE = "cuda" if torch.cuda.device_count() else "cpu"
# Before 3.7, the interpreter fails on NumPy 2.4.
pytest.importorskip("triton", minversion="3.7" if DEVICE == "cpu" else None)
NEEDS_REAL_DOT = pytest.mark.skipif(DEVICE == "cpu", reason="the interpreter's tl.dot is NumPy's")


def normals(*shapes, dtype=torch.float32):
    random = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=random).to(DEVICE, dtype) for shape in shapes]


def relative_error(found, wanted):
    found, wanted = (torch.as_tensor(t).detach().cpu().double() for t in (found, wanted))
    assert found.shape == wanted.shape
    return float((found - wanted).norm() / wanted.norm())


def every_product(kernel, offset, eps, columns, rows):
    kernel.absorb(2 * offset, 3 * eps)  # Nothing of an earlier call may remain.
    weights = rows[:, :1].abs()
    return [
        kernel.absorb(offset, eps),
        kernel.apply(columns),
        kernel.transpose(rows),
        kernel.round_trip(columns, weights),
        kernel.gram(weights, columns),
    ]


@settings(derandomize=True, deadline=None, max_examples=6)
@given(
    batch=st.integers(1, 2),
    n=st.integers(1, 70),
    m=st.integers(1, 70),
    dim=st.integers(1, 40),
    count=st.integers(1, 20),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
@example(batch=2, n=65, m=260, dim=2, count=1, dtype=torch.float32)
@example(batch=2, n=260, m=5, dim=2, count=3, dtype=torch.float32)
@example(batch=2, n=9, m=70, dim=10, count=65, dtype=torch.float32)
@example(batch=1, n=70, m=33, dim=64, count=5, dtype=torch.float64)
def test_every_product_is_the_dense_kernels(batch, n, m, dim, count, dtype):
    shapes = (n, dim), (m, dim), (1, m), (m, count), (count, n)
    x, y, offset, columns, rows = normals(*((batch, *shape) for shape in shapes), dtype=dtype)
    found = every_product(FusedKernel(x, y), offset, dim / 2, columns.mT, rows)
    x, y, offset, columns, rows = (t.cpu().double() for t in (x, y, offset, columns, rows))
    wanted = every_product(DenseKernel(x, y), offset, dim / 2, columns.mT, rows)
    for product, reference in zip(found, wanted, strict=True):
        assert product.dtype == dtype
        assert relative_error(product, reference) < 300 * torch.finfo(dtype).eps


def test_a_gram_matrix_with_no_basis_is_summed_over_runs_of_rows(monkeypatch):
    monkeypatch.setattr(gpu, "FACTOR_ENTRIES", 1)
    x, y, offset, scale = normals((2, 150, 3), (2, 11, 3), (2, 1, 11), (2, 1, 150))
    kernels = FusedKernel(x, y), DenseKernel(x, y)
    for kernel in kernels:
        kernel.absorb(offset, 0.5)
    assert relative_error(*(kernel.gram(scale, None) for kernel in kernels)) < 1e-5


@pytest.mark.parametrize("dim", [2, 8, pytest.param(20, marks=NEEDS_REAL_DOT)])
def test_the_transpose_has_the_same_bits_where_exponents_are_huge(dim):
    (points,) = normals((1, 48, dim))
    # Near one far point, many entries of a row count, and each is a difference of huge terms.
    x, y = (100 / dim**0.5 + 0.1 * points).chunk(2, 1)
    kernel, identity = FusedKernel(x, y), torch.eye(24, device=DEVICE)[None]
    kernel.absorb(torch.zeros_like(identity[:, :1]), 0.1)
    matrix = kernel.transpose(identity)
    assert matrix.equal(kernel.apply(identity).mT)
    assert matrix[:, :1].equal(kernel.transpose(identity[:, :1]))
    assert (matrix.amax(-1) == 1).all()
    assert (matrix > 1e-3).float().mean() > 0.5


def pot_divergence(x, y, eps):
    def transport(p, q):
        result = ot.solve_sample(p, q, reg=eps, method=None, max_iter=50_000, tol=1e-7)
        assert abs(result.plan.sum(0) * len(q) - 1).max() < 1e-4
        assert abs(result.plan.sum(1) * len(p) - 1).max() < 1e-4
        return result.value, result.plan

    x, y = (cloud.detach().cpu().double().numpy() for cloud in (x, y))
    (cross, xy), (own, xx), (data, yy) = transport(x, y), transport(x, x), transport(y, y)
    return cross - own / 2 - data / 2, 2 * (xx @ x - xy @ y), 2 * (yy @ y - xy.T @ x)


@pytest.mark.parametrize(
    ("n", "m", "dim", "eps"), [(40, 30, 1, 0.05), (70, 50, 2, 0.1), (30, 40, 64, 12.0)]
)
def test_a_solve_is_within_one_percent_of_pot(n, m, dim, eps):
    x, y = normals((n, dim), (m, dim))
    x, y = x.requires_grad_(), (0.8 * y + 0.3).requires_grad_()
    value = solve(x, y, eps, kernel=FusedKernel).checked_value()
    found = value, *torch.autograd.grad(value, (x, y))
    assert max(map(relative_error, found, map(np.array, pot_divergence(x, y, eps)))) < 0.01


@pytest.mark.parametrize(("eps", "rho"), [(0.3, 1.0), (2e-4, None), (1e-5, None)])
def test_unbalanced_and_sharp_batches_agree_with_a_dense_float64_solve(eps, rho):
    x, y = normals((2, 12, 2), (2, 9, 2))

    def gradient(x, y, **options):
        value = solve(x.requires_grad_(), y, eps, rho=rho, **options).checked_value()
        return torch.autograd.grad(value.sum(), x)[0]

    wanted = gradient(x.cpu().double(), y.cpu().double(), tolerance=1e-4)
    assert relative_error(gradient(x, y, kernel=FusedKernel), wanted) < 0.01


def test_a_module_trains_on_it_as_on_the_default(monkeypatch):
    def samples(kernel):
        module = lgan.SinkhornGAN("sinkhorn", 0.5, validation_fraction=0, kernel=kernel, **small)
        return lgan.fit(rows, model=module, max_steps=3, particles=False).sample(50, seed=0)

    rows, small, built = normals((30, 2))[0].cpu(), {"widths": [8], "batch_size": 16}, []
    monkeypatch.setattr(gpu, "_check_device", built.append)
    assert relative_error(samples("fused"), samples("auto")) < 1e-3
    assert {device.type for device in built} == {DEVICE}
    with pytest.raises(InputError, match='needs objective="sinkhorn"'):
        lgan.SinkhornGAN(kernel="fused")


def test_clouds_on_the_cpu_are_refused(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    with pytest.raises(InputError, match="runs on CUDA, but the clouds are on cpu"):
        solve(torch.ones(3, 2), torch.zeros(3, 2), 1.0, kernel=FusedKernel)


def test_missing_triton_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(InputError, match="needs Triton"):
        solve(torch.ones(3, 2), torch.zeros(3, 2), 1.0, kernel=FusedKernel)


def test_the_programs_compile_for_ampere_and_hopper(tmp_path):
    # Triton is either an interpreter or a compiler from the moment that it is imported.
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, Path(__file__).with_name("compile_programs.py")]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    reports = [json.loads(line) for line in output.splitlines()]
    assert {report["architecture"] for report in reports} == {80, 90}
    for report in reports:
        assert not report["tf32"], report
        assert report["shared_bytes"] <= 48 * 1024, report
        assert report["stack_bytes"] <= 128, report
