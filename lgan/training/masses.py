"""The phase that fits the masses of a table's particles, by maximum likelihood."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lgan.data import Rows
from lgan.latents import CellParticles
from lgan.latents.cell_calibration import calibrate
from lgan.recipes.sizes import rows_within

if TYPE_CHECKING:
    from lgan.modules import TableGAN

# This share of a batch knows random columns, which teaches the network any condition.
CONDITIONAL_SHARE = 0.2
FEWEST_CALIBRATED, MOST_CALIBRATED, CALIBRATED_VALUES = 1_024, 8_192, 2**19


class CellLikelihood:
    def __init__(self, module: "TableGAN") -> None:
        assert isinstance(module.model.latent, CellParticles)
        self.module, self.trained_part = module, module.model.latent

    def draw_rows(self) -> Tensor:
        return self.module.draw_rows()

    def loss(self, batch: Rows) -> Tensor:
        module, latent, rows = self.module, self.trained_part, len(batch.x)
        random, dropout, (x, y, _) = module.random("masses"), module.recipe.dropout, batch
        units = torch.rand(rows, len(latent.net.gates), latent.config["width"], generator=random)
        kept = ((units >= dropout) / (1 - dropout)).to(x)
        count = 0 if y is not None or latent.dim == 1 else int(CONDITIONAL_SHARE * rows)
        losses = module.ranks.sharded(self._losses, x[count:], y, None, kept[count:])
        if count:
            # Rows that know a column or two are for conditions, and those with all for imputing.
            shares = (1.7 * torch.rand(count, 1, generator=random) - 0.2).clamp(
                min=1.5 / latent.dim
            )
            given = (torch.rand(count, latent.dim, generator=random) < shares).to(x)
            more = module.ranks.sharded(self._losses, x[:count], None, given, kept[:count])
            losses = torch.cat([more, losses])
        return losses.mean()

    def _losses(
        self, x: Tensor, y: Tensor | None, given: Tensor | None, kept: Tensor | None
    ) -> Tensor:
        latent = self.trained_part
        given = None if given is None else given.T
        return -latent.log_masses(latent.cells_of(x), y, given, kept).sum(0)

    def held_out_scores(self) -> Tensor:
        x, y, _ = self.module.held_out_rows()
        parts = torch.arange(len(x), device=x.device).split(rows_within(x.shape[1:], 2**12, 8))
        return torch.cat(
            [self._losses(x[at], y if y is None else y[at], None, None) for at in parts]
        )

    def calibrate(self) -> None:
        """To the shares of all the rows. Held-out ones have chosen the weights by now."""
        module, latent, like = self.module, self.trained_part, self.trained_part.temperature
        source, counts = module.source, torch.zeros_like(latent.ends)
        for block in source.x.split(rows_within(source.x.shape[1:], 2**19)):
            cells = latent.cells_of(block.to(like))
            counts.scatter_add_(1, cells, torch.ones_like(cells, dtype=counts.dtype))
        rows = min(MOST_CALIBRATED, max(FEWEST_CALIBRATED, CALIBRATED_VALUES // latent.dim))
        uniforms = latent.draw(rows, 1, module.random("calibration", 0)).uniforms[:, 0]
        order = source.split.order[torch.arange(rows) % len(source.split.order)]
        y = None if source.y is None else source.take(order, like).y.flatten(1)  # type: ignore[union-attr]
        encoding: Any = module.model.x_encoding
        with torch.autocast(like.device.type, enabled=False):
            calibrate(latent, encoding, counts, uniforms, y)
        if module.ranks.count > 1:  # Ranks with more threads round differently.
            latent.load_state_dict(module.trainer.strategy.broadcast(latent.state_dict()))
