"""Corrects conditional draws of a table's cells by importance resampling.

The network knows whole rows far better than it knows any one condition. So it proposes several
rows for the condition, and one is kept by its probability as a whole row.
"""

import torch
from torch import Tensor

from lgan.latents.cells import CellParticles, Known

MOST_PROPOSALS, VARIANCE_EACH = 12, 0.03
PILOT_ROWS, PILOT_PROPOSALS = 64, 4
SLICE_CELLS = 2**15


def resampled_cells(latent: CellParticles, known: Known, random: torch.Generator | None) -> Tensor:
    """Cells (dim, rows) that agree with `known`, which must settle no column that is drawn."""
    rows = torch.arange(known.cells.shape[1], device=known.cells.device)
    pilot = torch.linspace(0, len(rows) - 1, PILOT_ROWS).to(rows)
    _, log_weights = _proposals(latent, known, pilot, PILOT_PROPOSALS, random)
    # The variance of the log-weights is about twice the proposal's divergence from the truth.
    count = 1 + round(min(float(log_weights.var(1).median()) / VARIANCE_EACH, MOST_PROPOSALS - 1))
    if count == 1:
        return latent.draw_cells(latent.draw(len(rows), 1, random).uniforms[:, 0], None, known)
    kept = []
    for at in rows.split(max(1, SLICE_CELLS // (count * latent.dim))):
        cells, log_weights = _proposals(latent, known, at, count, random)
        chosen = torch.multinomial(log_weights.softmax(1).cpu(), 1, generator=random)[:, 0]
        kept.append(cells[:, torch.arange(len(at)), chosen])
    return torch.cat(kept, 1)


def _proposals(
    latent: CellParticles, known: Known, rows: Tensor, count: int, random: torch.Generator | None
) -> tuple[Tensor, Tensor]:
    """Cells (dim, rows, count), and their log-weights (rows, count)."""
    known = known.take(rows.repeat_interleave(count))
    cells = latent.draw_cells(latent.draw(len(rows) * count, 1, random).uniforms[:, 0], None, known)
    proposed = latent.log_masses(cells, None, known.mask.to(latent.ends))
    log_weights = latent.log_masses(cells) - proposed.masked_fill(known.mask[: latent.drawn], 0)
    return cells.unflatten(1, (-1, count)), log_weights.sum(0).nan_to_num().view(-1, count)
