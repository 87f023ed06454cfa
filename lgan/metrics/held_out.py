"""Evaluates a trained model on its held-out rows. Tests and reports both come here."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from lgan.encoding.column import SECONDS_PER_DAY, Column
from lgan.errors import InputError
from lgan.metrics import evaluation
from lgan.metrics.features import Features
from lgan.metrics.held_out_images import evaluate_image_model, makes_images
from lgan.metrics.inputs import subsample
from lgan.model import Model
from lgan.model.columns import decoded_columns, level_codes, level_shares
from lgan.randomness import random_stream

if TYPE_CHECKING:
    from lgan.data import DataModule

MOST_DRAWS = 1_000
FEWEST_SAMPLES = 1_000


class Predicted(NamedTuple):
    """Decoded samples (rows, draws, columns) beside the truth (rows, columns). NaN is missing."""

    samples: Tensor
    truth: Tensor
    columns: list[Column]

    def only(self, chosen: list[int]) -> "Predicted":
        columns = [self.columns[at] for at in chosen]
        return Predicted(self.samples[..., chosen], self.truth[:, chosen], columns)

    def categories(self) -> list[tuple[Tensor, Tensor]]:
        """For each category that can vary, probabilities (rows, levels) and true codes (rows,)."""
        found = [
            (level_shares(self.samples[..., at], column), level_codes(self.truth[:, at], column))
            for at, column in enumerate(self.columns)
            if column.kind == "category"
        ]
        varying = [pair for pair in found if pair[0].shape[1] > 1]
        return varying if varying or len(found) < len(self.columns) else found

    def numbers(self, seed: int = 0) -> "Predicted":
        """The columns that can be scored as numbers, with dates in days and no missing draw."""
        usable = (~self.truth.isnan()).any(0) & (~self.samples.isnan()).flatten(0, 1).any(0)
        samples, truth, columns = self.only(
            [at for at, c in enumerate(self.columns) if c.kind != "category" and usable[at]]
        )
        for at, column in enumerate(columns):
            if column.kind != "number":
                unit = column.seconds_per_unit / (SECONDS_PER_DAY if column.kind == "date" else 1)
                samples[..., at] *= unit
                truth[:, at] *= unit
            if column.missing_share:
                samples[..., at] = _filled(samples[..., at], seed)
        return Predicted(samples, truth, columns)


def evaluate_model(
    model: Model, data: "DataModule", seed: int = 0, features: Features | None = None
) -> dict[str, float]:
    """The metrics that suit the model, on data that is set up with the model's encodings.

    Unconditional samples are compared in encoded units, where all columns count alike. Conditional
    ones are scored in the user's units. `features` replaces the network behind the Frechet distance
    of generated images, and is given float32 batches in the user's units.
    """
    if makes_images(model):
        return evaluate_image_model(model, data, seed, features)
    if model.conditional:
        return evaluate_predicted(predict_held_out(model, data, seed), seed)
    # As many as training rows, which set the floor, so that no subsampling adds noise to either.
    count = min(max(len(data.train.x), FEWEST_SAMPLES), evaluation.MAX_CLOUD_ROWS)
    samples = rounded_samples(model, count, seed)
    return evaluation.evaluate_samples(samples, data.train.x, data.test.x, seed)


def rounded_samples(model: Model, n: int, seed: int) -> Tensor:
    """Encoded samples that went through the user's units, as real rows have."""
    decoded = model.decode(model.encoded_samples(n, None, seed)[0])
    return model.x_encoding.encode(model.x_encoding.present(decoded), seed)


def predict_held_out(model: Model, data: "DataModule", seed: int = 0) -> Predicted:
    """Samples at as many held-out conditions as can be scored in seconds."""
    x, y, index = data.test
    if y is None or not len(x):
        raise InputError("There are no held-out rows with conditions. Raise test_fraction.")
    budget = evaluation.MAX_CONDITIONAL_VALUES // x[0].numel()
    index = subsample(index, max(2, budget // evaluation.ENOUGH_DRAWS), seed, "predicted rows")
    draws = max(evaluation.ENOUGH_DRAWS, min(MOST_DRAWS, budget // len(index)))
    samples = model.decode(model.encoded_samples(draws, y[index], seed)).flatten(2)
    # Decoding the encoded truth would pull it inside the model's bounds, and hide those misses.
    truth = model.x_encoding.read(data.raw_test.take(index).x).flatten(1)
    return Predicted(samples, truth.to(samples.dtype), decoded_columns(model.x_encoding))


def evaluate_predicted(predicted: Predicted, seed: int = 0) -> dict[str, float]:
    """Score numbers and dates where the truth is known, and categories by their probabilities."""
    results = {"rows": float(len(predicted.truth))}
    samples, truth, columns = predicted.numbers(seed)
    if columns:
        known = ~truth.isnan()
        if not (rows := known.any(1)).all():
            samples, truth, known = samples[rows], truth[rows], known[rows]
        results |= evaluation.evaluate_conditional(samples, truth, seed, known)
    if categories := predicted.categories():
        results |= _score_categories(categories, predicted.samples.shape[1])
    optional = [
        at for at, c in enumerate(predicted.columns) if c.missing_share and c.kind != "category"
    ]
    if optional:
        samples, truth, _ = predicted.only(optional)
        results["missing"] = float(samples.isnan().double().mean())
        results["missing_real"] = float(truth.isnan().double().mean())
    return results


def _filled(draws: Tensor, seed: int) -> Tensor:
    """Replace missing draws (rows, draws) by others of their row, or of any row if it has none."""
    missing = draws.isnan()
    noise = torch.rand(draws.shape, generator=random_stream(seed, 0, "fill"), dtype=torch.float64)
    counts, pool = (~missing).sum(1, keepdim=True), draws[~missing]
    own = draws.sort(1).values.gather(1, (noise * counts).long())  # NaN sorts last.
    return draws.where(~missing, own.where(counts > 0, pool[(noise * len(pool)).long()]))


def _score_categories(categories: list[tuple[Tensor, Tensor]], draws: int) -> dict[str, float]:
    hits, confidences, briers, relative = [], [], [], []
    for shares, codes in categories:
        confidence, likeliest = shares.max(1)
        hits.append((likeliest == codes).double())
        confidences.append(confidence)
        # The chance that two distinct draws agree keeps the score unbiased for few draws.
        agreement = (draws * shares.square().sum(1) - 1) / (draws - 1)
        briers.append(1 - 2 * shares.gather(1, codes[:, None])[:, 0] + agreement)
        counts, rows = codes.bincount(), len(codes)
        if counts.max() < rows:
            ignoring = 1 - int((counts * (counts - 1)).sum()) / (rows * (rows - 1))
            relative.append(briers[-1] / ignoring)
    results = {
        "accuracy": torch.cat(hits).mean(),
        "accuracy_expected": torch.cat(confidences).mean(),
        "brier": torch.cat(briers).mean(),
    }
    if relative:
        results |= evaluation.skill("brier", torch.stack(relative).mean(0))
    return {name: float(value) for name, value in results.items()}
