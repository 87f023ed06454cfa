"""Algorithm 1 of Luise et al. (2020), with your own network, loader and Trainer."""

import torch
from lightning.pytorch import Trainer, seed_everything
from torch import nn
from torch.utils.data import DataLoader

import lgan

if __name__ == "__main__":
    seed_everything(0)
    corners = torch.tensor([[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])
    x = corners.repeat(100, 1) + 0.1 * torch.randn(400, 2)

    T = nn.Sequential(nn.Linear(2, 64), nn.SiLU(), nn.Linear(64, 2))
    module = lgan.SinkhornGAN(generator=T, latent_dim=2, objective="sinkhorn", eps=0.05)
    particles = lgan.ParticleLatent(count=100, noise=0.05, start="random")
    trainer = Trainer(
        max_steps=600, callbacks=[particles], logger=False, enable_checkpointing=False
    )
    trainer.fit(module, DataLoader(x, batch_size=len(x)))

    distances = torch.cdist(module.sample(2000, seed=0), corners).amin(1)
    print(f"{(distances < 0.3).float().mean():.0%} of the samples lie in a mode (exact: 99%)")
