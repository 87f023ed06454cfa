"""A simulator with repeated observations: infer a location from ten noisy, unordered readings."""

import torch

import lgan
from lgan.nets import SetEncoder


def simulate(n):
    location = torch.randn(n, 2)
    return location, location[:, None] + torch.randn(n, 10, 2)


class SetTask(lgan.KernelScoreGAN):
    def build_condition_encoder(self):
        return SetEncoder(self.y_shape)


if __name__ == "__main__":
    model = lgan.fit(lgan.SimulatorDataModule(simulate, 10_000), model=SetTask)
    samples = model.sample(1000, given=torch.ones(1, 10, 2))[0]
    print(f"mean {samples.mean():.2f} (exact: 0.91), sd {samples.std():.2f} (exact: 0.30)")
