"""Joins and summarises blocks of samples as they come, so that nothing is held twice."""

from collections.abc import Iterable, Iterator
from numbers import Integral, Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lgan.encoding import Encoding, ShapedEncoding
from lgan.encoding.column import Column
from lgan.errors import InputError
from lgan.model.columns import level_shares

# Samples (conditions, draws, ...), each with the conditions that it covers.
Blocks = Iterable[tuple[slice, Tensor]]

MOST_VALUES_PER_CONDITION = 2**26
# A layer's outputs for one slice fit in a CPU's cache.
SLICE_VALUES, SMALLEST_SLICE, NARROWEST = 2**18, 1024, 64


class Prediction(NamedTuple):
    """`mean` is (conditions, *x_shape), and `quantiles` (levels, conditions, *x_shape)."""

    mean: Any
    quantiles: Any


def check_count(n: Any, name: str) -> None:
    if isinstance(n, bool) or not isinstance(n, Integral) or n < 1:
        shown = repr(n) if isinstance(n, Number | str | None) else f"a {type(n).__name__}"
        raise InputError(f"{name} must be a whole number of at least 1, but got {shown}.")


def slice_size(network: nn.Module, count: int) -> int:
    """How many of `count` samples should pass through the network at once."""
    if count <= SMALLEST_SLICE:
        return count
    widths = [layer.out_features for layer in network.modules() if isinstance(layer, nn.Linear)]
    return max(SMALLEST_SLICE, SLICE_VALUES // max([NARROWEST, *widths]))


def gather(blocks: Iterable[Any], rows: int) -> Any:
    """Arrays or tensors joined along their first dimension, whose lengths add up to `rows`."""
    whole, start = None, 0
    for block in blocks:
        if len(block) == rows:
            return block
        if whole is None:
            shape = (rows, *block.shape[1:])
            is_tensor = isinstance(block, Tensor)
            whole = block.new_empty(shape) if is_tensor else np.empty(shape, block.dtype)
        whole[start : start + len(block)] = block
        start += len(block)
    return whole


def whole_rows(blocks: Blocks, draws: int) -> Iterator[Tensor]:
    """Blocks (conditions, draws, ...), with the runs of one condition's draws put together."""
    runs: list[Tensor] = []
    for _, block in blocks:
        runs.append(block)
        if sum(run.shape[1] for run in runs) == draws:
            yield torch.cat(runs, 1)
            runs = []


def checked_levels(quantiles: Any, draws: int, columns: int) -> np.ndarray:
    levels = np.atleast_1d(quantiles)
    if levels.ndim > 1 or levels.dtype.kind not in "iuf" or not all((levels >= 0) & (levels <= 1)):
        raise InputError(f"quantiles must be numbers from 0 to 1, but got {quantiles!r}.")
    if draws * columns > MOST_VALUES_PER_CONDITION:
        most = MOST_VALUES_PER_CONDITION // columns
        raise InputError(f"draws can be up to {most:,} for rows of this size, not {draws:,}.")
    return levels.astype(float)


def mean_and_quantiles(draws: Tensor, levels: np.ndarray) -> Tensor:
    """(rows, 1 + levels, ...) from (rows, draws, ...), over the draws that aren't missing."""
    # NumPy sorts several times faster than torch, and its nanquantile loops over rows.
    ordered = torch.from_numpy(np.sort(draws.movedim(1, -1).numpy())).double()
    last = ((~ordered.isnan()).sum(-1, keepdim=True) - 1).clamp(min=0)
    places = last * torch.from_numpy(levels)
    below, above = (ordered.gather(-1, at.long()) for at in (places.floor(), places.ceil()))
    quantiles = torch.lerp(below, above, places.frac())
    return torch.cat([ordered.nanmean(-1, keepdim=True), quantiles], -1).movedim(-1, 1)


def summarised(draws: Tensor, column: Column, levels: np.ndarray) -> Tensor:
    """Of draws (rows, draws): a category's shares, or the mean, quantiles and share missing."""
    if column.kind == "category":
        return level_shares(draws, column)
    missing = draws.isnan().double().mean(1, keepdim=True)
    return torch.cat([mean_and_quantiles(draws, levels), missing], 1)


def predicted_arrays(
    blocks: Iterable[Tensor], rows: int, encoding: Encoding, levels: np.ndarray
) -> Prediction:
    """Floats, as the kind of array that the encoding was fitted on."""
    assert isinstance(encoding, ShapedEncoding)
    whole = gather((mean_and_quantiles(block, levels).to(block.dtype) for block in blocks), rows)
    whole = whole.reshape(rows, 1 + len(levels), *encoding.row_shape).transpose(0, 1)
    whole = whole if encoding.is_tensor else whole.numpy()
    return Prediction(whole[0], whole[1:])
