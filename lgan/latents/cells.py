"""A learned latent with a particle for each combination of a table's cells.

There are far too many to list, so a network gives their masses, one column at a time.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, logsigmoid

from lgan.latents.base import Draws, Latent
from lgan.nets.cell_regression import CellRegression
from lgan.nets.cells import (
    COMPONENTS,
    IMPOSSIBLE,
    SCALES,
    CellNetwork,
    Condition,
    Masses,
    around,
    by_component,
    in_mode,
)

FREQUENCIES = (0.5, 1, 2, 4, 8, 16, 32)
FEATURES = SCALES + 2 * len(FREQUENCIES)
SHARED = 0.7


class Known(NamedTuple):
    """The `cells` (columns, rows) that are given, where `mask` is set.

    With `complete`, no cell that is drawn is a missing value.
    """

    cells: Tensor
    mask: Tensor
    complete: bool = False

    def take(self, rows: Tensor) -> "Known":
        return Known(self.cells[:, rows], self.mask[:, rows], self.complete)


class CellParticles(Latent):
    """z is each column's cell, as its centre and its width in encoded units, and then noise.

    Args:
        dim: The number of encoded columns.
        drawn: How many of them are drawn. The others can only be given.
        ordered, sizes: Each column's number of ordered cells, and of all cells.
        missing: Each column's cell for a missing value, or -1.
        copies: (column, cell, source) for each cell that stands for another column's value.
        y_dim: The size of a condition that every row has, or 0.

    Attributes:
        ends, widths: Each cell's upper end in encoded units, and its width if it is an interval.
        edges: The ends of the ordered cells, on each scale that the mixtures lie on.
        features: What the network sees of a cell's place. It begins with that on each scale.
        copied: For each copy, the cell of its column that holds each cell of its source.
    """

    ends: Tensor
    centres: Tensor
    widths: Tensor
    edges: Tensor
    features: Tensor
    copied: Tensor
    ordered: Tensor

    def __init__(
        self,
        dim: int,
        drawn: int,
        ordered: Sequence[int],
        sizes: Sequence[int],
        missing: Sequence[int],
        copies: Sequence[Sequence[int]],
        y_dim: int,
        width: int,
        depth: int,
    ) -> None:
        shapes = {"ordered": ordered, "sizes": sizes, "missing": missing, "copies": copies}
        super().__init__(dim, drawn=drawn, **shapes, y_dim=y_dim, width=width, depth=depth)
        self.drawn, self.missing, self.copies, self.output_dim = drawn, missing, copies, 3 * dim
        unordered = [size - count for size, count in zip(sizes, ordered, strict=True)]
        self.net, most = CellNetwork(unordered, drawn, FEATURES, width, depth), max(sizes)
        self.regression = CellRegression(drawn, dim) if self.net.linear.numel() else None
        self.condition = Condition(y_dim, width) if y_dim else None
        self.register_buffer("ordered", torch.tensor(ordered)[:, None], persistent=False)
        for name in "ends", "centres", "widths":
            self.register_buffer(name, torch.zeros(dim, most))
        self.register_buffer("edges", torch.zeros(SCALES, drawn, most + 1))
        self.register_buffer("features", torch.zeros(dim, most, FEATURES))
        self.register_buffer("copied", torch.zeros(len(copies), most, dtype=torch.int64))

    def _cpu_draws(self, rows: int, count: int, generator: torch.Generator | None) -> Draws:
        options: dict[str, Any] = {} if generator is None else {"generator": generator}
        uniforms = torch.rand(rows, count, 2 * self.drawn, dtype=torch.float32, **options)
        return Draws(uniforms, torch.randn(rows, count, self.dim, dtype=torch.float32, **options))

    def forward(self, draws: Draws, y: Tensor | None = None) -> Tensor:
        uniforms, normals = (part.flatten(0, 1) for part in draws)
        if y is not None:
            y = y.flatten(1).repeat_interleave(draws.normals.shape[1], 0)
        z = self.around(self.draw_cells(uniforms, y), normals[:, None])
        return z.view(*draws.normals.shape[:2], -1)

    def around(self, cells: Tensor, normals: Tensor) -> Tensor:
        """z (rows, count, 3 dim) for cells (dim, rows), with noise (rows, count, dim)."""
        parts = (table.gather(1, cells).T[:, None] for table in (self.centres, self.widths))
        return torch.cat([*(part.expand_as(normals) for part in parts), normals], -1)

    def cells_of(self, x: Tensor) -> Tensor:
        """The cells (dim, rows) of encoded rows."""
        return torch.searchsorted(self.ends, x.T.to(self.ends).contiguous())

    def fit_regression(self, cells: Tensor) -> None:
        if self.regression is not None:
            values = self._embed(cells, self._resolved(cells), slice(None))[1][1]
            self.regression.fit(values, cells < self.ordered)

    def log_masses(
        self,
        cells: Tensor,
        y: Tensor | None = None,
        given: Tensor | None = None,
        kept: Tensor | None = None,
    ) -> Tensor:
        """The log-probability (drawn, rows) of each column's cell, knowing the earlier columns.

        With `given` (dim, rows) of ones and zeros, it also knows the other columns that it marks.
        """
        net, drawn, mode = self.net, slice(self.drawn), int(given is not None)
        embedded, places = self._embed(cells, self._resolved(cells), slice(None))
        weights, linear = in_mode(net.linear, mode), None
        if given is None:
            sums = _earlier(embedded[drawn])
        else:
            known = embedded * given[..., None]
            sums = _earlier((embedded - known)[drawn]) + (known.sum(0) - known[drawn])
        if weights.numel():
            linear = weights.tril(-1) @ places
            linear = linear if given is None else linear + weights.triu(1) @ (places * given)
        if self.condition is not None and y is not None:
            sums = sums + self.condition(y.flatten(1))
        hidden = net.hidden(sums, mode, drawn, kept)
        masses, cells = net.masses(hidden, linear, drawn), cells[drawn]
        if self.regression is not None:
            unknown = None if given is None else 1 - given
            masses = around(masses, *self.regression(places[1], unknown, drawn))
        components, unordered = self._log_choices(hidden, masses.logits, cells)
        ordered = (components + self._log_inside(masses, cells)).logsumexp(1)
        return torch.where(cells < self.ordered[drawn], ordered, unordered)

    def _log_choices(self, hidden: Tensor, logits: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities of the components, and of each row's cell if it is unordered."""
        choices = (cells - self.ordered[: self.drawn]).clamp(min=0)[:, None] + COMPONENTS
        logits = logits.log_softmax(1)
        components = logits[:, :COMPONENTS].clone()
        unordered = logits.gather(1, choices.clamp(max=self.net.choices - 1))
        for at in map(int, self.net.large):
            own = self.net.large_logits(hidden[at], at).log_softmax(0)
            components[at], unordered[at] = own[:COMPONENTS], own.gather(0, choices[at])
        return components, unordered[:, 0]

    def _log_inside(self, masses: Masses, cells: Tensor) -> Tensor:
        """Each component's log(sigmoid(high) - sigmoid(low)), in a form that is exact in tails."""
        both = cells.expand(SCALES, -1, -1)
        low, high = (by_component(self.edges.gather(2, both + end)) for end in (0, 1))
        inverse = (-masses.log_scales).exp()
        below, above = (high - masses.means) * inverse, (masses.means - low) * inverse
        return logsigmoid(below) + logsigmoid(above) + (-((low - high) * inverse).expm1()).log()

    @torch.no_grad()
    def draw_cells(
        self,
        uniforms: Tensor,
        y: Tensor | None = None,
        known: Known | None = None,
        adjust: Callable[[int, Masses], Masses] | None = None,
    ) -> Tensor:
        """Cells (dim, rows) from uniforms (rows, 2 drawn). `adjust` sees each column's masses."""
        count = uniforms.shape[0]
        if known is None:
            cells = uniforms.new_zeros(self.dim, count, dtype=torch.int64)
            sums = uniforms.new_zeros(1, count, self.config["width"])
            resolved, places = cells.clone(), uniforms.new_zeros(SCALES, self.dim, count)
        else:
            cells, resolved = known.cells.clone(), self._resolved(known.cells)
            embedded, places = self._embed(cells, resolved, slice(None))
            sums, places = (embedded * known.mask[..., None]).sum(0, True), places * known.mask
        if self.condition is not None and y is not None:
            sums = sums + self.condition(y)
        # Rows that agree so far have the same masses, and at first there are few kinds of row.
        is_plain = known is None and y is None and not adjust and not torch.compiler.is_exporting()
        kinds = torch.zeros_like(cells[0]) if is_plain else None
        for at in range(self.drawn):
            rows: Any = slice(None) if known is None else (~known.mask[at]).nonzero()[:, 0]
            if known is not None and not len(rows):
                continue
            asked = rows if kinds is None else _one_of_each(kinds)
            masses = self._masses(at, sums[:, asked], places, asked, known)
            masses = masses if adjust is None else adjust(at, masses)
            if known is not None and known.complete and self.missing[at] >= 0:
                missing = COMPONENTS + self.missing[at] - self.config["ordered"][at]
                masses.logits[0, missing] = IMPOSSIBLE / 2
            new = shown = self._pick(at, masses, uniforms[rows, 2 * at : 2 * at + 2], kinds)
            for copy, (column, cell, source) in enumerate(self.copies):
                if column == at:
                    landed = self.copied[copy][resolved[source, rows]]
                    shown = torch.where(new == cell, landed, shown)
            embedded, own = self._embed(new[None], shown[None], slice(at, at + 1))
            cells[at, rows], resolved[at, rows], places[:, at, rows] = new, shown, own[:, 0]
            sums[:, rows] += embedded
            if kinds is not None:
                found, kinds = (kinds * self.ends.shape[1] + new).unique(return_inverse=True)
                kinds = kinds if len(found) < SHARED * count else None
        return cells

    def _masses(
        self, at: int, sums: Tensor, places: Tensor, rows: Any, known: Known | None
    ) -> Masses:
        net, own, linear, mode = self.net, slice(at, at + 1), None, int(known is not None)
        hidden = net.hidden(sums, mode, own)
        if net.linear.numel() and self.config["ordered"][at]:
            linear = in_mode(net.linear[:, :, own], mode) @ places[:, :, rows]
        masses = net.masses(hidden, linear, own)
        if self.regression is not None and linear is not None:
            unknown = None if known is None else (~known.mask[:, rows]).to(places)
            masses = around(masses, *self.regression(places[1][:, rows], unknown, own))
        logits = net.large_logits(hidden, at) if str(at) in net.large else masses.logits
        return masses._replace(logits=logits[:, : COMPONENTS + net.unordered[at]])

    def _pick(self, at: int, masses: Masses, uniforms: Tensor, kinds: Tensor | None) -> Tensor:
        """With `kinds`, the masses are those of each kind of row."""
        ordered = self.config["ordered"][at]
        first = 0 if ordered else COMPONENTS
        bounds = masses.logits[0, first:].softmax(0).cumsum(0)
        bounds = bounds[:-1] / bounds[-1]
        bounds = bounds if kinds is None else bounds.T.contiguous().index_select(0, kinds).T
        choices = (bounds <= uniforms[:, 0].contiguous()).sum(0) + first
        if not ordered:
            return choices - COMPONENTS
        rows = torch.arange(choices.shape[0], device=choices.device) if kinds is None else kinds
        component = choices.clamp(max=COMPONENTS - 1)
        mean, log_scale = (part[0][component, rows] for part in masses[:2])
        along = mean + log_scale.exp() * uniforms[:, 1].logit(1e-7)
        by_rank, by_value = (
            torch.bucketize(along, edges) for edges in self.edges[:, at, 1:ordered]
        )
        cells = torch.where(choices < COMPONENTS // SCALES, by_rank, by_value)
        return torch.where(choices < COMPONENTS, cells, choices - COMPONENTS + ordered)

    def _resolved(self, cells: Tensor) -> Tensor:
        """With each copy replaced by the cell that it lands in."""
        resolved = cells.clone()
        for at, (column, cell, source) in enumerate(self.copies):
            copied = self.copied[at][resolved[source]]
            resolved[column] = torch.where(cells[column] == cell, copied, resolved[column])
        return resolved

    def _embed(self, cells: Tensor, resolved: Tensor, columns: slice) -> tuple[Tensor, Tensor]:
        """Embeddings, and places (scales, columns, rows). A copy has those of where it lands."""
        table = self.features[columns]
        starts = torch.arange(table.shape[0], device=cells.device)[:, None] * table.shape[1]
        features = embedding(resolved + starts, table.flatten(0, 1))
        tokens = (cells - self.ordered[columns] + 1).clamp(min=0)
        return self.net.embed(tokens, features, columns), features[..., :SCALES].movedim(2, 0)


def _one_of_each(kinds: Tensor) -> Tensor:
    """The first row of each kind."""
    rows = torch.arange(len(kinds), device=kinds.device)
    first = rows.new_zeros(int(kinds.max()) + 1)
    return first.scatter_reduce(0, kinds, rows, "amin", include_self=False)


def _earlier(embedded: Tensor) -> Tensor:
    """For each column, the sum over those before it. Among a few, a product is the faster."""
    if len(embedded) > 64:
        return embedded.cumsum(0) - embedded
    before = embedded.new_ones(len(embedded), len(embedded)).tril(-1)
    return (before @ embedded.flatten(1)).view_as(embedded)
