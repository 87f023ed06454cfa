"""Encoded rows, and the loader that makes a batch of them for each step."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

if TYPE_CHECKING:
    from lgan.data.base import DataModule


class Rows(NamedTuple):
    """Encoded rows. `index` numbers them within their split.

    The images of a whole split may be `EncodedRows`, so index a bounded number of rows first.
    """

    x: Tensor
    y: Tensor | None
    index: Tensor  # type: ignore[assignment]  # It hides tuple.index, which rows never need.


class Batches:
    """Makes each batch at the moment that it is asked for.

    It is no torch DataLoader, so Lightning adds no distributed sampler and no collation. It has a
    length, so Lightning doesn't prefetch, and each batch sees the step that will use it.

    Attributes:
        data: Where the rows come from.
        make_batch: A module gives the loader its own, as Lightning gives a DataLoader a
            distributed sampler. With none, there are no batches.
    """

    def __init__(
        self, data: "DataModule", make_batch: Callable[[], Rows] | None, length: int
    ) -> None:
        self.data, self.make_batch, self._length = data, make_batch, length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Rows]:
        return (self.make_batch() for _ in range(self._length) if self.make_batch)

    def state_dict(self) -> dict[str, Any]:
        """Empty, as the step is all the state. It tells Lightning that resuming is exact."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The trainer restores the step, which leaves nothing to load."""
