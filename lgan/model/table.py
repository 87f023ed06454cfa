"""The trained model of a table, which takes any of its columns as a condition."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from lgan.errors import InputError
from lgan.model import valid_rows
from lgan.model.blocks import check_count, checked_levels
from lgan.model.cells import CellModel
from lgan.randomness import random_stream

if TYPE_CHECKING:
    import pandas as pd

    from lgan.model.table_conditions import Given


class TableModel(CellModel):
    """What `lgan.fit` gives for a table. Its samples obey the table's `rules`."""

    def sample(
        self, n: int, given: Any = None, seed: int | None = None, independent: bool = True
    ) -> Any:
        """A DataFrame of samples.

        Args:
            n: How many to draw, for each condition if there are any.
            given: Values for any of the columns, as a dict or as a table with one condition a row.
                They appear in the samples.
            seed, independent: As in `Model.sample`.
        """
        from lgan.model import frames, table_conditions

        conditions = self._conditions(n, given)
        blocks = self.decoded_blocks(n, conditions, seed, independent or given is not None)
        rows = n * (1 if conditions is None else conditions.rows)
        table = frames.gather_table(blocks, rows, self.x_encoding.columns)
        return table_conditions.Identifiers(self.x_encoding, conditions, n, seed).added(table)

    def sample_chunks(
        self, n: int, given: Any = None, seed: int | None = None, independent: bool = True
    ) -> Iterator[Any]:
        from lgan.model import frames, table_conditions

        conditions = self._conditions(n, given)
        blocks = self.decoded_blocks(n, conditions, seed, independent or given is not None)
        tables = frames.numbered(blocks, self.x_encoding, None)
        return map(table_conditions.Identifiers(self.x_encoding, conditions, n, seed).added, tables)

    def predict(
        self,
        given: Any,
        quantiles: Sequence[float] = (0.05, 0.5, 0.95),
        draws: int = 1000,
        seed: int | None = 0,
    ) -> Any:
        """As `Model.predict`, for the columns that are not given."""
        from lgan.model import frames

        conditions, columns = self._conditions(draws, given, "draws"), self.x_encoding.columns
        rest = [at for at, c in enumerate(columns) if conditions and c.name not in conditions.frame]
        if conditions is None or not rest:
            raise InputError("predict needs some of the columns as given, and others to predict.")
        levels = checked_levels(quantiles, draws, len(columns))
        summaries = self._summaries(draws, conditions, seed, levels)
        chosen = ([parts[at] for at in rest] for parts in summaries)
        return frames.predicted_table(
            chosen, conditions.frame, [columns[at] for at in rest], levels
        )

    def impute(self, frame: "pd.DataFrame", seed: int | None = None) -> "pd.DataFrame":
        """The same table, with each hole filled by a draw given the rest of its row.

        Identifiers and columns that the model left out keep their holes. For the best single
        guess in place of a draw, see `predict`.
        """
        from lgan.model.table_conditions import imputed

        random = None if seed is None else random_stream(seed, 0, "impute")
        return imputed(frame, self.x_encoding, lambda given: valid_rows.filled(self, given, random))

    def _conditions(self, n: int, given: Any, name: str = "n") -> "Given | None":
        from lgan.model.table_conditions import read_given

        check_count(n, name)
        return None if given is None else read_given(given, self.x_encoding.on_cpu())
