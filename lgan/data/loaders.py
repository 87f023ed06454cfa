"""The batches of a user's own loader, and a look at its rows before training."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import RandomSampler

from lgan.data.base import DataModule
from lgan.errors import InputError

MOST_ROWS, MOST_VALUES = 20_000, 2**24
# An endless source may be a slow simulator.
MOST_STREAMED_ROWS = 5_000
Pair = tuple[Tensor, Tensor | None]


def unpack(batch: Any) -> Pair:
    """(x, y) of a batch that is x, (x,), (x, y) or {"x": ..., "y": ...}."""
    parts = batch
    if isinstance(batch, Mapping):
        parts = (batch["x"], batch.get("y")) if "x" in batch and set(batch) <= {"x", "y"} else ()
    elif not isinstance(batch, tuple | list):
        parts = (batch,)
    x: Any
    x, y = (*parts, None)[:2] if len(parts) in (1, 2) else (None, None)
    if not (_are_rows(x) and (y is None or (_are_rows(y) and len(y) == len(x)))):
        kind = type(batch).__name__
        found = f"{kind} of {list(batch)}" if isinstance(batch, Mapping) else kind
        found += f" of {len(batch)} parts" if isinstance(batch, tuple | list) else ""
        raise InputError(
            'A batch must be x, (x,), (x, y) or {"x": ..., "y": ...}, with numeric tensors of one '
            f"length, but the loader gave a {found}."
        )
    return torch.as_tensor(x), None if y is None else torch.as_tensor(y)


def is_label(y: Tensor) -> bool:
    return y.ndim == 1 and not y.is_floating_point()


def _are_rows(values: Any) -> bool:
    is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    return (is_numeric or isinstance(values, Tensor)) and values.ndim > 0


class LoaderRows(DataModule):
    """A sample of a loader's rows, and then of a validation loader's, in their own units.

    Recipes and starts read it as they would any DataModule. Batches still come from the loader.

    Args:
        transform: What Lightning does to a batch between the loader and the module.
        ignore_labels: Drop a y that is one whole number for each row.

    Attributes:
        batch_rows: The rows in the loader's first batch.
        held_out: How many rows, at the end, are the validation loader's.
    """

    def __init__(
        self,
        train: Iterable[Any],
        validation: Iterable[Any] | None,
        transform: Callable[[Any], Any],
        ignore_labels: bool,
    ) -> None:
        super().__init__(test_fraction=0, standardize=False)
        self.fresh = _length(train) is None
        batches, self.batch_rows = _sample(train, transform, MOST_ROWS)
        held = [] if validation is None else _sample(validation, transform, 2_000)[0]
        self.held_out = sum(len(x) for x, _ in held)
        x, y = zip(*batches, *held, strict=True)
        try:
            has_y = y[0] is not None and not (ignore_labels and is_label(y[0]))
            self._rows = torch.cat(x), torch.cat(y) if has_y else None
        except (RuntimeError, TypeError) as error:
            raise InputError(f"The loaders' rows must all have one shape: {error}") from error

    def load_rows(self) -> Pair:
        return self._rows


def _length(loader: Iterable[Any]) -> int | None:
    try:
        return len(loader) if isinstance(loader, Sized) else None
    except TypeError:  # A DataLoader always has __len__, and its IterableDataset may not.
        return None


def _sample(
    loader: Iterable[Any], transform: Callable[[Any], Any], most: int
) -> tuple[list[Pair], int]:
    """Up to about `most` rows, in batches, and the size of the first batch.

    Rows in a fixed order may be sorted, so a long loader that isn't shuffled is read to its end.
    """
    iterator, length = iter(loader), _length(loader)
    batches = (unpack(transform(batch)) for batch in iterator)
    if (first := next(batches, None)) is None:
        raise InputError("The loader gave no batches.")
    size = len(first[0])
    values = first[0][0].numel() + (0 if first[1] is None else first[1][0].numel())
    most = min(most if length else MOST_STREAMED_ROWS, max(256, MOST_VALUES // values))
    in_order = length and not isinstance(getattr(loader, "sampler", None), RandomSampler)
    stride = max(1, length * size // most) if in_order and length else 1
    kept, seen = [], 0
    for batch in itertools.chain([first], batches):
        start = -seen % stride
        x, y = (
            part if part is None else part[start::stride].to("cpu", copy=True) for part in batch
        )
        assert x is not None
        kept.append((x, y))
        seen += len(batch[0])
        if not in_order and seen >= most:
            return kept, size
    if iterator is loader:
        raise InputError(
            "This iterator ends, and can't be read again. Give a DataLoader or a list."
        )
    return kept, size
