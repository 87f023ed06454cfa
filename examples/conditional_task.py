"""A new task on ConditionalWGAN: a day's eight readings, given only their total."""

import torch

import lgan


def simulate(n):
    readings = torch.randn(n, 8).cumsum(1) / 2
    return readings, readings.sum(1, keepdim=True)


class Disaggregation(lgan.ConditionalWGAN):
    def enforce_consistency(self, generated, y):
        """Every sample adds up to its total, in training and in sampling."""
        return generated + (y - generated.sum(1, keepdim=True)) / generated.shape[1]


if __name__ == "__main__":
    torch.manual_seed(0)
    data = lgan.ArrayDataModule(*simulate(5000), standardize=False)  # Hooks see our own units.
    model = lgan.fit(data, model=Disaggregation, max_steps=1000)

    samples = model.sample(2000, given=torch.tensor([[4.0]]), seed=0)[0]
    print(f"largest error in a total {(samples.sum(1) - 4).abs().max():.5f}")
    print(f"last reading: mean {samples[:, -1].mean():.2f} (exact: 0.71)", end=", ")
    print(f"sd {samples[:, -1].std():.2f} (exact: 0.64)")
