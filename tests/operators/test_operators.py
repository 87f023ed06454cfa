import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from lgan.encoding import ImageEncoding
from lgan.errors import InputError
from lgan.operators import (
    Blur,
    Denoising,
    Fourier,
    Inpainting,
    InverseProblem,
    Operator,
    SuperResolution,
)

shapes = st.tuples(st.sampled_from([1, 3]), st.integers(5, 9), st.integers(5, 9))
exact = st.sampled_from(
    [
        Inpainting(),
        Inpainting(hidden=0.4),
        Denoising(),
        SuperResolution(3),
        Fourier(0.5),
        Fourier(1),
    ]
)


def images(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def matrix(operator, shape):
    return operator(torch.eye(np.prod(shape)).view(-1, *shape)).flatten(1).T.double()


def bound(operator, x, **options):
    problem = InverseProblem(operator, **options)
    y = problem.measure(x).numpy()
    y_encoding = ImageEncoding.fit_sample(y, lambda: None, True, None, True)
    return problem.bind(ImageEncoding.fit(x), y_encoding, {}), y_encoding.encode(y)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(exact, shapes)
def test_back_projection_is_the_pseudo_inverse(operator, shape):
    y = images(*operator(images(2, *shape)).shape, seed=1)
    expected = y.flatten(1).double() @ torch.linalg.pinv(matrix(operator, shape), rtol=1e-4).T
    torch.testing.assert_close(
        operator.back_project(y, shape).flatten(1), expected.float(), atol=1e-4, rtol=0
    )


def test_blur_is_scipys():
    x = images(2, 3, 7, 11)
    expected = ndimage.gaussian_filter(x.numpy(), (0, 0, 2.2, 2.2), mode="nearest")
    np.testing.assert_allclose(Blur(2.2)(x), expected, atol=1e-6)


def test_fourier_keeps_its_share_of_numpys_columns_and_the_lowest():
    x = images(2, 1, 6, 24)
    y, full = Fourier()(x).numpy(), np.fft.fftshift(np.fft.fft2(x[:, 0], norm="ortho"), (1, 2))
    kept = y.any((0, 1, 2))
    assert kept.sum() == 6
    assert kept[11:13].all()
    np.testing.assert_allclose(y[:, 0] + 1j * y[:, 1], full * kept, atol=1e-5)


def test_inpainting_hides_what_it_is_told_to():
    ones = torch.ones(1, 2, 4, 5)
    assert (Inpainting(box=(1, 2, 2, 3))(ones)[0, 0] == 0).nonzero().tolist() == [
        [row, column] for row in (1, 2) for column in (2, 3, 4)
    ]
    assert Inpainting(hidden=0.25)(ones).sum() == 30
    assert Inpainting(mask=np.eye(4, 5))(ones)[0, 1].equal(torch.eye(4, 5))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Inpainting(box=(2, 2, 4, 4)), "leaves the 4 x 5 image"),
        (lambda: Inpainting(mask=np.ones((5, 4))), "mask has shape"),
        (lambda: Inpainting(mask=np.full((4, 5), 255)), "only 1"),
        (lambda: Inpainting(box=(0, 0, 1, 1), hidden=0.5), "one of"),
        (lambda: Inpainting(box=(0.25, 0.25, 0.5, 0.5)), "whole pixels"),
        (lambda: Inpainting(box=np.array([0, 0, 0, 1])), "whole pixels"),
        (lambda: Fourier(kept=4), "kept must be"),
        (lambda: SuperResolution(1.5), "whole number"),
        (lambda: Blur(0), "positive"),
    ],
)
def test_a_bad_setting_is_named(make, cause):
    with pytest.raises(InputError, match=cause):
        make()(torch.ones(1, 1, 4, 5))


