"""A table as points: scaled numbers, and indicators for levels and missing values."""

from collections.abc import Mapping
from dataclasses import asdict
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor

from lgan.encoding.base import INDICATOR_HEIGHT, row_blocks
from lgan.encoding.column import Column
from lgan.encoding.numeric import NumberMap
from lgan.encoding.tabular import Tabular
from lgan.errors import InputError
from lgan.randomness import random_stream

_MOST_ENCODED_CELLS = 2**31


class TableEncoding(Tabular):
    """An encoded row is the numbers, then their missing-value flags, then the one-hot blocks."""

    offsets: Tensor
    flag_of_number: Tensor
    order: Tensor

    def __init__(self, columns: list[Column], left_out: dict[Any, str]) -> None:
        super().__init__(columns, left_out)
        self._numeric = [column for column in columns if column.number]
        self._categorical = [column for column in columns if not column.number]
        specs = [column.number for column in columns if column.number]
        self.numbers = NumberMap(specs, (len(specs),))

        flags = {c.missing_flag: c.missing_share for c in self._numeric if c.missing_share}
        blocks = [list(flags.values()), *(c.indicator_shares for c in self._categorical)]
        ends = list(accumulate(map(len, blocks), initial=len(specs)))
        self._flags, *self._one_hots = map(slice, ends, ends[1:])
        self.shape = (ends[-1],)
        shares = [0.0] * len(specs) + [share for block in blocks for share in block]
        self.keep("offsets", [INDICATOR_HEIGHT * share for share in shares], torch.float32)
        positions = [-1 if c.missing_flag is None else c.missing_flag for c in self._numeric]
        self.keep("flag_of_number", positions, torch.int64)
        encoded_order = {c.name: at for at, c in enumerate(self._numeric + self._categorical)}
        self.keep("order", [encoded_order[column.name] for column in columns], torch.int64)

    @classmethod
    def fit(cls, values: Any, given: bool, kinds: Mapping[str, str] | None, bounds: Any) -> Self:
        from lgan.encoding.inference import infer_columns
        from lgan.encoding.series import as_frame

        frame = as_frame(values)
        if len(frame) < 2 or frame.empty:
            raise InputError(f"fitting needs at least 2 rows of data, got shape {frame.shape}")
        return cls(*infer_columns(frame, given, kinds, bounds))

    @classmethod
    def restore(cls, description: dict[str, Any]) -> Self:
        columns = [Column.restore(column) for column in description["columns"]]
        return cls(columns, description["left_out"])

    def describe(self) -> dict[str, Any]:
        columns = [asdict(column) for column in self.columns]
        return {"type": "table", "columns": columns, "left_out": dict(self.left_out)}

    def encode(self, values: Any, seed: int = 0, lenient: bool = False) -> Tensor:
        """With `lenient`, a level or a missing value that training never saw is a typical one."""
        read = self._read(values, lenient)
        n_rows = len(read[self.columns[0].name])
        if n_rows * self.shape[0] > _MOST_ENCODED_CELLS:
            raise InputError(
                f"{n_rows:,} rows of {self.shape[0]:,} encoded values pass the limit of "
                f"{_MOST_ENCODED_CELLS:,}: ignore columns with many categories, or use fewer rows"
            )
        encoded = torch.empty(n_rows, *self.shape, dtype=torch.float32)
        local, noise = self.on_cpu(), random_stream(seed, 0, "dequantise")
        for block in row_blocks(n_rows, self.shape[0]):
            encoded[block] = local.encode_read(self._stacked(read, block), noise)
        return encoded

    def encode_read(self, rows: Tensor, noise: torch.Generator | None = None) -> Tensor:
        ordered = rows.index_select(1, self.order.argsort())
        cells = ordered[:, : len(self._numeric)]
        # A missing number is encoded as a typical one.
        typical = self.numbers.constrain(torch.zeros_like(self.offsets[: len(self._numeric)]))
        numbers = torch.where(cells.isnan(), typical, self.numbers.encode(cells, noise))
        indicators = [
            cells[:, self._flagged(flag)].isnan().any(1, keepdim=True)
            for flag in range(self._flags.stop - self._flags.start)
        ]
        for at, column in enumerate(self._categorical, len(self._numeric)):
            levels = torch.arange(len(column.indicator_shares), device=rows.device)
            is_level = ordered[:, at, None].nan_to_num(len(column.levels)) == levels
            typical = rows.new_tensor(column.indicator_shares) * ~is_level.any(1, keepdim=True)
            indicators.append(is_level + typical)
        raised = (INDICATOR_HEIGHT * indicator.float() for indicator in indicators)
        return torch.cat([numbers, *raised], 1) - self.offsets

    def _flagged(self, flag: int) -> list[int]:
        return [at for at, column in enumerate(self._numeric) if column.missing_flag == flag]

    def constrain(self, encoded: Tensor) -> Tensor:
        if not self.numbers.any_bound:
            return encoded
        numbers, indicators = encoded.tensor_split([len(self._numeric)], dim=-1)
        return torch.cat([self.numbers.constrain(numbers), indicators], dim=-1)

    def walls(self) -> Tensor:
        walls = super().walls()
        walls[:, : len(self._numeric)] = self.numbers.walls()
        return walls

    def decode(self, encoded: Tensor) -> Tensor:
        """float64 (..., columns). Categories are positions in their `levels`; missing is NaN."""
        numbers = self.numbers.decode(encoded[..., : len(self._numeric)])
        if self._flags.stop > self._flags.start:
            raised = encoded[..., self._flags] + self.offsets[self._flags] > INDICATOR_HEIGHT / 2
            missing = raised[..., self.flag_of_number.clamp(min=0)] & (self.flag_of_number >= 0)
            numbers = numbers.masked_fill(missing, torch.nan)
        if not self._categorical:
            return numbers
        parts = [numbers]
        for column, one_hot in zip(self._categorical, self._one_hots, strict=True):
            codes = (encoded[..., one_hot] + self.offsets[one_hot]).argmax(-1, keepdim=True)
            parts.append(codes.double().masked_fill(codes == len(column.levels), torch.nan))
        return torch.cat(parts, dim=-1).index_select(-1, self.order)
