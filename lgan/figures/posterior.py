"""The samples of one condition, in all their columns and pairs of columns."""

from collections.abc import Sequence
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from lgan.errors import InputError
from lgan.figures.panels import dots, frame, positions, view_range
from lgan.figures.style import GENERATED, INK, grid, label_axis
from lgan.model import Model
from lgan.model.columns import decoded_columns

MOST_COLUMNS = 16
BINS = 40


def corner(
    model: Model,
    given: Any,
    columns: Sequence[str] | None = None,
    truth: Sequence[float] | None = None,
    n: int = 3_000,
    seed: int = 0,
) -> Figure:
    """A corner plot of the posterior for one observation.

    Args:
        model: A conditional model. It needs no data.
        given: One condition, as `Model.sample` takes it.
        columns: The names to show, up to 16. By default, all.
        truth: A number to mark for each column shown.
        n: How many samples to draw.
        seed: Seeds them.
    """
    known = {str(c.name): (at, c) for at, c in enumerate(decoded_columns(model.x_encoding))}
    names = list(known) if columns is None else [str(name) for name in columns]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"There is no column {unknown[0]!r}. Choose from {', '.join(known)}.")
    if not 0 < len(names) <= MOST_COLUMNS:
        raise InputError(f"A corner plot shows 1 to {MOST_COLUMNS} columns. Name them in columns.")
    marks = None if truth is None else torch.as_tensor(truth, dtype=torch.float64).flatten()
    if marks is not None and len(marks) != len(names):
        raise InputError(f"truth needs {len(names)} values, one a column, but has {len(marks)}.")
    samples, shown = _samples(model, given, n, seed), [known[name][1] for name in names]
    points = torch.stack([positions(samples[:, known[name][0]], known[name][1]) for name in names])
    # A truth that the posterior misses must show, so it counts as much as the samples' tails.
    framed = points if marks is None else torch.cat([points, marks[:, None].expand(-1, n)], 1)
    figure, panels = grid(len(names) ** 2, len(names), size=(2.0, 1.9))
    for place, axes in enumerate(panels):
        down, across = divmod(place, len(names))
        if across > down:
            axes.remove()
            continue
        if across == down:
            limits, values = view_range(framed[down]), points[down]
            axes.hist(values[values.isfinite()].numpy(), BINS, limits, color=GENERATED, alpha=0.7)
            axes.set(xlim=limits, yticks=[])
            label_axis(axes, "x", shown[down])
        else:
            dots(axes, points[[across, down]].T, GENERATED)
            frame(axes, framed[[across, down]].T, [shown[across], shown[down]])
        if marks is not None:
            axes.axvline(float(marks[across]), color=INK, lw=0.8)
            if across != down:
                axes.axhline(float(marks[down]), color=INK, lw=0.8)
        axes.label_outer()
    return figure


def _samples(model: Model, given: Any, n: int, seed: int) -> Tensor:
    """Decoded, as (n, columns)."""
    if not model.conditional:
        raise InputError("A corner plot needs a model that was fitted with a target or given.")
    y = model.encoded_given(n, given)
    assert y is not None
    if len(y) != 1:
        raise InputError(f"A corner plot is of one condition, but given has {len(y):,}.")
    blocks = [block[0].flatten(1) for _, block in model.decoded_blocks(n, y, seed)]
    return torch.cat(blocks).double().cpu()
