"""The DataModule that all others extend: split, encode, and serve batches by step."""

import copy
from typing import Any, Self, cast

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from lgan.data.batches import Batches, Rows
from lgan.data.fitting import fit_condition, fit_values, identity_encodings
from lgan.data.groups import find_groups
from lgan.data.lazy import EncodedRows, LazyArray
from lgan.data.measured import Measure, MeasuredRows, take_measurements
from lgan.data.raw import RawRows, pair_rows
from lgan.data.recurring import recurring_columns
from lgan.data.splitting import Encodings, choose_test_rows, unencodable_rows
from lgan.data.validation import split_as_stated
from lgan.encoding import (
    CellEncoding,
    Encoding,
    ImageEncoding,
    LabelEncoding,
    TableEncoding,
    restore_encoding,
)
from lgan.errors import InputError
from lgan.model import Model
from lgan.randomness import random_stream, stream_seed

STEPS_PER_EPOCH = 100
DEFAULT_BATCH_SIZE = 256
MOST_ONE_HOT_VALUES = 2**24


class DataModule(LightningDataModule):
    """Splits off test rows, encodes the columns, and makes each batch a function of the step.

    A subclass overrides `load_rows`. The validation rows are part of `train`: those that
    `train_validation` marks, or else some that the module holds out at random.

    Args:
        test_fraction: The share of rows that training never sees, up to 5,000 rows.
        seed: Seeds the split and every other draw.
        standardize: False keeps the rows in their own units, with no bounds, as a sphere or a
            point set needs. The networks and the objective then see them as they are.
    """

    fresh = False
    found_labels = False
    """Whether the conditions are labels that nobody asked for, and that a model may ignore."""
    groups: Any = None
    """Columns' names, or a value for each row, that say which rows belong together."""
    validation_rows: Any = None
    """A mask or positions of the loaded rows, or a column's name: see `ArrayDataModule`."""
    rules: Any = True
    train_groups: Tensor | None = None
    test_groups: Tensor | None = None
    """None too if the user's split has the same groups on both sides."""
    train_validation: Tensor | None = None
    time_column: Any = None
    """The column whose latest rows are held out, if one is."""
    x_encoding: Encoding
    y_encoding: Encoding | None
    train: Rows
    test: Rows
    raw_train: RawRows
    raw_test: RawRows
    loaded: tuple[RawRows, RawRows]
    """The two raw splits as they were loaded, with no simulated conditions."""

    def __init__(self, test_fraction: float = 0.1, seed: int = 0, standardize: bool = True) -> None:
        super().__init__()
        if not 0 <= test_fraction < 1:
            raise InputError(f"test_fraction must be from 0 to below 1, but got {test_fraction}.")
        self.test_fraction = test_fraction
        self.seed = seed
        self.standardize = standardize
        self._adopted: Encodings | None = None
        self._measure: Measure | None = None
        self._cells: CellEncoding | None = None
        self._is_set_up, self._moved = False, 0

    def load_rows(self) -> tuple[Any, Any]:
        """All rows as (x, y), in the user's units. y is None when there is no condition."""
        raise NotImplementedError(f"{type(self).__name__} must override load_rows.")

    def load_test_rows(self) -> tuple[Any, Any] | None:
        """Override this to bring test rows of your own. All of `load_rows` then trains."""
        return None

    def fit_encodings(self, rows: RawRows) -> Encodings:
        """The encodings of x and y, fitted on the training rows alone."""
        x = fit_values(rows.x)
        return x, fit_condition(rows.y, x)

    def cell_encoding(self) -> CellEncoding:
        """The cells and rules of a table, which a TableGAN trains on."""
        self.setup()
        dense = self._fitted[0]
        if not isinstance(dense, TableEncoding):
            raise InputError(
                "TableGAN needs a table: a DataFrame or a file, not an array or loader."
            )
        if self._cells is None:
            from lgan.encoding.cell_fitting import fit_cells

            groups = None if self.train_groups is None else self.train_groups.numpy()
            kinds, bounds = (getattr(self, name, None) for name in ("kinds", "bounds"))
            self._cells = fit_cells(self.loaded[0].x, dense, kinds, bounds, groups, self.rules)
        return self._cells

    @property
    def classes(self) -> int:
        """How many classes there are, if the rows are images and their condition is a class."""
        self.setup()
        y = self.y_encoding
        is_class = isinstance(y, LabelEncoding) and y.number is None
        return y.shape[0] if y and is_class and isinstance(self.x_encoding, ImageEncoding) else 0

    @property
    def has_own_conditions(self) -> bool:
        """Whether the user gave conditions. Found labels and simulated measurements don't count."""
        self.setup()
        return self.loaded[0].y is not None and not self.found_labels

    @property
    def measured(self) -> bool:
        """Whether the conditions are simulated by `measure_with`."""
        return self._measure is not None

    @property
    def augments(self) -> bool:
        """Whether reading a training row gives another version of it each time."""
        return isinstance(self.raw_train.x, LazyArray) and self.raw_train.x.is_random

    def measure_with(self, measure: Measure | None) -> None:
        """Simulate the condition of each image, or stop doing so.

        `measure(x, generator)` maps float32 images (n, C, H, W) in the user's units to their
        measurements (n, ...). A split has one fixed measurement a row, and a batch has new ones.
        """
        before = self._measure, self._adopted
        if measure is None and self.measured:
            self._adopted = None
        self._measure = measure
        if self._is_set_up:
            try:
                self._encode_splits()
            except Exception:
                self._measure, self._adopted = before
                self._encode_splits()
                raise

    def adopt_encodings(self, x: Encoding, y: Encoding | None) -> None:
        """Encode the rows as a trained model expects them, instead of fitting new encodings."""
        self._adopted = x, y
        if self._is_set_up:
            self._encode_splits()

    def view(self, encodings: Encodings | None, measure: Measure | None = None) -> Self:
        """These rows as a model sees them: a copy with its encodings, measured by its operator.

        Measurements that the user brings, in pairs with their images, are used as they are.
        """
        self.setup()
        measure = None if self.has_own_conditions or measure == self._measure else measure
        own = [e and e.describe() for e in (self.x_encoding, self.y_encoding)]
        if encodings is not None and own == [e and e.describe() for e in encodings]:
            encodings = None
        if encodings is None and measure is None:
            return self
        view = copy.copy(self)
        if encodings is not None:  # Copies stay on the CPU with the rows, wherever the model goes.
            x, y = encodings
            view._adopted = restore_encoding(x.describe()), y and restore_encoding(y.describe())
        view._measure = measure or self._measure
        view._encode_splits()
        return view

    def seen_by(self, model: Model) -> Self:
        return self.view((model.x_encoding, model.y_encoding), model.measure)

    def setup(self, stage: str | None = None) -> None:
        """Load, split and encode the rows. It needs no trainer, and later calls do nothing."""
        if self._is_set_up:
            return
        rows = pair_rows(*self.load_rows())
        if len(rows.x) < 2:
            found = "only one row" if len(rows.x) else "no rows"
            raise InputError(f"The data has {found}. Give at least 2, one for each example.")
        try:
            self._fitted = self._split(rows)
            self._encode_splits()
        except InputError:
            if self.measured or isinstance(rows.x, LazyArray):
                raise
            # That error counted rows within a split. On all rows, it gives the user's numbers.
            self.x_encoding, self.y_encoding = self._adopted or self._fit(rows)
            self.encode(rows, 0, "check")
            raise
        self._is_set_up = True

    def summary(self) -> list[str]:
        """Lines that say how each column was read, and how many rows train and test."""
        self.setup()
        lines = [f"Generated: {line}" for line in self.x_encoding.summary()]
        if self.y_encoding is not None:
            lines += [f"Given: {line}" for line in self.y_encoding.summary()]
        return [*lines, self.split_in_words()]

    def split_in_words(self) -> str:
        held = 0 if self.train_validation is None else int(self.train_validation.sum())
        words = f"Rows: {len(self.train.x) - held:,} to train, "
        words += f"{held:,} to validate, " * bool(held) + f"{len(self.test.x):,} to test"
        words += ", with each group kept whole" * (self.test_groups is not None)
        if self._moved > len(self.test.x) / 10:
            words += (
                f". {self._moved:,} more can't test, having a level or a hole that no other has"
            )
        return words

    def unstated_groups(self) -> list[str]:
        """The columns that show the rows to be grouped, if the split takes no account of that."""
        self.setup()
        is_stated = self.train_groups is not None or self.groups is not None
        if is_stated or isinstance(self.x_encoding, ImageEncoding):
            return []
        return recurring_columns(self.loaded[0])

    def fingerprint(self) -> str:
        """A hash of the training rows, which changes when they do."""
        self.setup()
        return self.loaded[0].digest() + self.validation_digest()

    def validation_digest(self) -> str:
        held = self.train_validation
        return "" if held is None else RawRows(held, None).digest()

    def batch(self, step: int, index: Tensor | None = None) -> Rows:
        """The training rows at `index`, or 256 random ones, as this step sees them."""
        index = self._random_rows(step) if index is None else index
        if not (self.measured or self.augments) or not index.numel():
            x, y, _ = self.train
            return Rows(x[index], None if y is None else y[index], index)
        rows = self.draw_rows(index.flatten(), step)
        if self._measure is not None:
            random = random_stream(self.seed, step, "batch measurements")
            rows = RawRows(rows.x, take_measurements(self._measure, rows.x, random))
        x, y, _ = self.encode(rows if self.y_encoding else RawRows(rows.x, None), step, "batch")
        return Rows(
            x.unflatten(0, index.shape), y if y is None else y.unflatten(0, index.shape), index
        )

    def draw_rows(self, index: Tensor, step: int) -> RawRows:
        """The loaded training rows at `index`, as this step sees them."""
        return self.loaded[0].take(index)

    def train_dataloader(self) -> Batches:
        return Batches(self, self._current_batch, STEPS_PER_EPOCH)

    def val_dataloader(self) -> Batches:
        """It is empty, until a module puts in the rows that it has held out."""
        return Batches(self, None, 1)

    def predict_dataloader(self) -> Batches:
        return self.test_dataloader()

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        if device.type == "cpu":  # Rows are made there, and Lightning's search for tensors is slow.
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def test_dataloader(self) -> Batches:
        if not len(self.test.x):
            raise InputError(
                "No rows were held out for testing. Give more rows, or raise test_fraction."
            )
        return Batches(self, self._test_batch, 1)

    def encode(self, rows: RawRows, step: int, stream: str) -> Rows:
        """Encode raw rows. Encodings may jitter discrete values, so each use has its own seed."""
        if self.y_encoding is None and rows.y is not None:
            raise InputError("The model was trained without conditions, but this data has them.")
        if self.y_encoding is not None and rows.y is None:
            raise InputError("The model is conditional, but this data has no conditions.")
        x_seed, y_seed = (stream_seed(self.seed, step, f"{stream} {side}") for side in "xy")
        lazy = isinstance(rows.x, LazyArray)
        x = _encode(self.x_encoding, rows.x, x_seed, lazy)
        y = None if self.y_encoding is None else _encode(self.y_encoding, rows.y, y_seed, lazy)
        return Rows(x, y, torch.arange(len(x)))

    def _fit(self, rows: RawRows) -> Encodings:
        if self.standardize:
            return self.fit_encodings(rows)
        if getattr(self, "bounds", None) is not None or getattr(self, "kinds", None):
            raise InputError(
                "standardize=False leaves the rows as they are: drop bounds and kinds."
            )
        return identity_encodings(rows)

    def _split(self, rows: RawRows) -> Encodings:
        """Set the raw splits, and return the encodings of the training rows.

        Adopted encodings play no part, so that a later test sees the split that training saw.
        """
        groups = find_groups(rows, self.groups, getattr(self, "kinds", None))
        own, held = self.load_test_rows(), None
        fraction = self.test_fraction if own is None else 0.0
        if self.validation_rows is None:
            is_test = choose_test_rows(len(rows.x), fraction, self.seed, groups)
        else:  # Groups that were only found yield to the user's split.
            stated = None if self.groups is None else groups
            split = split_as_stated(rows, self.validation_rows, stated, fraction, self.seed)
            held, is_test = split.validation | split.test, split.test
            self.time_column = split.time_column or self.time_column
        self._moved = 0
        if own is not None:
            self.loaded = rows, pair_rows(*own)
            self.train_groups, self.train_validation = groups, held
            return self._fit(rows)
        while True:
            train, test = (~is_test).nonzero()[:, 0], is_test.nonzero()[:, 0]
            self.loaded = rows.subset(train), rows.subset(test)
            if groups is not None:
                are_new = not torch.isin(groups[test], groups[train]).any()
                self.train_groups, self.test_groups = (
                    groups[train],
                    groups[test] if are_new else None,
                )
            self.train_validation = None if held is None else held[train]
            encodings = self._fit(self.loaded[0])
            # The only rows of a rare category have to train, or the model couldn't know it.
            if not (stranded := unencodable_rows(rows, test, encodings)):
                return encodings
            self._moved += len(stranded)
            is_test[stranded if groups is None else torch.isin(groups, groups[stranded])] = False

    def _encode_splits(self) -> None:
        self.x_encoding, self.y_encoding = self._adopted or self._fitted
        self.raw_train, self.raw_test = self.loaded
        if self._measure is not None:
            self._measure_splits(self._measure)
        elif self.found_labels and self.y_encoding is None:
            self.raw_train, self.raw_test = (RawRows(rows.x, None) for rows in self.loaded)
        self.train = self.encode(self.raw_train, 0, "train")
        self.test = self.encode(self.raw_test, 0, "test")

    def _measure_splits(self, measure: Measure) -> None:
        if self.raw_train.y is not None and not self.found_labels:
            raise InputError(
                "This data has conditions of its own, so it can't be measured with an operator. "
                "Leave given out, or use a module that takes conditions, such as KernelScoreGAN."
            )
        if not isinstance(self.x_encoding, ImageEncoding):
            raise InputError(
                "An operator measures images (N, C, H, W), but a row here has shape "
                f"{self.x_encoding.shape}. Give grey images a channel axis."
            )
        train = MeasuredRows(self.raw_train.x, measure, self.seed, "train")
        test = MeasuredRows(self.raw_test.x, measure, self.seed, "test", train.shape[1:])
        self.raw_train, self.raw_test = RawRows(train.images, train), RawRows(test.images, test)
        adopted = self._adopted and self._adopted[1]
        if not (isinstance(adopted, ImageEncoding) and adopted.row_shape == train.shape[1:]):
            self.y_encoding = fit_values(train, given=True)

    def _random_rows(self, step: int) -> Tensor:
        generator = random_stream(self.seed, step, "batch rows")
        return torch.randint(len(self.train.x), (DEFAULT_BATCH_SIZE,), generator=generator)

    def _current_batch(self) -> Rows:
        if self.trainer is None:
            raise InputError("train_dataloader needs a Trainer. Without one, call batch(step).")
        return self.batch(self.trainer.global_step)

    def _test_batch(self) -> Rows:
        return self.test


def _encode(encoding: Encoding, values: Any, seed: int, may_be_lazy: bool) -> Tensor:
    if not len(values):
        return torch.empty(0, *encoding.shape, dtype=torch.float32)
    is_class = isinstance(encoding, LabelEncoding) and isinstance(values, np.ndarray)
    is_wide = may_be_lazy and is_class and len(values) * encoding.shape[0] > MOST_ONE_HOT_VALUES
    if isinstance(values, LazyArray) or is_wide:
        return cast(Tensor, EncodedRows(values, encoding))
    return encoding.encode(values, seed=seed)
