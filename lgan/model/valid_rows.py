"""Draws rows of a table that obey its rules. Those that break one are drawn again."""

import warnings
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lgan.errors import InputError
from lgan.latents import Draws
from lgan.latents.cell_resampling import resampled_cells
from lgan.latents.cells import Known
from lgan.nets.rows import in_eval_mode

if TYPE_CHECKING:
    from lgan.model.cells import CellModel
    from lgan.model.table_conditions import Given

SLICE_ROWS = 4_096  # A layer's outputs for these fit in a CPU's cache.
# A condition is impossible once so many draws in a row have all broken a rule.
HOPELESS_DRAWS, FIRST_TRIES = 20_000, 3
# A row to impute may break a rule by its own values, so it gets only a few rounds.
IMPUTING_ROUNDS = 3
# A few new rows always lie past the model's ranges, or have a pair of values that it never saw.
USUALLY_BROKEN = 0.05


def sampled(
    model: "CellModel",
    draws: Draws,
    random: torch.Generator | None,
    y: Tensor | None = None,
    given: "Given | None" = None,
) -> Tensor:
    """Decoded rows (conditions, draws, columns), on the CPU."""
    conditions, count = draws.normals.shape[:2]
    index = torch.arange(conditions).repeat_interleave(count)
    rows, failed = _valid(model, draws, index, random, y, given, None)
    if len(failed):
        row = f" in row {given.first + int(index[failed[0]]) + 1} of given" if given else ""
        raise InputError(
            f"No row that the model can draw obeys the table's rules{row}. "
            f"The rules are: {'; '.join(model.rules[:8]) or 'the ranges of its columns'}."
        )
    return rows.unflatten(0, (conditions, count))


def filled(model: "CellModel", given: "Given", random: torch.Generator | None) -> Tensor:
    """Decoded rows (rows, columns), with a draw in place of each NaN."""
    blocks, broken = [], 0
    for start in range(0, given.rows, 8 * SLICE_ROWS):
        part = given.take(slice(start, start + 8 * SLICE_ROWS))
        draws, index = model.latent.draw(part.rows, 1, random), torch.arange(part.rows)
        rows, failed = _valid(model, draws, index, random, None, part, IMPUTING_ROUNDS)
        blocks.append(rows)
        broken += len(failed)
    if model.rules and broken > USUALLY_BROKEN * given.rows:
        warnings.warn(
            "Some rows break a rule of the table once they are filled. Their other values may "
            "break it already, or the rule may call for a missing value there.",
            stacklevel=1,
        )
    return torch.cat(blocks)


@torch.no_grad()
def _valid(
    model: "CellModel",
    draws: Draws,
    index: Tensor,
    random: torch.Generator | None,
    y: Tensor | None,
    given: "Given | None",
    rounds: int | None,
) -> tuple[Tensor, Tensor]:
    """A row for each of the conditions at `index`, and which of those still break a rule."""
    with in_eval_mode(model):
        rows, valid = _attempt(model, draws, index, random, y, given)
        broken, tries, in_vain = (~valid).nonzero()[:, 0], FIRST_TRIES, 0
        while len(broken) and in_vain < HOPELESS_DRAWS and rounds != 0:
            each = max(1, min(tries, 4 * SLICE_ROWS // len(broken)))
            draws = model.latent.draw(len(broken), each, random)
            again = index[broken].repeat_interleave(each)
            more, valid = _attempt(model, draws, again, random, y, given)
            mended, first = valid.view(-1, each).max(1)
            rows[broken[mended]] = more.unflatten(0, (-1, each))[mended, first[mended]]
            in_vain = 0 if mended.any() else in_vain + len(more)
            broken, tries, rounds = broken[~mended], 3 * tries, rounds and rounds - 1
    return rows, broken


def _attempt(
    model: "CellModel",
    draws: Draws,
    index: Tensor,
    random: torch.Generator | None,
    y: Tensor | None,
    given: "Given | None",
) -> tuple[Tensor, Tensor]:
    latent: Any = model.latent
    encoding, index = model.x_encoding, index.to(draws.normals.device)
    values: list[Any] = []
    known, resamples = None, False
    if given is not None:
        values = [None if each is None else each.to(index.device)[index] for each in given.values]
        cells = latent.cells_of(encoding.encode_columns(values))
        known = Known(cells, given.mask(encoding).to(index.device)[:, index], given.has_holes)
        # A given column that a rule computes is no part of a row's probability, so weights would
        # undo it. Holes are mostly few, and weights would take ten times as long as their draws.
        from_drawn = encoding.rules.following(values, given.known & {*encoding.rules.drawn})[1]
        resamples = not given.has_holes and given.known <= from_drawn
    uniforms, normals = (part.flatten(0, 1) for part in draws)
    encoded = []
    for at in torch.arange(len(index), device=index.device).split(SLICE_ROWS):
        if known and resamples:
            cells = resampled_cells(latent, known.take(at), random)
        else:
            own = None if y is None else y[index[at]].flatten(1)
            cells = latent.draw_cells(uniforms[at], own, known and known.take(at))
        encoded.append(model.generate(latent.around(cells, normals[at, None]))[:, 0])
    values, valid = encoding.completed(torch.cat(encoded), values, given.known if given else set())
    return torch.stack(values[: len(encoding.columns)], 1).cpu(), valid.cpu()
