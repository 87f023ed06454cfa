"""Numeric arrays and tensors. Their geometry is kept: each column is only shifted and scaled."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lgan.encoding import support
from lgan.encoding.base import Encoding, row_blocks
from lgan.encoding.fitting import fit_number
from lgan.encoding.names import by_column
from lgan.encoding.numeric import NumberMap
from lgan.encoding.spec import NumberSpec
from lgan.errors import InputError
from lgan.randomness import random_stream

_MOST_SUMMARY_LINES = 20
_MOST_CODES = 300


def as_array(values: Any) -> np.ndarray:
    """Any array-like as a NumPy array, without a copy where possible."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().resolve_conj()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    refuse_masked(values)
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError("the rows differ in length: every row needs the same shape") from None


def refuse_masked(values: Any) -> None:
    """Converting an array drops its mask, and lays bare the filler that lies under it."""
    if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        masks = [bool(np.ma.getmask(row).any()) for row in values]
        place = f"row {masks.index(True)} (counting from 0)" if any(masks) else None
    elif np.ma.isMaskedArray(values) and not values.dtype.names and np.ma.is_masked(values):
        mask = np.atleast_1d(values.mask)
        place = _place(np.unravel_index(mask.argmax(), mask.shape))
    else:
        return
    if place:
        raise InputError(
            f"{place} is masked, and an array can't have missing values: drop or fill them, or "
            "pass pandas.DataFrame(array), where they count as missing"
        )


def has_long_integers(array: np.ndarray) -> bool:
    """Whether float64, in which all numbers are modelled, could round some of them."""
    is_wide = array.dtype.kind in "iu" and array.dtype.itemsize == 8 and array.size > 0
    return is_wide and max(-int(array.min()), int(array.max())) > 2**53


def are_long_codes(array: np.ndarray) -> bool:
    """Long integers that repeat, or that rounding would merge, unlike nanosecond timestamps."""
    if not has_long_integers(array):
        return False
    distinct = np.unique(array)
    are_few = len(distinct) <= min(_MOST_CODES, len(array) / 2)
    return are_few or len(np.unique(distinct.astype(float))) < 0.9 * len(distinct)


def as_numbers(values: Any) -> np.ndarray:
    """A finite numeric array, or an error that names the first cell that isn't."""
    array = np.atleast_1d(as_array(values))
    if array.dtype.kind in "OUS":
        array = _parse_cells(array)
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected real numbers, got an array of {array.dtype}")
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        index = np.unravel_index(np.isfinite(array).argmin(), array.shape)
        what = "NaN" if np.isnan(array[index]) else "infinity"
        raise InputError(f"{_place(index)} is {what}: arrays must be finite, so drop or fill it")
    return array


def largest_float(dtype: np.dtype) -> float:
    """That an integer type holds. The limit of 64 bits rounds up as a float, and wraps around."""
    limit = np.iinfo(dtype).max
    return float(limit) if float(limit) <= limit else math.nextafter(limit, 0)


def _parse_cells(array: np.ndarray) -> np.ndarray:
    numbers = np.empty(array.shape)
    for index, cell in np.ndenumerate(array):
        try:
            numbers[index] = float(cell)
        except (TypeError, ValueError):
            raise InputError(
                f"{_place(index)} holds {str(cell)[:40]!r}, not a number: "
                "correct it, or pass a DataFrame if the column is text"
            ) from None
    return numbers


def _place(index: tuple[Any, ...]) -> str:
    return f"row {index[0]}, column {','.join(map(str, index[1:])) or 0} (counting from 0)"


def element_names(shape: tuple[int, ...], given: bool) -> list[str]:
    return [("y" if given else "x") + "_".join(map(str, index)) for index in np.ndindex(shape)]


def _bounds_by_name(bounds: Any, names: list[str]) -> dict[str, Any]:
    if bounds is None or isinstance(bounds, Mapping):
        numbered = dict(enumerate(names))
        return by_column({numbered.get(k, k): pair for k, pair in (bounds or {}).items()}, names)
    pairs = np.asarray(bounds, dtype=object)
    if pairs.shape not in ((2,), (len(names), 2)):
        raise InputError(
            f"bounds must be one (low, high), or one for each of the {len(names)} columns; "
            f"got shape {pairs.shape}"
        )
    return dict(zip(names, np.broadcast_to(pairs, (len(names), 2)).tolist(), strict=True))


class ShapedEncoding(Encoding):
    """Numeric rows of `row_shape`. Samples come back in `dtype`, as tensors if `is_tensor`."""

    def __init__(
        self, row_shape: tuple[int, ...], dtype: str, is_tensor: bool, given: bool
    ) -> None:
        super().__init__()
        self.row_shape, self.shape, self.given = row_shape, row_shape or (1,), given
        self.dtype, self.is_tensor = np.dtype(dtype), is_tensor
        self._decoded_dtype = torch.float32 if np.can_cast(dtype, np.float32) else torch.float64
        self._presented_dtype = getattr(torch, self.dtype.name, torch.float64)

    def read(self, values: Any) -> Tensor:
        return torch.from_numpy(self._rows(values).astype(float))

    def present(self, decoded: Tensor) -> Any:
        """With the leading dimensions kept, and rows of the shape and type that were fitted."""
        rows = decoded if self.row_shape else decoded.squeeze(-1)
        rows = rows.round() if self.dtype.kind != "f" else rows
        if self.dtype.kind in "iu" and self.dtype.itemsize == 8:
            rows = rows.clamp(max=largest_float(self.dtype))
        rows = rows.to(self._presented_dtype)
        return rows if self.is_tensor else rows.detach().cpu().numpy()

    def _rows(self, values: Any) -> np.ndarray:
        array = as_numbers(values)
        if array.size == 0:
            raise InputError("there are no rows")
        if array.shape[1:] == self.shape:
            return array
        if array.shape == self.shape or (array.ndim == 1 and self.shape == (1,)):
            return array.reshape(-1, *self.shape)
        expected = ", ".join(map(str, ("n", *self.shape)))
        raise InputError(
            f"{'the condition has' if self.given else 'the values have'} shape {array.shape}, "
            f"but the model was fitted on shape ({expected})"
        )