def test_a_linear_callable_is_projected_onto_with_the_right_gradient():
    sensing, x = images(48, 12, seed=2), 5 + 3 * images(20, 2, 4, 6)
    problem, y = bound(lambda x: x.flatten(1) @ sensing, x)
    start = images(*x.shape, seed=3).requires_grad_()
    projected, weights = problem.project(start, y), images(*x.shape, seed=4)
    null = torch.eye(48) - sensing @ torch.linalg.pinv(sensing)
    truth = problem.x_encoding.encode(x)
    expected = truth.flatten(1) + (start - truth).flatten(1) @ null
    assert problem.consistent
    torch.testing.assert_close(projected.flatten(1), expected, atol=2e-3, rtol=0)
    (gradient,) = torch.autograd.grad((projected * weights).sum(), start)
    torch.testing.assert_close(gradient.flatten(1), weights.flatten(1) @ null, atol=2e-3, rtol=0)
    with torch.inference_mode():
        torch.testing.assert_close(problem.project(start.detach(), y.clone()), projected.detach())


class Doubled(Operator):
    def __call__(self, x):
        return 2 * x


class Halved(Operator):
    def __call__(self, x):
        return x / 2

    def back_project(self, y, shape):
        return y / 2  # The adjoint, which is no inverse.


class Inverted(Halved):
    def back_project(self, y, shape):
        return 2 * y


class Matrix:
    A = images(8, 8, seed=5).svd().U

    def __call__(self, x):
        return x @ self.A


@pytest.mark.parametrize("operator", [Doubled(), Inverted(), Matrix()])
def test_projecting_with_an_invertible_operator_of_the_users_gives_the_truth(operator):
    x = images(6, 1, 8, 8)
    problem, y = bound(operator, x, consistency=True)
    found = problem.project(images(*x.shape, seed=1), y)
    torch.testing.assert_close(found, problem.x_encoding.encode(x), atol=1e-3, rtol=0)


def test_a_back_projection_of_the_wrong_shape_is_named():
    class Flat(Halved):
        def back_project(self, y, shape):
            return y.flatten(1)

    with pytest.raises(InputError, match="back_project must give"):
        bound(Flat(), images(6, 1, 8, 8))


def test_a_sensor_that_saturates_is_not_taken_for_linear():
    problem, _ = bound(lambda x: x.clamp(max=200), 128 + 40 * images(6, 1, 8, 8))
    assert problem.linear is None


class NoisyPhysics:
    """Laid out as deepinv's operators are."""

    def A(self, x):
        return x[..., ::2]

    def __call__(self, x):
        return self.A(x) + 0.1 * torch.randn_like(self.A(x))


@pytest.mark.parametrize(
    ("operator", "noise", "cause"),
    [
        (Inpainting(), 0.1, "noisy"),
        (NoisyPhysics(), 0, "noisy"),
        (Blur(), 0, "ill-conditioned"),
        (torch.tanh, 0, "not linear"),
        (lambda x: x + 1, 0, "not linear"),
        (lambda x: x.numpy()[..., ::-1], 0, "not linear"),
        (Halved(), 0, "back_project doesn't invert"),
        (lambda x: np.fft.fft2(x.numpy()), 0, "not linear"),
        (lambda x: x * (torch.rand_like(x) < 0.5), 0, "not linear"),
    ],
)
def test_consistency_is_off_where_it_would_be_wrong(operator, noise, cause):
    x = images(6, 1, 8, 8)
    assert not bound(operator, x, noise=noise)[0].consistent
    with pytest.raises(InputError, match=cause):
        bound(operator, x, noise=noise, consistency=True)


def test_measurements_follow_the_generator_and_spare_the_global_one():
    problem, x = InverseProblem(NoisyPhysics(), 0.2), torch.zeros(50, 1, 20, 20)
    before = torch.get_rng_state()
    first, again, other = (problem.measure(x, torch.Generator().manual_seed(s)) for s in (0, 0, 1))
    assert torch.get_rng_state().equal(before)
    assert first.equal(again)
    assert not first.equal(other)
    assert float(first.std()) == pytest.approx(np.hypot(0.1, 0.2), rel=0.03)
