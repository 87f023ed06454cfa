"""The DataModule that all others extend: split, encode, and serve batches by step."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from lgan.data.raw import RawRows, pair_rows
from lgan.encoding import Encoding, fit_encoding
from lgan.errors import InputError
from lgan.randomness import random_stream, stream_seed

STEPS_PER_EPOCH = 100
DEFAULT_BATCH_SIZE = 256
MAX_TEST_ROWS = 5_000
MIN_TRAIN_ROWS = 10  # A set is too small to spare test rows if fewer than this would remain.


class Rows(NamedTuple):
    """Encoded rows. `index` numbers them within their split."""

    x: Tensor
    y: Tensor | None
    index: Tensor


class DataModule(LightningDataModule):
    """Splits off test rows, encodes the columns, and makes each batch a function of the step.

    A subclass overrides `load_rows`. There is no validation split: the modules hold out part of
    `train` themselves, and say which rows each step needs by setting `choose_rows`.

    Args:
        test_fraction: The share of rows that training never sees, up to 5,000 rows.
        seed: Seeds the split and every other draw.
    """

    fresh = False
    x_encoding: Encoding
    y_encoding: Encoding | None
    train: Rows
    test: Rows
    raw_train: RawRows
    raw_test: RawRows

    def __init__(self, test_fraction: float = 0.1, seed: int = 0) -> None:
        super().__init__()
        if not 0 <= test_fraction < 1:
            raise InputError(f"test_fraction must be from 0 to below 1, but got {test_fraction}.")
        self.test_fraction = test_fraction
        self.seed = seed
        self.choose_rows: Callable[[int], Tensor] = self._random_rows
        self._adopted: tuple[Encoding, Encoding | None] | None = None
        self._is_set_up = False

    def load_rows(self) -> tuple[Any, Any]:
        """All rows as (x, y), in the user's units. y is None when there is no condition."""
        raise NotImplementedError(f"{type(self).__name__} must override load_rows.")

    def split_rows(self, rows: RawRows) -> tuple[RawRows, RawRows]:
        """The training rows and the test rows, each in their original order."""
        total = len(rows.x)
        spared = min(round(self.test_fraction * total), MAX_TEST_ROWS)
        if total - spared < MIN_TRAIN_ROWS:
            spared = 0
        order = torch.randperm(total, generator=random_stream(self.seed, 0, "test split"))
        return rows.take(order[spared:].sort().values), rows.take(order[:spared].sort().values)

    def fit_encodings(self, rows: RawRows) -> tuple[Encoding, Encoding | None]:
        """The encodings of x and y, fitted on the training rows alone."""
        return fit_encoding(rows.x), None if rows.y is None else fit_encoding(rows.y, given=True)

    def adopt_encodings(self, x: Encoding, y: Encoding | None) -> None:
        """Encode the rows as a trained model expects them, instead of fitting new encodings."""
        self._adopted = x, y
        if self._is_set_up:
            self._encode_splits()

    def setup(self, stage: str | None = None) -> None:
        """Load, split and encode the rows. It needs no trainer, and later calls do nothing."""
        if self._is_set_up:
            return
        rows = pair_rows(*self.load_rows())
        if len(rows.x) < 2:
            found = "only one row" if len(rows.x) else "no rows"
            raise InputError(f"The data has {found}. Give at least 2, one for each example.")
        self.raw_train, self.raw_test = self.split_rows(rows)
        self._encode_splits()
        self._is_set_up = True

    def summary(self) -> list[str]:
        """Lines that say how each column was read, and how many rows train and test."""
        self.setup()
        lines = [f"Generated: {line}" for line in self.x_encoding.summary()]
        if self.y_encoding is not None:
            lines += [f"Given: {line}" for line in self.y_encoding.summary()]
        return [*lines, f"Rows: {len(self.train.x):,} to train, {len(self.test.x):,} to test"]

    def fingerprint(self) -> str:
        """A hash of the training rows, which changes when they do."""
        self.setup()
        return self.raw_train.digest()

    def batch(self, step: int) -> Rows:
        """The global batch of a step. Every rank gets all of it, and the module slices."""
        index = self.choose_rows(step)
        x, y, _ = self.train
        return Rows(x[index], None if y is None else y[index], index)

    def train_dataloader(self) -> "Batches":
        return Batches(self._current_batch, STEPS_PER_EPOCH)

    def test_dataloader(self) -> "Batches":
        if not len(self.test.x):
            raise InputError(
                "No rows were held out for testing. Give more rows, or raise test_fraction."
            )
        return Batches(self._test_batch, 1)

    def encode(self, rows: RawRows, step: int, stream: str) -> Rows:
        """Encode raw rows. Encodings may jitter discrete values, so each use has its own seed."""
        x = self._encode(self.x_encoding, rows.x, step, f"{stream} x")
        y = self.y_encoding and self._encode(self.y_encoding, rows.y, step, f"{stream} y")
        return Rows(x, y, torch.arange(len(x)))

    def _encode(self, encoding: Encoding, values: Any, step: int, stream: str) -> Tensor:
        if not len(values):
            return torch.empty(0, *encoding.shape)
        return encoding.encode(values, seed=stream_seed(self.seed, step, stream))

    def _encode_splits(self) -> None:
        self.x_encoding, self.y_encoding = self._adopted or self.fit_encodings(self.raw_train)
        if self.y_encoding is None and self.raw_train.y is not None:
            raise InputError("The model was trained without conditions, but this data has them.")
        if self.y_encoding is not None and self.raw_train.y is None:
            raise InputError("The model is conditional, but this data has no conditions.")
        self.train = self.encode(self.raw_train, 0, "train")
        self.test = self.encode(self.raw_test, 0, "test")

    def _random_rows(self, step: int) -> Tensor:
        generator = random_stream(self.seed, step, "batch rows")
        return torch.randint(len(self.train.x), (DEFAULT_BATCH_SIZE,), generator=generator)

    def _current_batch(self) -> Rows:
        if self.trainer is None:
            raise InputError("train_dataloader needs a Trainer. Without one, call batch(step).")
        return self.batch(self.trainer.global_step)

    def _test_batch(self) -> Rows:
        return self.test


class Batches:
    """Makes each batch at the moment that it is asked for.

    It is no torch DataLoader, so Lightning adds no distributed sampler and no collation. It has a
    length, so Lightning doesn't prefetch, and each batch sees the step that will use it.
    """

    def __init__(self, make_batch: Callable[[], Rows], length: int) -> None:
        self._make_batch = make_batch
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Rows]:
        return (self._make_batch() for _ in range(self._length))

    def state_dict(self) -> dict[str, Any]:
        """Empty, as the step is all the state. It tells Lightning that resuming is exact."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The trainer restores the step, which leaves nothing to load."""
