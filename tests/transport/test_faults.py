"""The faults that users report in other transport libraries, and bad input."""

import subprocess
import sys

import pytest
import torch

from lgan.errors import ConvergenceError, InputError
from lgan.transport import sinkhorn_divergence, solve


@pytest.fixture
def pair():
    x, y = torch.randn(2, 80, 40, generator=torch.Generator().manual_seed(0))
    return x.requires_grad_(), y


def gradient(x, y, *arguments, **options):
    return torch.autograd.grad(sinkhorn_divergence(x, y, *arguments, **options), x)[0]


@pytest.mark.parametrize("gap", [1e-2, 1e-4])
def test_close_clouds_in_160_dimensions_get_their_small_positive_distance(gap):
    x, noise = torch.randn(2, 100, 160, generator=torch.Generator().manual_seed(0))
    y = x + gap * noise
    exact = float((x.double() - y.double()).square().sum(1).mean())
    assert float(sinkhorn_divergence(x, y)) == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("points", [torch.ones(5, 3), torch.zeros(1, 1), torch.eye(4).repeat(3, 1)])
def test_identical_points_give_zero_and_a_zero_gradient(points):
    assert 0 <= sinkhorn_divergence(points, points) < 1e-9
    assert gradient(points.clone().requires_grad_(), points).abs().max() < 1e-6


def test_points_of_zero_weight_are_as_if_absent(pair):
    x, y = pair
    padded = torch.cat([x.detach(), torch.full((5, 40), 1e4)]).requires_grad_()
    weights = torch.cat([torch.ones(80), torch.zeros(5)]).requires_grad_()
    value = sinkhorn_divergence(padded, y, 1.0, weights)
    value.backward()
    torch.testing.assert_close(value, sinkhorn_divergence(x, y, 1.0))
    torch.testing.assert_close(padded.grad[:80], gradient(x, y, 1.0), atol=1e-4, rtol=0)
    assert not padded.grad[80:].any()
    assert weights.grad.isfinite().all()


def test_a_far_outlier_costs_its_distance(pair):
    x, y = (cloud.detach()[:, :2].clone() for cloud in pair)
    x[0] = 1000
    assert float(sinkhorn_divergence(x, y, 0.01)) == pytest.approx(2e6 / 80, rel=0.01)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_grad_mode_is_left_alone(pair, mode):
    with mode():
        assert not sinkhorn_divergence(*pair, 1.0).requires_grad
        assert not torch.is_grad_enabled()


def test_backward_keeps_no_matrix(pair):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()), lambda _: None
    ):
        value = sinkhorn_divergence(pair[0][:, :2], pair[1][:, :2], 0.01)
    kept = [g.numel() for g in value.grad_fn.next_functions[0][0].gradients if g is not None]
    assert sum(saved) + sum(kept) <= 80 * 2


def test_a_second_derivative_is_refused_and_not_zero(pair):
    with pytest.raises(RuntimeError, match="second derivative"):
        torch.autograd.grad(sinkhorn_divergence(*pair, 1.0), pair[0], create_graph=True)


def test_autocast_changes_nothing(pair):
    with torch.autocast("cpu", torch.bfloat16):
        found = gradient(*pair, 1.0)
    assert torch.equal(found, gradient(*pair, 1.0))


def test_reduced_matmul_precision_changes_nothing_and_is_restored(pair):
    expected = gradient(*pair, 1.0)
    torch.set_float32_matmul_precision("medium")
    try:
        assert torch.equal(gradient(*pair, 1.0), expected)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_half_precision_clouds_are_solved_in_float32(pair):
    x, y = (cloud.detach().bfloat16() for cloud in pair)
    assert sinkhorn_divergence(x, y, 1.0) == sinkhorn_divergence(x.float(), y.float(), 1.0)


def test_an_unconverged_solve_says_so(pair):
    assert not solve(*pair, 0.01, max_iterations=3).converged
    with pytest.raises(ConvergenceError, match="did not converge"):
        sinkhorn_divergence(*pair, 0.01, max_iterations=3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"x": torch.tensor([[0.0, torch.nan]])},
            r"x holds NaN or infinity, first at index \(0, 1\)",
        ),
        ({"y": torch.tensor([[torch.inf, 0.0]])}, "y holds NaN or infinity"),
        ({"x": torch.zeros(0, 2)}, "x is empty"),
        ({"x": torch.zeros(3, 5)}, "same dim"),
        ({"x": torch.zeros(2, 3, 2), "y": torch.zeros(4, 3, 2)}, "same batch"),
        ({"x": torch.zeros(1, 2).expand(4_000_001, 2)}, "up to 4,000,000 points"),
        ({"eps": 0.0}, "eps must be a positive"),
        ({"eps": float("nan")}, "eps must be a positive"),
        ({"rho": -1.0}, "rho must be a positive"),
        ({"warm_start": torch.ones(2)}, r"warm_start must have shape \(3,\)"),
        ({"a": torch.ones(2)}, "must have shape"),
        ({"a": torch.tensor([1.0, -1.0, 1.0])}, "non-negative"),
        ({"b": torch.zeros(3)}, "not all zero"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(InputError, match=message):
        sinkhorn_divergence(**{"x": torch.zeros(3, 2), "y": torch.ones(3, 2), "eps": 1.0} | change)


def test_a_potential_refuses_points_of_another_batch_shape():
    x = torch.linspace(0, 1, 48).view(2, 3, 4, 2)
    result = solve(x, x[0, 0], 0.1)
    assert result.x_potential(x).shape == result.x_potential(x[0, 0]).shape == (2, 3, 4)
    with pytest.raises(InputError, match="batch dimensions"):
        result.x_potential(x.transpose(0, 1))


def test_unbalanced_clouds_too_far_apart_to_move_any_mass_converge(pair):
    x, y = (cloud.detach()[:, :3].double() / 4 for cloud in pair)
    value = sinkhorn_divergence(x, y + 3, 1e-3, rho=0.05, debias=False)
    assert float(value) == pytest.approx(2 * 0.05 + 1e-3)


def test_float32_weights_do_not_spoil_a_tiny_value_between_clouds_of_different_sizes():
    x, y = (torch.linspace(0, 1, n)[:, None] for n in (400, 401))
    expected = sinkhorn_divergence(x.double(), y.double(), 1.7, tolerance=1e-5)
    assert float(sinkhorn_divergence(x, y, 1.7)) == pytest.approx(float(expected), rel=0.01, abs=0)


def test_small_problems_do_not_import_numba():
    code = "import sys, torch, lgan; lgan.sinkhorn_divergence(*torch.rand(2, 1000, 2), eps=0.1)"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'numba' not in sys.modules"], check=True)
