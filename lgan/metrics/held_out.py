"""Sets a trained model beside its data. Tests, reports and figures all come here.

`field_of` is the one place where the evaluation asks whether a model makes columns or images.
"""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lgan.encoding import CellEncoding, ImageEncoding, Tabular
from lgan.errors import InputError
from lgan.metrics import conditional, unconditional
from lgan.metrics.broken_rules import check_array_rules, check_rules
from lgan.metrics.features import Features, read_rows, read_thumbnails
from lgan.metrics.images import uncertain_pixels
from lgan.metrics.inputs import some_rows
from lgan.metrics.predictions import Predicted, evaluate_predicted
from lgan.metrics.tables import MOST_COMPARED, MOST_VALUES, tables_of
from lgan.model import Model
from lgan.model.blocks import gather
from lgan.model.columns import decoded_columns

if TYPE_CHECKING:
    from lgan.data import DataModule

FEWEST_SAMPLES, RULED_ROWS = 3_000, 2_000
MOST_DRAWS = 1_000
FEWEST_CASES = 2
# Of the images that a test generates, which are its main cost, a figure takes this share.
QUICK_SHARE = 0.25
IMAGE_DRAWS, MOST_IMAGE_CASES = 32, 250


def evaluate_model(
    model: Model, data: "DataModule", seed: int = 0, features: Features | None = None
) -> dict[str, float]:
    """The metrics that suit the model, on the data's test rows.

    A model with no condition is judged on independent draws, in encoded units, where all columns
    count alike: see `evaluate_samples` and `evaluate_images`. So is a model of images with classes.
    `features` replaces the network behind the Frechet distance, and is given float32 batches in the
    user's units.

    Any other model is scored in the user's units, with dates in days and durations in seconds: see
    `evaluate_conditional`. A category gets the `accuracy` of its likeliest level, beside
    `accuracy_expected`, and `brier`, summed over levels, with `brier_skill`. Missing is one more
    level. A number that can be missing is scored where the truth is known, against the draws that
    aren't missing, and `missing` and `missing_real` give the shares. Images get
    `evaluate_image_posterior`, with 32 draws for up to 250 cases, or 50 million values drawn.
    """
    data = data.seen_by(model)
    unconditional.require_held_out(data.test.x)
    field = field_of(model, data, seed)
    is_predicted = not is_generator(model, data)
    results = field.score_predictions() if is_predicted else field.score_samples(features)
    return results | {f"recurring/{name}": 1.0 for name in data.unstated_groups()}


def field_of(model: Model, data: "DataModule", seed: int = 0) -> "Field":
    return (ImageField if makes_images(model) else Field)(model, data, seed)


def makes_images(model: Model) -> bool:
    return isinstance(model.x_encoding, ImageEncoding)


def is_generator(model: Model, data: "DataModule") -> bool:
    """A class says too little about an image to score against it, so that makes a generator."""
    return not model.conditional or data.classes > 0


def is_image_posterior(model: Model, data: "DataModule") -> bool:
    return makes_images(model) and not is_generator(model, data)


