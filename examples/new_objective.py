"""A new objective: the sliced Wasserstein distance, which sorts along random directions."""

import torch

import lgan
from lgan.objectives import Objective


class SlicedWasserstein(Objective):
    def __init__(self, directions: int = 64):
        super().__init__()
        self.directions = directions

    def loss(self, generated, real):
        count = min(len(generated), len(real))
        lines = torch.randn(real.shape[1], self.directions).to(real)  # Seeded by the step.
        lines = lines / lines.norm(dim=0)
        first, second = ((rows[:count] @ lines).sort(0).values for rows in (generated, real))
        return (first - second).square().mean()


if __name__ == "__main__":
    torch.manual_seed(0)
    angles = 2 * torch.pi * torch.rand(4000)
    ring = torch.stack([angles.cos(), angles.sin()], 1) + 0.05 * torch.randn(4000, 2)
    module = lgan.SinkhornGAN(objective=SlicedWasserstein())
    model = lgan.fit(ring, model=module, particles=False, max_steps=1000)
    print(f"mean radius {model.sample(2000, seed=0).norm(dim=1).mean():.2f} (exact: 1.00)")
