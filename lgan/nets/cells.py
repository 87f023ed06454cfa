"""The networks of a table's model: one gives each column's cell, and one the place inside it."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from lgan.nets.intervals import Intervals

# Half of a mixture's components lie on the scale of ranks, which follows a column's own bumps, and
# half on that of its values, where relations between columns are smooth.
COMPONENTS, SCALES = 8, 2
# Columns with more unordered cells than this get an output layer each. The rest share a product.
SHARED_CELLS = 32
# A linear term between all pairs of columns is affordable, and doesn't overfit, up to this many.
MOST_LINEAR = 64
IMPOSSIBLE = -1e4
OUTPUT_GAIN = 0.3
INTERVALS, INTERVAL_HEIGHT = 64, 2.0


class Masses(NamedTuple):
    """A mixture of logistics along each column's ordered cells, beside its unordered cells.

    Each is (columns, components or choices, rows). The choices are the components, then the cells.
    """

    means: Tensor
    log_scales: Tensor
    logits: Tensor


def around(masses: Masses, mean: Tensor, spread: Tensor) -> Masses:
    """With the components on the scale of values moved to `mean`, in units of `spread`."""
    mean, spread = (
        by_component(torch.stack([torch.full_like(part, neutral), part]))
        for part, neutral in ((mean, 0), (spread, 1))
    )
    means = torch.addcmul(mean, masses.means, spread)
    return Masses(means, masses.log_scales + spread.log(), masses.logits)


def in_mode(parameter: Tensor, mode: int) -> Tensor:
    """Mode 1 sees fewer rows, so it learns only how it differs from mode 0."""
    return parameter[0] + parameter[1] if mode else parameter[0]


def by_component(values: Tensor) -> Tensor:
    """(columns, components, rows) from (scales, columns, rows)."""
    return values.transpose(0, 1).repeat_interleave(COMPONENTS // SCALES, 1)


class CellNetwork(nn.Module):
    """Gives the masses of a column's cells from the sum of the known columns' embeddings.

    It has two modes. In 0 the known columns are the earlier ones, and in 1 they may be any.

    Args:
        unordered: Each column's number of unordered cells.
        drawn: How many of the columns, from the first, it gives masses for.
        features: How many numbers describe a cell's place along its column.
    """

    starts: Tensor

    def __init__(
        self, unordered: Sequence[int], drawn: int, features: int, width: int, depth: int
    ) -> None:
        super().__init__()
        columns, self.unordered, self.drawn = len(unordered), list(unordered), drawn
        starts = list(accumulate((count + 1 for count in unordered), initial=0))
        self.register_buffer("starts", torch.tensor(starts[:-1])[:, None], persistent=False)
        gain = 0.1 / math.sqrt(max(1, columns / 24))
        self.embeddings = nn.Parameter(gain * torch.randn(starts[-1], width))
        self.smooth = nn.Parameter(gain / 2 * torch.randn(columns, features, width))
        self.query_scales = nn.Parameter(0.1 * torch.randn(2, drawn, 1, width))
        self.query_shifts = nn.Parameter(0.5 * torch.randn(2, drawn, 1, width))
        self.query_scales.data[1] = self.query_shifts.data[1] = 0
        # The queries' shifts serve as biases, which would cost a tenth of the time.
        self.gates = nn.ModuleList(nn.Linear(width, 2 * width, False) for _ in range(depth))
        self.mixes = nn.ModuleList(nn.Linear(width, width, False) for _ in range(depth))
        self.linear = nn.Parameter(
            torch.zeros(2, SCALES, drawn, columns * (columns <= MOST_LINEAR))
        )
        small = [count for count in unordered[:drawn] if count <= SHARED_CELLS]
        self.choices = COMPONENTS + max(small, default=0)
        self.weight = nn.Parameter(torch.zeros(drawn, 3 * COMPONENTS + self.choices, width))
        self.bias = nn.Parameter(torch.zeros(drawn, 3 * COMPONENTS + self.choices, 1))
        self.bias.data[:, :COMPONENTS, 0] = torch.linspace(-1, 1, COMPONENTS // SCALES).repeat(
            SCALES
        )
        self.bias.data[:, COMPONENTS : 2 * COMPONENTS] = -0.9
        self.large = nn.ModuleDict()
        for at, count in enumerate(unordered[:drawn]):
            if count > SHARED_CELLS:
                self.large[str(at)] = layer = nn.Linear(width, COMPONENTS + count)
                nn.init.zeros_(layer.weight)

    def hidden_layers(self) -> list[nn.Parameter]:
        return [*self.gates.parameters(), *self.mixes.parameters()]

    def offsets(self) -> list[nn.Parameter]:
        """What shifts or scales a layer, or holds the shares that the network starts from."""
        biases = (layer.get_parameter("bias") for layer in self.large.values())
        return [self.query_scales, self.query_shifts, self.linear, self.bias, *biases]

    def embed(self, tokens: Tensor, features: Tensor, columns: slice = slice(None)) -> Tensor:
        """(columns, rows, width). A token is 0 for an ordered cell, and numbers the rest."""
        own = functional.embedding(tokens + self.starts[columns], self.embeddings)
        return torch.baddbmm(own, features, self.smooth[columns])

    def hidden(self, sums: Tensor, mode: int, columns: slice, kept: Tensor | None = None) -> Tensor:
        """`kept` (rows, depth, width) is dropout's factor on each gated unit."""
        shifts, scales = (
            in_mode(q[:, columns], mode) for q in (self.query_shifts, self.query_scales)
        )
        hidden = torch.addcmul(shifts, sums, 1 + scales)
        for at, (gate, mix) in enumerate(zip(self.gates, self.mixes, strict=True)):
            opening, value = gate(hidden).chunk(2, -1)
            gated = functional.silu(opening) * value
            hidden = hidden + mix(gated if kept is None else gated * kept[:, at])
        return functional.layer_norm(hidden, hidden.shape[-1:]).to(sums.dtype)

    def masses(self, hidden: Tensor, linear: Tensor | None, columns: slice) -> Masses:
        """The logits of a column in `large` are those of `large_logits` instead."""
        outputs = torch.baddbmm(
            self.bias[columns], self.weight[columns], hidden.mT, alpha=OUTPUT_GAIN
        )
        means, log_scales, gates, logits = outputs.split([COMPONENTS] * 3 + [self.choices], 1)
        if linear is not None:  # Each component follows the other columns as far as it needs to.
            means = torch.addcmul(means, 1 + gates, by_component(linear))
        return Masses(means, log_scales.clamp(-7, 2), logits)

    def large_logits(self, hidden: Tensor, column: int) -> Tensor:
        return self.large[str(column)](OUTPUT_GAIN * hidden).mT

    def choice_bias(self, column: int) -> Tensor:
        """That of each choice of the column, to change in place."""
        if str(column) in self.large:
            return self.large[str(column)].get_parameter("bias").data
        return self.bias.data[column, 3 * COMPONENTS :, 0]