class Field:
    """What a model generates: how it is drawn beside the data's rows, and how it is scored.

    This one is the columns of a table or an array.
    """

    read: unconditional.Reader = staticmethod(read_rows)

    def __init__(self, model: Model, data: "DataModule", seed: int) -> None:
        self.model, self.data, self.seed = model, data, seed

    def draws(self, n: int, y: Tensor | None) -> Tensor:
        """(rows, n, ...) in the user's units, on the CPU. Without y there is one row."""
        # Real rows are independent. Stratified samples would beat the floors that those set.
        blocks = self.model.encoded_blocks(n, y, self.seed, independent=True)
        rows = 1 if y is None else len(y)
        decoded = (self._decode(block).flatten(0, 1) for _, block in blocks)
        return gather(decoded, rows * n).unflatten(0, (rows, n))

    def generated(self, count: int) -> tuple[Tensor, Tensor | None]:
        """Samples that were rounded and encoded as real rows are, and their conditions, if any."""
        x, y, _ = self.data.train
        if y is not None:
            rows = some_rows(x, count, self.seed, "generated classes")
            y = y[rows[torch.arange(count) % len(rows)]]
        return self._encode(self.draws(count if y is None else 1, y).flatten(0, 1)), y

    def predicted(self, quick: bool = False) -> Predicted:
        """Draws at as many held-out conditions as can be scored in seconds, and their truth.

        `quick` takes fewer where drawing is the main cost, as it is for images.
        """
        encoding, enough = self.model.x_encoding, conditional.ENOUGH_DRAWS
        budget = conditional.MAX_CONDITIONAL_VALUES // math.prod(encoding.shape)
        index, y = self._cases(budget // enough)
        samples = self.draws(max(enough, min(MOST_DRAWS, budget // len(index))), y).flatten(2)
        # Decoding the encoded truth would pull it inside the model's bounds, and hide those misses.
        truth = encoding.read(self.data.raw_test.take(index).x).flatten(1)
        groups = None if self.data.test_groups is None else self.data.test_groups[index]
        return Predicted(samples, truth.to(samples.dtype), decoded_columns(encoding), groups)

    def ranked(self, predicted: Predicted) -> tuple[Tensor, Tensor, Tensor]:
        """Draws (rows, draws, values), the truth, and which values say anything of calibration."""
        samples, truth, *_ = predicted.numbers(self.seed)
        # Constant columns would pass whatever the model does, and hide the others.
        varies = (samples != samples[:1, :1]).any(1).any(0)
        return samples, truth.nan_to_num(), ~truth.isnan() & (varies | ~varies.any())

    def score_samples(self, features: Features | None) -> dict[str, float]:
        data, encoding = self.data, self.model.x_encoding
        count = min(max(len(data.train.x), FEWEST_SAMPLES), MOST_COMPARED)
        count = min(count, MOST_VALUES // math.prod(encoding.shape))
        samples = encoding.present(self.draws(count, None)[0])
        sets = samples, data.raw_train.x, data.raw_test.x
        groups = (data.train_groups, data.test_groups)
        tables = tables_of(decoded_columns(encoding), encoding.read, sets, self.seed, groups)
        tables = tables._replace(are_alike=data.train_validation is None)
        tables = tables.without(data.time_column)  # No sample can be as late as the test rows.
        points = encoding.encode(samples, self.seed), data.train.x, data.test.x
        results = unconditional.evaluate_rows(points, tables, self.seed)
        if not isinstance(encoding, Tabular):
            return results | check_array_rules(tables)
        if isinstance(encoding, CellEncoding):
            return results | check_rules(samples, data.raw_train.x, encoding)
        return results | self._rules([samples], [_modelled(data.raw_train.x, encoding)])

    def score_predictions(self) -> dict[str, float]:
        results = evaluate_predicted(self.predicted(), self.seed)
        data, x, y = self.data, self.model.x_encoding, self.model.y_encoding
        if not (isinstance(x, Tabular) and isinstance(y, Tabular)):
            return results
        # A rule may tie a target to a condition, as when one date follows another.
        index, encoded = self._cases(RULED_ROWS)
        drawn, given = x.present(self.draws(1, encoded)), data.raw_test.take(index).y
        real = [_modelled(*pair) for pair in zip(data.raw_train, (x, y), strict=True)]
        return results | self._rules([drawn, _modelled(given, y)], real)

    def _rules(self, samples: list[Any], real: list[Any]) -> dict[str, float]:
        """Of tables that come in parts, side by side. The user may have asked for no search."""
        import pandas as pd

        joined = [
            pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
            for parts in (samples, real)
        ]
        is_searched = self.data.rules is True and joined[0].columns.is_unique
        return check_rules(*joined) if is_searched else {}

    def _cases(self, count: int) -> tuple[Tensor, Tensor]:
        """The positions and conditions of some held-out rows."""
        x, y, _ = self.data.test
        if y is None or not len(x):
            raise InputError("There are no held-out rows with conditions. Raise test_fraction.")
        index = some_rows(x, max(FEWEST_CASES, count), self.seed, "predicted rows")
        return index, y[index]

    def _decode(self, encoded: Tensor) -> Tensor:
        return self.model.decode(encoded)

    def _encode(self, decoded: Tensor) -> Tensor:
        encoding = self.model.x_encoding
        return encoding.encode(encoding.present(decoded), self.seed)


class ImageField(Field):
    """Images, which may be read lazily. They stay in float32, as sets of them are large."""

    read = staticmethod(read_thumbnails)

    def __init__(self, model: Model, data: "DataModule", seed: int) -> None:
        super().__init__(model, data, seed)
        assert isinstance(data.x_encoding, ImageEncoding)
        self.encoding = data.x_encoding.on_cpu()

    def _decode(self, encoded: Tensor) -> Tensor:
        return self.model.decode(encoded).float()

    def _encode(self, decoded: Tensor) -> Tensor:
        for block in decoded.split(16):  # In place, so that the set is never held twice.
            block.copy_(self.encoding.from_units(block))
        return decoded

    def predicted(self, quick: bool = False) -> Predicted:
        fitting = unconditional.MAX_SET_VALUES / (IMAGE_DRAWS * math.prod(self.encoding.shape))
        index, y = self._cases(
            round(min(MOST_IMAGE_CASES, fitting) * (QUICK_SHARE if quick else 1))
        )
        truth = self.encoding.to_units(self.data.test.x[index])
        return Predicted(self.draws(IMAGE_DRAWS, y), truth, [])

    def ranked(self, predicted: Predicted) -> tuple[Tensor, Tensor, Tensor]:
        return uncertain_pixels(predicted.samples, predicted.truth, self.encoding.span)

    def score_samples(self, features: Features | None) -> dict[str, float]:
        train, test, encoding = self.data.train, self.data.test, self.encoding
        if min(len(train.x), len(test.x)) < 2:  # One image has no covariance.
            return {"rows": float(len(test.x))}
        samples, y = self.generated(unconditional.row_limit(encoding.shape))
        labels = None if y is None else unconditional.Labels(*map(classes_of, (y, train.y, test.y)))
        network = None if features is None else lambda images: features(encoding.to_units(images))
        return unconditional.evaluate_images(samples, train.x, test.x, self.seed, network, labels)

    def score_predictions(self) -> dict[str, float]:
        samples, truth, *_ = self.predicted()
        return conditional.evaluate_image_posterior(samples, truth, self.encoding.span)


def _modelled(values: Any, encoding: Tabular) -> Any:
    return encoding.as_table(values)[[column.name for column in encoding.columns]]


def classes_of(y: Tensor | None) -> Tensor:
    """The class (rows,) of each encoded label, read in blocks since y may be lazy."""
    assert y is not None
    return torch.cat([y[block].argmax(1) for block in torch.arange(len(y)).split(4096)])
