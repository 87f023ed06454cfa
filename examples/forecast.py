"""A time-series forecast: whole paths of the next 8 values, given the last 24."""

import torch
from torch import nn

import lgan

PAST, FUTURE = 24, 8


def series(length):
    """A daily cycle of hourly values, plus noise that lingers."""
    noise = 0.3 * torch.randn(length)
    for hour in range(1, length):
        noise[hour] += 0.8 * noise[hour - 1]
    return torch.sin(torch.arange(length) * 2 * torch.pi / 24) + noise


def windows(values):
    """(future, past). No two futures overlap, or a held-out one would repeat a training one."""
    rows = values.unfold(0, PAST + FUTURE, FUTURE)
    return rows[:, PAST:], rows[:, :PAST]


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent = nn.GRU(1, 16, batch_first=True)

    def forward(self, past):
        return torch.cat([self.recurrent(past[..., None])[1][0], past[:, -1:]], 1)


class Forecaster(lgan.KernelScoreGAN):
    def build_condition_encoder(self):
        return Memory()


if __name__ == "__main__":
    torch.manual_seed(0)
    earlier, later = series(48_000).split(40_000)  # Test on a later time, not on random rows.
    model = lgan.fit(*windows(earlier), model=Forecaster)

    future, past = windows(later)
    paths = model.sample(200, given=past, seed=0)  # (len(past), 200, FUTURE)
    low, high = paths.quantile(torch.tensor([0.05, 0.95]), dim=1)
    print(f"90% intervals cover {((low <= future) & (future <= high)).float().mean():.0%}")
    first, last = paths.std(1).mean(0)[[0, -1]]
    print(f"sd 1 step ahead {first:.2f} (exact: 0.30), 8 steps ahead {last:.2f} (exact: 0.49)")
