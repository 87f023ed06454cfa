"""A new conditional task: infer a location from an unordered set of ten noisy observations."""

import torch
from torch import nn

import lgan
from lgan.nets import mlp


def simulate(n):
    location = torch.randn(n, 2)
    return location, location[:, None] + torch.randn(n, 10, 2)


class SetEncoder(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.each = mlp(size, 16, [32])

    def forward(self, observations):
        return self.each(observations).mean(1)


class SetTask(lgan.KernelScoreGAN):
    def build_condition_encoder(self):
        return SetEncoder(self.y_shape[-1])


if __name__ == "__main__":
    model = lgan.fit(lgan.SimulatorDataModule(simulate, 10_000), model=SetTask)
    samples = model.sample(1000, given=torch.ones(1, 10, 2))[0]
    print(f"mean {samples.mean():.2f} (exact: 0.91), sd {samples.std():.2f} (exact: 0.30)")
