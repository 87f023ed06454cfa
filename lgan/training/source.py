"""A module's own view of its rows, whether an lgan DataModule or any loader brings them."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lgan.data import DataModule, Rows
from lgan.data.batches import Batches
from lgan.data.groups import shuffled_groups
from lgan.data.loaders import LoaderRows, is_label, unpack
from lgan.data.measured import Measure, take_measurements
from lgan.data.seeding import seeded_globals
from lgan.data.splitting import FEWEST_HELD_OUT, Split
from lgan.encoding import ArrayEncoding, CellEncoding, Encoding, ImageEncoding
from lgan.encoding.cells import refuse_other_rows
from lgan.errors import InputError
from lgan.latents.embedding import Embedding, principal_embedding
from lgan.model import Model
from lgan.nets import is_image
from lgan.randomness import random_stream
from lgan.ranks import Ranks
from lgan.recipes.sizes import most_judged, rows_within


class Source:
    """The training rows in a model's encodings, of which some are held out.

    Attributes:
        data: A view, so the user's DataModule is never changed.
        loader_rows: The global batch of the user's loader. None if the module draws its own.
    """

    def __init__(self, data: DataModule, seed: int, held_out: int, ranks: int = 1) -> None:
        self.data, rows = data, len(data.train.x)
        self.x, self.y, _ = data.train
        if isinstance(data, LoaderRows):
            self.loader_rows: int | None = data.batch_rows * ranks
            held_out, order = data.held_out, torch.arange(rows).roll(data.held_out)
        else:
            self.loader_rows = None
            random = random_stream(seed, 0, "validation split")
            if (is_held := data.train_validation) is not None:
                # Validation rows beyond those that are scored stay out of training too.
                held, rest = is_held.nonzero()[:, 0], (~is_held).nonzero()[:, 0]
                held, rest = (at[torch.randperm(len(at), generator=random)] for at in (held, rest))
                order = torch.cat([held[:held_out], rest])
            elif data.train_groups is None:
                order = torch.randperm(rows, generator=random)
            else:
                order, held_out = shuffled_groups(data.train_groups, held_out, random)
        self.split = Split(order, held_out if FEWEST_HELD_OUT <= held_out < rows else 0)

    def take(self, index: Tensor, like: Tensor) -> Rows:
        """These rows, on the device and in the precision of `like`."""
        y = None if self.y is None else self.y[index].to(like)
        return Rows(self.x[index].to(like), y, index.to(like.device))

    def held_out_rows(self, like: Tensor) -> Rows:
        """Those that are scored: all of them, unless they are large images."""
        index = self.split.held
        if is_image(self.x.shape[1:]):
            index = index[: most_judged(self.x.shape[1:])]
        if self.y is not None:
            index = index[: rows_within(self.y.shape[1:], 2**24, 32)]
        return self.take(index, like)

    def sample(self) -> Rows:
        """The rows that aren't held out, or of images as many as fit in a small memory."""
        index = self.split.rest
        for shape in (self.x.shape[1:], self.y is not None and self.y.shape[1:]):
            index = index[: rows_within(shape)] if shape and is_image(shape) else index
        return self.take(index, torch.empty(0, dtype=torch.float32))

    @cached_property
    def pca(self) -> Embedding:
        return principal_embedding(self.for_pca())

    def for_pca(self) -> Tensor:
        shape, index = self.x.shape[1:], self.split.rest if self.loader_rows else self.split.order
        if is_image(shape):
            return self.x[index[: rows_within(shape, 2**20)]]
        return self.x[index] if self.loader_rows else self.x

    @cached_property
    def x_units(self) -> tuple[Tensor, float] | None:
        """The centre and scale of x, if it is in units of its own that are far from 1."""
        if not is_identity(self.data.x_encoding):
            return None
        x = self.sample().x.flatten(1)
        centre, scale = x.mean(0), float(x.var(0, correction=0).mean().sqrt()) or 1.0
        return (centre, scale) if _is_far_from_unit(centre, torch.tensor(scale)) else None

    @cached_property
    def y_is_unscaled(self) -> bool:
        if not is_identity(self.data.y_encoding):
            return False
        y = self.sample().y
        assert y is not None
        scale = y.std(0, correction=0)
        return _is_far_from_unit(y.mean(0), scale[scale > 0])


