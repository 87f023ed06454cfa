"""Scores a conditional model's columns, each as its kind asks: numbers, dates or categories."""

from typing import NamedTuple

import torch
from torch import Tensor

from lgan.encoding.column import SECONDS_PER_DAY, Column
from lgan.metrics.chance import count_groups
from lgan.metrics.conditional import evaluate_conditional, skill
from lgan.metrics.probabilities import check_probabilities
from lgan.metrics.shares import check_shares
from lgan.metrics.tables import MOST_COLUMNS, Tables, Values
from lgan.model.columns import level_codes, level_shares
from lgan.randomness import random_stream

SHARED_DRAWS = 10


class Predicted(NamedTuple):
    """Decoded samples (rows, draws, columns) beside the truth (rows, columns). NaN is missing.

    Images keep their shape, and have no columns.
    """

    samples: Tensor
    truth: Tensor
    columns: list[Column]
    groups: Tensor | None = None

    def only(self, chosen: list[int]) -> "Predicted":
        columns = [self.columns[at] for at in chosen]
        return Predicted(self.samples[..., chosen], self.truth[:, chosen], columns, self.groups)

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
        samples, truth, columns, groups = self.only(
            [at for at, c in enumerate(self.columns) if c.kind != "category" and usable[at]]
        )
        for at, column in enumerate(columns):
            if column.kind != "number":
                unit = column.seconds_per_unit / (SECONDS_PER_DAY if column.kind == "date" else 1)
                samples[..., at] *= unit
                truth[:, at] *= unit
            if column.missing_share:
                samples[..., at] = _filled(samples[..., at], seed)
        return Predicted(samples, truth, columns, groups)


def evaluate_predicted(predicted: Predicted, seed: int = 0) -> dict[str, float]:
    """Score numbers and dates where the truth is known, and categories by their probabilities."""
    own = None if predicted.groups is None else predicted.groups.numpy()
    results = {"rows": float(len(predicted.truth))} | count_groups(own)
    real = Values(predicted.truth[:, :MOST_COLUMNS].double().numpy(), own)
    drawn = predicted.samples[:, :SHARED_DRAWS, :MOST_COLUMNS].flatten(0, 1).double().numpy()
    results |= check_shares(Tables(predicted.columns[:MOST_COLUMNS], drawn, real.first(0), real))
    samples, truth, columns, groups = predicted.numbers(seed)
    if columns:
        known = ~truth.isnan()
        if not (rows := known.any(1)).all():
            samples, truth, known = samples[rows], truth[rows], known[rows]
            groups = None if groups is None else groups[rows]
        results |= evaluate_conditional(samples, truth, seed, known, groups)
    if categories := predicted.categories():
        results |= _score_categories(categories, predicted.samples.shape[1])
        results |= _calibration(predicted, real.independent / len(real.rows))
    optional = [
        at for at, c in enumerate(predicted.columns) if c.missing_share and c.kind != "category"
    ]
    if optional:
        samples, truth, *_ = predicted.only(optional)
        results["missing"] = float(samples.isnan().double().mean())
        results["missing_real"] = float(truth.isnan().double().mean())
    return {name: float(value) for name, value in results.items()}


def _calibration(predicted: Predicted, worth: float) -> dict[str, float]:
    """Of each category's probabilities. `calibration_error` is that of the worst."""
    chosen = [at for at, column in enumerate(predicted.columns) if column.kind == "category"]
    results: dict[str, float] = {}
    errors, draws = [], predicted.samples.shape[1]
    for at in chosen:
        column = predicted.columns[at]
        shares = level_shares(predicted.samples[..., at], column).double().numpy()
        codes = level_codes(predicted.truth[:, at], column).numpy()
        # A level that no draw has may still be as likely as half a draw.
        chances = shares.clip(0.5 / draws, 1 - 0.5 / draws)
        results |= check_probabilities(column, chances, codes, worth, len(chosen))
        errors.append(results["calibration_error"])
    return results | {"calibration_error": max(errors)}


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
        results |= skill("brier", torch.stack(relative).mean(0))
    return {name: float(value) for name, value in results.items()}