class Condition(nn.Module):
    """Embeds the conditions that every row has, by their values and their telling intervals."""

    def __init__(self, y_dim: int, width: int) -> None:
        super().__init__()
        self.intervals = Intervals(INTERVALS)
        self.linear = nn.Linear(y_dim + INTERVALS, width, bias=False)
        nn.init.normal_(self.linear.weight, std=0.17 / math.sqrt(y_dim))

    def forward(self, y: Tensor) -> Tensor:
        return self.linear(torch.cat([y, INTERVAL_HEIGHT * self.intervals(y)], 1))


class CellGenerator(nn.Module):
    """Takes z, which is a cell's centre, its width and noise, to a place inside the cell.

    The cell scales and shifts every layer (FiLM). Untrained, it gives uniform places.
    """

    def __init__(self, columns: int, width: int, depth: int) -> None:
        super().__init__()
        self.config = {"columns": columns, "width": width, "depth": depth}
        self.context = nn.Sequential(nn.Linear(columns, width), nn.SiLU())
        self.film = nn.Linear(width, 2 * width * depth)
        self.layers = nn.ModuleList(
            nn.Linear(width if at else columns, width) for at in range(depth)
        )
        self.last = nn.Linear(width, 2 * columns)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, z: Tensor) -> Tensor:
        centres, widths, noise = z.chunk(3, -1)
        film, hidden = self.film(self.context(centres)).chunk(2 * len(self.layers), -1), noise
        for layer, scale, shift in zip(self.layers, film[::2], film[1::2], strict=True):
            hidden = functional.silu(torch.addcmul(shift, layer(hidden), 1 + scale))
        shifts, scales = self.last(hidden).to(z.dtype).chunk(2, -1)
        places = torch.erf((shifts + noise * (1 + scales)) / math.sqrt(2))
        return centres + 0.499 * widths * places
