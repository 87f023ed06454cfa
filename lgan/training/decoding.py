"""The phase that teaches an image generator to give each image back from its PCA code."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from lgan.data import Rows
from lgan.latents.embedding import Embedding, averaged_down
from lgan.nets.rows import apply_to_draws, full_precision

if TYPE_CHECKING:
    from lgan.modules import ImageGAN


class Codes(nn.Module):
    """Maps images to their leading principal components, where the particles lie."""

    centre: Tensor
    axes: Tensor

    def __init__(self, x_shape: tuple[int, ...], dim: int) -> None:
        super().__init__()
        values = averaged_down(torch.zeros(1, *x_shape)).numel()
        self.register_buffer("centre", torch.zeros(values))
        self.register_buffer("axes", torch.zeros(dim, values))

    def forward(self, images: Tensor) -> Tensor:
        with full_precision(images):
            return Embedding(self.centre, self.axes)(averaged_down(images))


class Decoding:
    def __init__(self, module: "ImageGAN") -> None:
        self.module, self.trained_part = module, module.model.generator

    def draw_rows(self) -> Tensor:
        module = self.module
        size = max(module.ranks.count, module.recipe.batch_size // 2)
        return module.source.split.draw(size, module.random("rows"))

    def loss(self, batch: Rows) -> Tensor:
        return self.module.ranks.sharded(self._errors, batch.x, batch.y).mean()

    def held_out_scores(self) -> Tensor:
        (x, y, _), size = self.module.held_out_rows(), self.module.recipe.batch_size
        parts = (slice(start, start + size) for start in range(0, len(x), size))
        return torch.cat([self._errors(x[at], None if y is None else y[at]) for at in parts])

    def calibrate(self) -> None:
        """A decoder has no spread."""

    def _errors(self, x: Tensor, y: Tensor | None) -> Tensor:
        raw = apply_to_draws(self.trained_part, self.module.codes(x)[:, None], y)[:, 0].to(x)
        # A pixel past a bound is right if the truth is on that bound, and else must come back.
        wrong = self.module.model.x_encoding.constrain(raw.detach()) != x
        return ((raw - x) * wrong).square().flatten(1).mean(1)
