import copy

import torch
from torch import nn

from lgan.modules.descent import Descent, LeanAdamW, Ranks


def test_updates_are_those_of_torchs_adamw_in_any_memory_layout():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 4, 2), nn.Flatten(), nn.Linear(16, 1)).double()
    network[2].bias.requires_grad_(False)
    expected = copy.deepcopy(network)
    network.to(memory_format=torch.channels_last)
    options = {"lr": 0.1, "betas": (0.5, 0.9), "weight_decay": 0.1}
    lean, descent = LeanAdamW(network.parameters(), fused=True, **options), Descent(Ranks())
    plain = torch.optim.AdamW(expected.parameters(), **options)
    for images in torch.randn(4, 5, 3, 3, 3).double():
        assert descent.set_gradients(network(images).square().sum(), [lean], clip=1.0)
        lean.step()
        plain.zero_grad()
        expected(images).square().sum().backward()
        nn.utils.clip_grad_norm_(expected.parameters(), 1.0)
        plain.step()
    torch.testing.assert_close(network.state_dict(), expected.state_dict(), atol=1e-5, rtol=0)
