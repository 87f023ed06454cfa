"""MNIST, and a judge of digits that shares nothing with lgan's training."""

from pathlib import Path

import numpy as np
import torch
from scipy.linalg import sqrtm
from torch import Tensor, nn

HELD_OUT = 1_000


def mnist(data: Path, seed: int) -> tuple[Tensor, Tensor]:
    """Shuffled images in [0, 1] and their labels. The first HELD_OUT are never trained on."""
    file = np.load(data / "images" / "mnist_5k.npz")
    order = np.random.default_rng(seed).permutation(len(file["labels"]))
    return torch.tensor(file["images"][order])[:, None] / 255, torch.tensor(
        file["labels"][order]
    ).long()


class Judge(nn.Module):
    """A small classifier. Its last hidden layer gives the features of the Frechet distance."""

    def __init__(self, data: Path, folder: Path) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.features = nn.Sequential(
            *(nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 5, 2, 2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 7 * 7, 64), nn.ReLU()),
        )
        self.head = nn.Linear(64, 10)
        saved = folder / "digit_judge.pt"
        if not saved.exists():
            self._train(*mnist(data, 0))
            torch.save(self.state_dict(), saved)
        self.load_state_dict(torch.load(saved))
        self.requires_grad_(False)

    def _train(self, images: Tensor, labels: Tensor) -> None:
        optimizer = torch.optim.Adam(self.parameters(), 2e-3)
        for _ in range(1_500):
            rows = torch.randint(len(images), (64,))
            moved = images[rows].roll(torch.randint(-2, 3, (2,)).tolist(), (2, 3))
            optimizer.zero_grad()
            nn.functional.cross_entropy(self(moved), labels[rows]).backward()
            optimizer.step()

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))

    def frechet(self, samples: Tensor, real: Tensor) -> float:
        first, second = (self.features(x).double().numpy() for x in (samples, real))
        a, b = (np.cov(x.T) + 1e-9 * np.eye(64) for x in (first, second))
        return float(
            np.square(first.mean(0) - second.mean(0)).sum()
            + np.trace(a + b - 2 * sqrtm(a @ b).real)
        )

    def confidence(self, images: Tensor) -> float:
        return float(self(images).softmax(1).amax(1).mean())


def save_grid(images: Tensor, path: Path) -> None:
    """Grey images (rows, columns, 1, H, W) in [0, 1], dark on white."""
    from PIL import Image

    tiles = nn.functional.pad(1 - images[:, :, 0].clamp(0, 1), (1, 1, 1, 1), value=0.8)
    Image.fromarray((tiles.transpose(1, 2).flatten(2).flatten(0, 1) * 255).byte().numpy()).save(
        path
    )
