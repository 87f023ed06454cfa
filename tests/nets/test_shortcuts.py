import pytest
import torch

from lgan.nets import ConditionalGenerator, MLPGenerator
from lgan.nets.shortcuts import shortcuts


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", ["plain", "untrained", "trained"])
@torch.no_grad()
def test_shortcuts_change_outputs_by_rounding_alone(kind, dtype):
    torch.manual_seed(0)
    network, inputs = MLPGenerator(2, [3]), [torch.randn(2000, 2)]
    if kind != "plain":
        network = ConditionalGenerator(2, [2], 3)
        inputs = [torch.randn(500, 4, 2), torch.randn(500, 3)]
        network.net.last.bias.normal_()
        network.net.last.weight[0, 0] = float(kind == "trained")
    network, inputs = network.to(dtype), [part.to(dtype) for part in inputs]
    with shortcuts:
        found = network(*inputs)
    torch.testing.assert_close(found, network(*inputs))
