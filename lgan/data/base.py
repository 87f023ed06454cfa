"""The DataModule that all others extend: split, encode, and serve batches by step."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from lgan.data.raw import RawRows, pair_rows
from lgan.data.splitting import Encodings, choose_test_rows, unencodable_rows
from lgan.encoding import Encoding, fit_encoding
from lgan.errors import InputError
from lgan.randomness import random_stream, stream_seed

STEPS_PER_EPOCH = 100
DEFAULT_BATCH_SIZE = 256


class Rows(NamedTuple):
    """Encoded rows. `index` numbers them within their split."""

    x: Tensor
    y: Tensor | None
    index: Tensor  # type: ignore[assignment]  # It hides tuple.index, which rows never need.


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
        self._adopted: Encodings | None = None
        self._is_set_up = False

    def load_rows(self) -> tuple[Any, Any]:
        """All rows as (x, y), in the user's units. y is None when there is no condition."""
        raise NotImplementedError(f"{type(self).__name__} must override load_rows.")

    def load_test_rows(self) -> tuple[Any, Any] | None:
        """Override this to bring test rows of your own. All of `load_rows` then trains."""
        return None

    def fit_encodings(self, rows: RawRows) -> Encodings:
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
        try:
            self.x_encoding, self.y_encoding = self._split(rows)
            self._encode_splits()
        except InputError:
            # That error counted rows within a split. On all rows, it gives the user's numbers.
            self.x_encoding, self.y_encoding = self._adopted or self.fit_encodings(rows)
            self.encode(rows, 0, "check")
            raise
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
        if self.y_encoding is None and rows.y is not None:
            raise InputError("The model was trained without conditions, but this data has them.")
        if self.y_encoding is not None and rows.y is None:
            raise InputError("The model is conditional, but this data has no conditions.")
        x_seed, y_seed = (stream_seed(self.seed, step, f"{stream} {side}") for side in "xy")
        x = _encode(self.x_encoding, rows.x, x_seed)
        y = None if self.y_encoding is None else _encode(self.y_encoding, rows.y, y_seed)
        return Rows(x, y, torch.arange(len(x)))

    def _split(self, rows: RawRows) -> Encodings:
        """Set the raw splits, and return the encodings of the training rows.

        Adopted encodings play no part, so that a later test sees the split that training saw.
        """
        if (own := self.load_test_rows()) is not None:
            self.raw_train, self.raw_test = rows, pair_rows(*own)
            return self._adopted or self.fit_encodings(rows)
        is_test = choose_test_rows(len(rows.x), self.test_fraction, self.seed)
        while True:
            train, test = (~is_test).nonzero()[:, 0], is_test.nonzero()[:, 0]
            self.raw_train, self.raw_test = rows.take(train), rows.take(test)
            encodings = self.fit_encodings(self.raw_train)
            # The only rows of a rare category have to train, or the model couldn't know it.
            if not (stranded := unencodable_rows(rows, test, encodings)):
                return encodings
            is_test[stranded] = False

    def _encode_splits(self) -> None:
        if self._adopted is not None:
            self.x_encoding, self.y_encoding = self._adopted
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


def _encode(encoding: Encoding, values: Any, seed: int) -> Tensor:
    if not len(values):
        return torch.empty(0, *encoding.shape, dtype=torch.float32)
    return encoding.encode(values, seed=seed)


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
