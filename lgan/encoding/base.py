"""What every encoding offers."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn

# The height of a one-hot or missing-value indicator: a balanced one then has unit variance.
INDICATOR_HEIGHT = 2.0
_CELLS_PER_BLOCK = 1 << 19


def row_blocks(n_rows: int, row_size: int) -> Iterator[slice]:
    """Runs of rows small enough for their float64 temporaries to stay a few megabytes."""
    step = max(1, _CELLS_PER_BLOCK // max(1, row_size))
    return (slice(start, start + step) for start in range(0, n_rows, step))


class Constants(nn.Module):
    """A module whose tensors follow it to another device but never change precision."""

    def keep(self, name: str, values: Any, dtype: torch.dtype = torch.float64) -> None:
        """Hold a tensor outside the state dict: the description is what gets saved."""
        self.register_buffer(name, torch.as_tensor(values, dtype=dtype), persistent=False)

    def on_cpu(self) -> Self:
        """Data are encoded where they are, in host memory, wherever the model has moved to."""
        first = next(self.buffers(), None)  # They move together.
        return self if first is None or first.is_cpu else copy.deepcopy(self).cpu()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)


class Encoding(Constants, ABC):
    """A fitted map from the user's rows to centred float32 rows of about unit scale, and back."""

    shape: tuple[int, ...]
    """The shape of one encoded row."""
    names: list[str]
    """One label for each decoded column."""

    @abstractmethod
    def encode(self, values: Any, seed: int = 0) -> Tensor:
        """A float32 CPU tensor (n, *shape). `seed` fixes the noise that spreads discrete values."""

    @abstractmethod
    def read(self, values: Any) -> Tensor:
        """The user's rows, exactly, as a float64 CPU tensor laid out like those of `decode`."""

    @abstractmethod
    def encode_read(self, rows: Tensor, noise: torch.Generator | None = None) -> Tensor:
        """The rest of `encode`, from what `read` gives. It is pure torch, so it can be exported."""

    @abstractmethod
    def constrain(self, encoded: Tensor) -> Tensor:
        """Bring generated rows inside the bounds, differentiably. Real rows are unchanged."""

    def walls(self) -> Tensor:
        """The encoded (low, high) bounds (2, size) that hold no atom, and so reflect."""
        return torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, torch.Size(self.shape).numel())

    @abstractmethod
    def decode(self, encoded: Tensor) -> Tensor:
        """Valid values in the user's units, in pure torch, for any leading dimensions."""

    @abstractmethod
    def present(self, decoded: Tensor) -> Any:
        """Decoded rows as the kind of object that the encoding was fitted on."""

    @abstractmethod
    def outside(self, values: Any) -> list[str]:
        """One message for each column with values clearly outside the training range."""

    @abstractmethod
    def summary(self) -> list[str]:
        """How each column was read, and which were left out and why."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Primitives from which `restore_encoding` rebuilds this encoding."""
