"""Gives a trained table's latent the shares of its rows.

The model's own shares are found from draws. What those can't tell from their noise is left alone,
as a correction by noise would blur the sharp relations between columns.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtri

from lgan.encoding import CellEncoding
from lgan.latents.cell_start import APART, choice_shares, wanted_counts
from lgan.latents.cells import CellParticles
from lgan.nets.cells import COMPONENTS, SCALES, Masses

ROUNDS, STANDARD_ERRORS = 3, 2.5
KNOTS = [half / 2 for half in range(-8, 9)]  # As normal scores.


@torch.no_grad()
def calibrate(
    latent: CellParticles,
    encoding: CellEncoding,
    counts: Tensor,
    uniforms: Tensor,
    y: Tensor | None,
) -> None:
    """To the rows in each cell, `counts`, column by column, on these draws."""

    def adjust(at: int, masses: Masses) -> Masses:
        ordered = encoding.cells[at].ordered
        wanted = wanted_counts(encoding, at, counts[at]).to(masses.logits)
        for _ in range(ROUNDS):
            chances = masses.logits[0].softmax(0)
            chances[:COMPONENTS] = chances[:COMPONENTS].mean(0)
            found, aim = _found_and_aim(chances, choice_shares(wanted, ordered))
            steps = (aim / found).log().nan_to_num(0, 0, 0).clamp(-2, 2)
            latent.net.choice_bias(at)[: len(steps)] += steps
            masses.logits.add_(steps[:, None])
        if ordered > 1:
            below = wanted[: ordered - 1].cumsum(0) / wanted[:ordered].sum()
            _move_edges(latent.edges[:, at, 1:ordered], below, masses)
        return masses

    latent.draw_cells(uniforms, y, adjust=adjust)


def _found_and_aim(chances: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of each row of chances, and the nearest value to it that agrees with `wanted`."""
    found, noise = chances.mean(1), STANDARD_ERRORS * chances.std(1) / math.sqrt(chances.shape[1])
    return found, found.clamp(wanted - noise, wanted + noise)


def _move_edges(edges: Tensor, below: Tensor, masses: Masses) -> None:
    """Shift `edges` (scales, count) smoothly, so that the share `below` lies under each."""
    levels = torch.special.ndtr(torch.tensor(KNOTS)).to(below)
    knots = torch.searchsorted(below, levels).clamp(max=len(below) - 1).unique().cpu()
    parts = masses.logits[0].softmax(0)[:COMPONENTS], masses.means[0], masses.log_scales[0].exp()
    weights, means, scales = (part.unflatten(0, (SCALES, -1)) for part in parts)
    under = ((edges[:, knots].T[..., None, None] - means) / scales).sigmoid()
    shares, wanted = (under * weights).sum((1, 2, 3)) / weights.sum(), below[knots]
    noise = STANDARD_ERRORS * (wanted * (1 - wanted) / weights.sum()).sqrt()
    ends = shares, shares.clamp(wanted - noise, wanted + noise)
    found, aim = (ndtri(each.double().clamp(1e-6, 1 - 1e-6)).cpu().numpy() for each in ends)
    for own in edges:
        old = own.double().cpu().numpy()
        # Past the last knots, an edge and its normal score rise alike.
        moved = aim + np.interp(aim, np.maximum.accumulate(found), old[knots] - found)
        places = np.arange(len(old))
        new = old + np.interp(places, knots, moved - old[knots])
        own.copy_(torch.from_numpy(np.maximum.accumulate(new - APART * places) + APART * places))
