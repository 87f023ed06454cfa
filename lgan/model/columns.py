"""What each decoded value of a row means, for tables and arrays alike."""

from torch import Tensor

from lgan.encoding import Encoding, LabelEncoding, Tabular
from lgan.encoding.column import Column


def decoded_columns(encoding: Encoding) -> list[Column]:
    """One column for each value of a flattened, decoded row."""
    if isinstance(encoding, Tabular):
        return encoding.columns
    if isinstance(encoding, LabelEncoding) and encoding.number is None:
        return [Column(encoding.names[0], "category", "object", levels=encoding.labels)]
    return [Column(name, "number", "float64") for name in encoding.names]


def level_count(column: Column) -> int:
    """A category's levels, with one more for being missing if it can be."""
    return len(column.levels) + (column.missing_share > 0)


def level_codes(values: Tensor, column: Column) -> Tensor:
    """A decoded category as whole numbers. Missing is the last level."""
    return values.nan_to_num(len(column.levels)).long()


def level_shares(draws: Tensor, column: Column) -> Tensor:
    """The share of a category's draws (rows, draws) at each level, as (rows, levels)."""
    counts = draws.new_zeros(len(draws), level_count(column))
    ones = draws.new_ones(()).expand_as(draws)
    return counts.scatter_add_(1, level_codes(draws, column), ones) / draws.shape[1]