class ArrayEncoding(ShapedEncoding):
    """One map for each element of a row."""

    def __init__(
        self,
        specs: list[NumberSpec],
        row_shape: tuple[int, ...],
        dtype: str,
        is_tensor: bool,
        given: bool,
    ) -> None:
        super().__init__(row_shape, dtype, is_tensor, given)
        self.specs, self.names = specs, element_names(self.shape, given)
        self.numbers = NumberMap(specs, self.shape)
        self.support: support.Support | None = None

    @classmethod
    def fit(cls, values: Any, given: bool, kinds: Mapping[str, str] | None, bounds: Any) -> Self:
        array = as_numbers(values)
        row_shape = array.shape[1:]
        names = element_names(row_shape or (1,), given)
        kinds, stated = by_column(kinds, names), _bounds_by_name(bounds, names)
        if unusable := set(kinds.values()) - {"real", "integer"}:
            raise InputError(
                f"an array's columns are 'real' or 'integer', not {unusable.pop()!r}: "
                "pass a DataFrame for other kinds"
            )
        columns = array.reshape(len(array), len(names), -1)
        for at, name in enumerate(names):
            if name not in kinds and are_long_codes(columns[:, at]):
                raise InputError(
                    f"column {name!r} holds integers past 2^53, which would be rounded: pass a "
                    "DataFrame to keep them as codes, or set the column's kind to 'real'"
                )
        specs = [
            fit_number(
                columns[:, at], name, given=given, kind=kinds.get(name), bounds=stated.get(name)
            )
            for at, name in enumerate(names)
        ]
        dtype = (
            np.dtype(float) if "real" in kinds.values() and array.dtype.kind != "f" else array.dtype
        )
        if not given:
            for spec in specs:
                spec.limit_to(dtype)
        encoding = cls(specs, row_shape, dtype.name, isinstance(values, Tensor), given)
        if given and len(array) >= support.FEWEST_ROWS and 1 < len(names) <= support.MOST_COLUMNS:
            some = torch.randperm(len(array), generator=random_stream(0, 0, "support"))
            encoded = encoding.encode(array[some[: support.FITTED_ROWS].numpy()])
            encoding.support = support.Support.fit(encoded.numpy())
        return encoding

    @classmethod
    def restore(cls, description: dict[str, Any]) -> Self:
        encoding = cls(
            [NumberSpec.restore(spec) for spec in description["columns"]],
            tuple(description["row_shape"]),
            description["dtype"],
            description["is_tensor"],
            description["given"],
        )
        if "support" in description:
            encoding.support = support.Support.restore(description["support"])
        return encoding

    def describe(self) -> dict[str, Any]:
        return {
            "type": "array",
            "columns": [asdict(spec) for spec in self.specs],
            "row_shape": list(self.row_shape),
            "dtype": self.dtype.name,
            "is_tensor": self.is_tensor,
            "given": self.given,
        } | ({} if self.support is None else {"support": self.support.describe()})

    def encode(self, values: Any, seed: int = 0) -> Tensor:
        rows = self._rows(values)
        numbers, noise = self.numbers.on_cpu(), random_stream(seed, 0, "dequantise")
        encoded = torch.empty(rows.shape, dtype=torch.float32)
        for block in row_blocks(len(rows), math.prod(self.shape)):
            encoded[block] = numbers.encode(torch.from_numpy(rows[block].astype(float)), noise)
        return encoded

    def encode_read(self, rows: Tensor, noise: torch.Generator | None = None) -> Tensor:
        return self.numbers.encode(rows, noise)

    def constrain(self, encoded: Tensor) -> Tensor:
        return self.numbers.constrain(encoded)

    def walls(self) -> Tensor:
        return torch.stack([wall.expand(self.shape).flatten() for wall in self.numbers.walls()])

    def decode(self, encoded: Tensor) -> Tensor:
        return self.numbers.decode(encoded).to(self._decoded_dtype)

    def outside(self, values: Any) -> list[str]:
        columns = self._rows(values)
        columns = columns.reshape(len(columns), len(self.specs), -1)
        found = (spec.outside(columns[:, at], self.names[at]) for at, spec in enumerate(self.specs))
        messages = [message for message in found if message]
        if messages or self.support is None:
            return messages
        return self.support.outside(self.encode(values).numpy())

    def summary(self) -> list[str]:
        if len(self.names) > _MOST_SUMMARY_LINES:
            low = min(spec.low.seen for spec in self.specs)
            high = max(spec.high.seen for spec in self.specs)
            return [f"{len(self.names)} numeric columns of shape {self.shape}, {low:g} to {high:g}"]
        return [f"{self.names[at]}: {spec.in_words()}" for at, spec in enumerate(self.specs)]