def _is_far_from_unit(centre: Tensor, scale: Tensor) -> bool:
    return bool((centre.abs() > 3).any() or (scale < 0.2).any() or (scale > 5).any())


def is_identity(encoding: Encoding | None) -> bool:
    """Whether the encoding leaves rows in their own units."""
    if isinstance(encoding, ImageEncoding):
        return not encoding.shift.any() and bool((encoding.scale == 1).all())
    return isinstance(encoding, ArrayEncoding) and all(
        (spec.centre, spec.scale, spec.grid) == (0, 1, 0) for spec in encoding.specs
    )


def training_data(trainer: Any, seed: int, validates: bool, ignore_labels: bool) -> DataModule:
    """The lgan DataModule behind the fit's loader, or else a sample of that loader's rows."""
    # The networks are sized to the rows, and Lightning has no public way to a loader this early.
    loop = trainer.fit_loop
    train, validation = loop._data_source, loop.epoch_loop.val_loop._data_source
    loader = train.dataloader()
    if isinstance(loader, Batches):
        if trainer.overfit_batches:
            raise InputError(
                "overfit_batches doesn't apply to an lgan DataModule. Give it fewer rows."
            )
        return loader.data
    held = validation.dataloader() if validates and validation.is_defined() else None
    if isinstance(held, Batches):
        held = None
    elif isinstance(held, list | tuple) and held and hasattr(held[0], "dataset"):
        held = held[0]
    hooks = getattr(trainer, "datamodule", None) or trainer.lightning_module

    def transform(batch: Any) -> Any:
        return hooks.on_after_batch_transfer(hooks.on_before_batch_transfer(batch, 0), 0)

    with seeded_globals(seed):
        return LoaderRows(loader, held, transform, ignore_labels)


def refuse_lost_rows(data: DataModule) -> None:
    """A trained model keeps its bounds, and could never sample new rows that lie past them."""
    encoding = data.x_encoding
    if isinstance(encoding, CellEncoding):
        return refuse_other_rows(data.raw_train.x, encoding)
    rows = data.train.x[torch.arange(len(data.train.x))[: rows_within(encoding.shape, 2**20)]]
    lost = ((encoding.constrain(rows) - rows).abs() > 0.1).flatten(1).any(1).float().mean()
    if lost > 0.01:
        raise InputError(
            f"{lost:.0%} of the new rows lie outside the bounds of the trained model, which can't "
            "change. Fit a new model, or give the first fit bounds that cover both."
        )


class LoaderBatches:
    """Turns the batches of a user's loader into the encoded rows that a model trains on."""

    def __init__(self, model: Model, measure: Measure | None) -> None:
        self._model, self._measure = model, measure
        self._x, self._y = model.x_encoding, model.y_encoding
        self._as_they_are = is_identity(self._x), is_identity(self._y)

    def __call__(self, batch: Any, ranks: Ranks, random: torch.Generator) -> Rows:
        x, y = (part if part is None else ranks.concatenate(part) for part in unpack(batch))
        assert x is not None
        if self._measure is not None and (y is None or is_label(y)):
            y = torch.from_numpy(take_measurements(self._measure, x, random))
        if (y is None) != (self._y is None):
            need = "needs conditions" if y is None else "takes no conditions"
            raise InputError(f"The model {need}, unlike this loader's batches.")
        seed = int(torch.randint(2**31, (), generator=random))
        if y is not None and self._y is not None:
            y = self._encode(y, self._y, self._as_they_are[1], seed)
        x = self._encode(x, self._x, self._as_they_are[0], seed)
        return Rows(x, y, torch.arange(len(x)))

    def _encode(self, values: Tensor, encoding: Encoding, as_it_is: bool, seed: int) -> Tensor:
        if not as_it_is or values.shape[1:] != encoding.shape:
            values = encoding.on_cpu().encode(values, seed)
        return values.to(self._model.latent.temperature)
