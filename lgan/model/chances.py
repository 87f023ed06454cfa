"""The probabilities of a target's cells, from the network itself and not from counts of draws."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lgan.encoding.cells import Cells
from lgan.latents import Draws
from lgan.model.columns import level_count
from lgan.nets.cells import COMPONENTS, Masses

if TYPE_CHECKING:
    from lgan.model.cells import CellModel


def exact_columns(model: "CellModel") -> dict[int, Cells]:
    """The cells of each drawn column that has only a few values, and that no rule ties down."""
    encoding = model.x_encoding
    return {
        at: cells
        for at, cells in enumerate(encoding.cells[: len(encoding.rules.drawn)])
        if cells.low and not cells.ordered and cells.column not in encoding.rules.involved
    }


@torch.no_grad()
def cell_chances(model: "CellModel", draws: Draws, y: Tensor) -> dict[int, Tensor]:
    """By column, the probabilities (rows, cells) of `exact_columns` at encoded conditions.

    The first column's are exact. A later one's are a mean over draws of the columns before it.
    """
    latent: Any = model.latent
    columns, found = exact_columns(model), {}

    def note(at: int, masses: Masses) -> Masses:
        if at in columns:
            chances = masses.logits[0, COMPONENTS:].double().softmax(0).T
            found[columns[at].column] = chances.unflatten(0, (len(y), -1)).mean(1).cpu()
        return masses

    repeated = y.flatten(1).repeat_interleave(draws.uniforms.shape[1], 0)
    latent.draw_cells(draws.uniforms.flatten(0, 1), repeated, adjust=note)
    return found


def summary_of(chances: Tensor, cells: Cells, column: Any, levels: Tensor) -> Tensor:
    """What `summarised` gives of draws, from the probabilities of the cells."""
    values = torch.tensor(cells.low, dtype=chances.dtype)
    present, missing = chances[:, : len(values)], chances[:, len(values) :].sum(1, keepdim=True)
    if column.kind == "category":
        shares = chances.new_zeros(len(chances), len(column.levels))
        shares[:, values.long()] = present
        return torch.cat([shares, missing], 1)[:, : level_count(column)]
    values, order = values.sort()
    present = (present / present.sum(1, keepdim=True))[:, order]
    places = torch.searchsorted(present.cumsum(1), levels.expand(len(present), -1).contiguous())
    quantiles = values[places.clamp(max=len(values) - 1)]
    return torch.cat([present @ values[:, None], quantiles, missing], 1)
