import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lgan.nets import (
    ConvCritic,
    ConvFeatures,
    ImageEncoder,
    LabelEncoder,
    SetEncoder,
    UNetGenerator,
    VectorEncoder,
    noise_size,
)

shapes = st.tuples(st.integers(1, 3), st.integers(1, 21), st.integers(1, 21))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(shapes, st.one_of(shapes, st.tuples(st.integers(1, 5))))
def test_any_size_works_and_no_row_depends_on_another(shape, condition):
    torch.manual_seed(0)
    generator = UNetGenerator(noise_size(shape), shape, condition, 4)
    critic, features = ConvCritic(shape, condition, 4), ConvFeatures(shape, 4)
    z, y = torch.randn(3, 2, noise_size(shape)), torch.randn(3, *condition)
    x = generator(z, y)
    assert x.shape == (3, 2, *shape)
    torch.testing.assert_close(generator(z[1:2, 1], y[1:2]), x[1:2, 1])
    torch.testing.assert_close(critic(x[:1, 0], y[:1]), critic(x[:, 0], y)[:1])
    torch.testing.assert_close(features(x[:1, 0]), features(x[:, 0])[:1])


def test_every_number_of_the_noise_reaches_the_image():
    torch.manual_seed(0)
    shape = (2, 20, 12)
    generator = UNetGenerator(noise_size(shape), shape, shape, 4)
    z = torch.randn(1, noise_size(shape), requires_grad=True)
    generator(z, torch.randn(1, *shape)).square().sum().backward()
    assert z.grad.abs().min() > 0
    assert len(generator.noises) == 3


@pytest.mark.parametrize(
    ("kind", "shape"),
    [(LabelEncoder, (3,)), (VectorEncoder, (2, 3)), (SetEncoder, (5,)), (ImageEncoder, (2, 5, 7))],
)
def test_an_encoder_is_rebuilt_from_its_config(kind, shape):
    first, y = kind(shape, 6), torch.randn(4, *shape)
    second = kind(**first.config)
    second.load_state_dict(first.state_dict())
    assert first(y).shape == (4, 6)
    assert second(y).equal(first(y))


def test_a_set_has_no_order():
    encoder, y = SetEncoder((7, 2)), torch.randn(3, 7, 2)
    torch.testing.assert_close(encoder(y.flip(1)), encoder(y))
