import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from lgan.errors import InputError
from lgan.nets import LinearTrend, LipschitzCritic, mlp


def test_each_layer_gets_its_own_width_and_activation():
    network = mlp(1, 2, [5, 7], ["relu", "tanh"])
    kinds = [nn.Linear, nn.ReLU, nn.Linear, nn.Tanh, nn.Linear]
    assert all(isinstance(layer, kind) for layer, kind in zip(network, kinds, strict=True))
    assert [layer.out_features for layer in network[::2]] == [5, 7, 2]


@pytest.mark.parametrize(
    ("activations", "message"), [(["relu"], "2 widths but 1"), ("swish", "Unknown activation")]
)
def test_bad_activations_are_named(activations, message):
    with pytest.raises(InputError, match=message):
        mlp(1, 2, [5, 7], activations)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(1, 12), st.floats(0.1, 3), st.integers(0, 99))
def test_the_constrained_critic_is_lipschitz_in_x_for_any_weights(dim, spread, seed):
    torch.manual_seed(seed)
    critic = LipschitzCritic(dim, 2, width=8).double()
    for parameter in critic.parameters():
        nn.init.normal_(parameter, std=spread)
    x, y = torch.randn(50, 2, dim).double(), torch.randn(50, 2).double()
    values = critic(x, y)[..., 0]
    assert ((values[:, 0] - values[:, 1]).abs() <= (x[:, 0] - x[:, 1]).norm(dim=1) + 1e-8).all()


def test_the_trend_finds_the_regression_and_its_noise():
    torch.manual_seed(0)
    y, weight, trend = torch.randn(5000, 3), torch.randn(3, 2), LinearTrend(2, 3)
    trend.fit(y @ weight + 1 + torch.tensor([0.1, 0.3]) * torch.randn(5000, 2), y)
    torch.testing.assert_close(trend.weight, weight, atol=0.02, rtol=0)
    torch.testing.assert_close(trend.scale, torch.tensor([0.1, 0.3]), rtol=0.03, atol=0)


def test_a_very_wide_condition_gets_the_mean_alone():
    trend = LinearTrend(2, 5000)
    trend.fit(torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.eye(2, 5000))
    assert trend.mean(torch.ones(1, 5000)).tolist() == [[2.0, 3.0]]


def test_more_columns_than_rows_do_not_pass_for_a_perfect_fit():
    torch.manual_seed(0)
    trend = LinearTrend(1, 100)
    trend.fit(torch.randn(40, 1), torch.randn(40, 100))
    assert float(trend.scale) > 0.7
