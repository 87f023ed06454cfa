"""A model whose latent is a table's cells. Rows that break one of its rules are drawn again."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from lgan.encoding import CellEncoding
from lgan.errors import InputError
from lgan.latents import Draws
from lgan.model import valid_rows
from lgan.model.chances import cell_chances, exact_columns, summary_of
from lgan.model.sampler import Model


class CellModel(Model):
    """What a TableGAN gives for target columns. Without a target, it gives a `TableModel`.

    Attributes:
        rules: The rules that its samples obey, in words.
    """

    x_encoding: CellEncoding
    # Each block takes a step for every column, so a wide table's blocks must not shrink.
    fewest_in_block = 1_024

    @property
    def rules(self) -> list[str]:
        return self.x_encoding.rule_texts

    def forward(
        self, draws: Draws, y: Tensor | None = None, assignments: Tensor | None = None
    ) -> Tensor:
        """Encoded rows, of which a few may break a rule, since none is drawn again."""
        values, _ = self.x_encoding.completed(self.drawn(draws, y), [], set())
        encoded = self.x_encoding.encode_columns(values).to(draws.normals)
        return encoded.unflatten(0, draws.normals.shape[:2])

    def generate(
        self, z: Tensor, y: Tensor | None = None, features: Tensor | None = None
    ) -> Tensor:
        """The generator's only condition is its cell."""
        return super().generate(z)

    def drawn(self, draws: Draws, y: Tensor | None = None) -> Tensor:
        """Encoded rows (rows, columns), before any rule has computed a column."""
        return self.generate(self._latent(draws, y, None)).flatten(0, 1)

    def impute(self, frame: Any, seed: int | None = None) -> Any:
        raise InputError("impute needs a model of all the columns. Fit one with no target.")

    def _summaries(self, n: int, y: Any, seed: int | None, levels: Any) -> Iterator[list[Tensor]]:
        columns, exact = self.x_encoding.columns, exact_columns(self) if self.conditional else {}
        if not exact:
            yield from super()._summaries(n, y, seed, levels)
            return
        draws = self.latent.draw_evenly(n if max(exact) else 1, self._stream(seed))
        for part in y.split(max(1, valid_rows.SLICE_ROWS // draws.normals.shape[1])):
            parts: list[Any] = [None] * len(columns)
            if len(exact) < len(columns):
                blocks = zip(*super()._summaries(n, part, seed, levels), strict=True)
                parts = [torch.cat(each) for each in blocks]
            chances = cell_chances(self, draws.repeated(len(part)), part.to(draws.normals))
            for cells in exact.values():
                at = cells.column
                parts[at] = summary_of(chances[at], cells, columns[at], torch.from_numpy(levels))
            yield parts

    def encoded_blocks(
        self, n: int, y: Tensor | None, seed: int | None, independent: bool = True
    ) -> Iterator[tuple[slice, Tensor]]:
        encoding = self.x_encoding.on_cpu()
        for rows, block in self.decoded_blocks(n, y, seed, independent):
            yield rows, encoding.encode_read(block.flatten(0, 1)).unflatten(0, block.shape[:2])

    def decoded_blocks(
        self, n: int, y: Any, seed: int | None, independent: bool = True
    ) -> Iterator[tuple[slice, Tensor]]:
        """`y` is encoded conditions, or the `Given` columns of a model that has no target."""
        given = None if y is None or isinstance(y, Tensor) else y
        y = y if given is None else torch.empty(given.rows, 0)
        random = self._stream(seed)
        for rows, draws in self._draws(n, y, random, independent):
            own = y[rows].to(draws.normals) if self.conditional else None
            yield rows, valid_rows.sampled(self, draws, random, own, given and given.take(rows))
