"""The trained model of a table, which takes any of its columns as a condition."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lgan.encoding import CellEncoding
from lgan.errors import InputError
from lgan.latents import Draws
from lgan.model import valid_rows
from lgan.model.blocks import checked_levels, whole_rows
from lgan.model.sampler import Model
from lgan.randomness import random_stream

if TYPE_CHECKING:
    import pandas as pd

    from lgan.model.table_conditions import Given


class TableModel(Model):
    """What `lgan.fit` gives for a table. Its samples obey the table's rules.

    Attributes:
        rules: Those rules, in words.
    """

    x_encoding: CellEncoding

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

    def sample(
        self, n: int, given: Any = None, seed: int | None = None, independent: bool = True
    ) -> Any:
        """A DataFrame of samples.

        Args:
            n: How many to draw, for each condition if there are any.
            given: Values for any of the columns, as a dict or as a table with one condition a row.
                They appear in the samples. A model that was fitted with a target takes all the
                other columns.
            seed, independent: As in `Model.sample`.
        """
        if self.conditional:
            return super().sample(n, given, seed, independent)
        from lgan.model import frames, table_conditions

        conditions = self._conditions(n, given)
        blocks = (block.flatten(0, 1) for block in self._blocks(n, conditions, seed, independent))
        rows = n * (1 if conditions is None else conditions.rows)
        table = frames.gather_table(blocks, rows, self.x_encoding.columns)
        return table_conditions.Identifiers(self.x_encoding, conditions, n, seed).added(table)

    def sample_chunks(
        self, n: int, given: Any = None, seed: int | None = None, independent: bool = True
    ) -> Iterator[Any]:
        if self.conditional:
            return super().sample_chunks(n, given, seed, independent)
        from lgan.model import frames, table_conditions

        conditions = self._conditions(n, given)
        blocks = self._blocks(n, conditions, seed, independent)
        tables = frames.numbered(((slice(0), self.x_encoding.present(b)) for b in blocks), None)
        return map(table_conditions.Identifiers(self.x_encoding, conditions, n, seed).added, tables)

    def predict(
        self,
        given: Any,
        quantiles: Sequence[float] = (0.05, 0.5, 0.95),
        draws: int = 1000,
        seed: int | None = 0,
    ) -> Any:
        """As `Model.predict`. With no target, it summarises the columns that are not given."""
        if self.conditional:
            return super().predict(given, quantiles, draws, seed)
        from lgan.model import frames

        conditions, columns = self._conditions(draws, given, "draws"), self.x_encoding.columns
        rest = [at for at in range(len(columns)) if conditions and at not in conditions.known]
        if conditions is None or not rest:
            raise InputError("predict needs some of the columns as given, and others to predict.")
        levels = checked_levels(quantiles, draws, len(columns))
        blocks = ((slice(0), b[..., rest]) for b in self._blocks(draws, conditions, seed))
        summarised = [columns[at] for at in rest]
        table = frames.predicted_table(
            whole_rows(blocks, draws), conditions.rows, summarised, levels
        )
        return frames.with_given(conditions.frame, table, keep_index=True)

    def impute(self, frame: "pd.DataFrame", seed: int | None = None) -> "pd.DataFrame":
        """The same table, with each hole filled by a draw given the rest of its row.

        Identifiers and columns that the model left out keep their holes. For the best single
        guess in place of a draw, see `predict`.
        """
        if self.conditional:
            raise InputError("impute needs a model of all the columns. Fit one with no target.")
        from lgan.model.table_conditions import imputed

        random = None if seed is None else random_stream(seed, 0, "impute")
        return imputed(frame, self.x_encoding, lambda given: valid_rows.filled(self, given, random))

    def encoded_blocks(
        self, n: int, y: Tensor | None, seed: int | None, independent: bool = True
    ) -> Iterator[tuple[slice, Tensor]]:
        encoding = self.x_encoding.on_cpu()
        for rows, block in self._decoded(n, y, seed, independent):
            yield rows, encoding.encode_read(block.flatten(0, 1)).unflatten(0, block.shape[:2])

    def _decoded(
        self, n: int, y: Tensor | None, seed: int | None, independent: bool = True
    ) -> Iterator[tuple[slice, Tensor]]:
        random = None if seed is None else random_stream(seed, 0, "sample")
        for rows, draws in self._draws(n, y, random, independent):
            own = None if y is None else y[rows].to(draws.normals)
            yield rows, valid_rows.sampled(self, draws, random, y=own)

    def _blocks(
        self, n: int, given: "Given | None", seed: int | None, independent: bool = True
    ) -> Iterator[Tensor]:
        """Decoded blocks (conditions, draws, columns)."""
        if given is None:
            yield from (block for _, block in self._decoded(n, None, seed, independent))
            return
        random = None if seed is None else random_stream(seed, 0, "sample")
        for rows, draws in self._draws(n, torch.empty(given.rows, 0), random, independent):
            yield valid_rows.sampled(self, draws, random, given=given.take(rows))

    def _conditions(self, n: int, given: Any, name: str = "n") -> "Given | None":
        from lgan.model.table_conditions import read_given

        self._encoded_given(n, None, name)
        return None if given is None else read_given(given, self.x_encoding.on_cpu())
