"""Judges a set of samples against held-out rows, beside what the training rows score.

Only a bounded number of rows is read, so the training set may be of any length.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lgan.errors import ConvergenceError, InputError
from lgan.metrics import classifier, neighbours
from lgan.metrics.divergence import default_eps
from lgan.metrics.features import (
    Features,
    RandomFeatures,
    check_images,
    map_images,
    read_rows,
    read_thumbnails,
)
from lgan.metrics.floors import with_floors
from lgan.metrics.frechet import frechet_distance
from lgan.metrics.inputs import as_clouds, some_rows
from lgan.transport import sinkhorn_divergence

# The rows of a set at some positions, in the form in which their distances are taken.
Reader = Callable[[Any, Tensor], Tensor]

FEWEST_ROWS, MAX_ROWS = 16, 2_000
MAX_SET_VALUES = 50_000_000
MAX_READ_VALUES = 200_000_000
MAX_SEARCHED_ROWS, MAX_SEARCHED_VALUES = 200_000, 20_000_000
MAX_TRANSPORT_ROWS = 1_000
MAX_CLASSIFIED_COLUMNS = 500
NEIGHBOURS = 3


class Labels(NamedTuple):
    """The class (rows,) of each image of each set."""

    samples: Tensor
    train: Tensor
    test: Tensor


def evaluate_samples(
    samples: Tensor, train: Tensor, test: Tensor, seed: int = 0
) -> dict[str, float]:
    """Compare unconditional samples with held-out rows, beside what the training rows score.

    The samples should be independent draws, as real rows are. Up to 2,000 samples and held-out
    rows are scored (1,000 by the divergence), and the classifier sees up to 500 columns, chosen at
    random. Copies are looked for among up to 200,000 training rows or 20 million values.

    Returns:
        `sinkhorn`, `precision` and `recall`, each with a `_floor` that the training rows score;
        `sinkhorn_floor_max`, the highest floor over four deals of the real rows; `sinkhorn_eps`;
        `c2st`; `copy_rate`; `closeness_to_train`; and the counts `rows`, `c2st_rows`,
        `closeness_rows`, `searched_rows` and `train_rows`. A metric that the sets are too small
        for, or whose solve did not converge, is left out.
    """
    require_held_out(test)
    generated, held_out = _scored_rows(samples, test, seed)
    samples, searched, test = as_clouds(
        samples=read_rows(samples, generated),
        train=searched_rows(train, read_rows, seed)[1],
        test=read_rows(test, held_out),
    )
    results: dict[str, Any] = {"rows": len(test), "train_rows": len(train)}
    with suppress(ConvergenceError):
        results |= _sinkhorn(samples, searched, test, seed)
    results |= _support(samples, searched, test) | _classified(samples, test, seed)
    queries = _query_limit(searched)
    results |= _copying(samples[:queries], searched, test[:queries])
    return {name: float(value) for name, value in results.items()}


def evaluate_images(
    samples: Any,
    train: Any,
    test: Any,
    seed: int = 0,
    features: Features | None = None,
    labels: Labels | None = None,
) -> dict[str, float]:
    """Compare generated images (rows, C, H, W) with held-out ones, beside what training ones score.

    The sets may be read lazily: they need only `len`, `shape` and indexing by a tensor. `features`
    is as in `frechet_with_floor`. Up to 2,000 samples and held-out images are scored, or 50 million
    values of each. The search for copies reads up to 200 million values and keeps 20 million: that
    is 25,510 images of 1x28x28, or 1,017 of 3x256x256. It misses a shifted or mirrored copy.

    Returns:
        From the features, `frechet`, `precision` and `recall`, each with a `_floor` that as many
        training images score, and `frechet_floor_max`, the highest over random deals. From
        thumbnails of up to 1,024 values, `copy_rate`, `closeness_to_train` and `near_copies`. With
        `labels`, `class_agreement`, the share of samples whose nearest training image is of their
        class, and its `_floor`, which held-out images score. Keys that end in `rows` are counts.
    """
    check_images(2, samples=samples, train=train, test=test)
    generated, held_out = _scored_rows(samples, test, seed)
    searched, known = searched_rows(train, read_thumbnails, seed)
    size = min(len(generated), len(searched))
    results: dict[str, Any] = {"rows": len(held_out), "train_rows": len(train)}

    network = RandomFeatures(test) if features is None else features
    ours = map_images(network, samples, generated[:size])
    honest = map_images(network, train, searched[:size])
    theirs = map_images(network, test, held_out)
    # A deal's cost is cubic in the features, and a user's network may give thousands.
    deals = 10 if ours[0].numel() <= 512 else 1
    distances = with_floors(frechet_distance, ours, theirs, honest, seed, deals)
    results |= _beside_floors("frechet", distances) | {"frechet_rows": size}
    results |= _support(ours, honest, theirs)

    generated, held_out = (rows[: _query_limit(known)] for rows in (generated, held_out))
    ours, theirs = read_thumbnails(samples, generated), read_thumbnails(test, held_out)
    results |= _copying(ours, known, theirs)
    results["near_copies"] = neighbours.near_copies(ours, known, theirs)
    if labels is not None:
        for suffix, small, wanted in (
            ("", ours, labels.samples[generated]),
            ("_floor", theirs, labels.test[held_out]),
        ):
            found = labels.train[searched[neighbours.nearest_rows(small, known)]]
            results[f"class_agreement{suffix}"] = (found == wanted).float().mean()
    return {name: float(value) for name, value in results.items()}


def require_held_out(test: Any) -> None:
    if not len(test):
        raise InputError("There are no held-out rows to evaluate on. Raise test_fraction.")


def row_limit(shape: Sequence[int]) -> int:
    """How many rows of this shape a set may hold, if it is generated or scored."""
    return max(FEWEST_ROWS, min(MAX_ROWS, MAX_SET_VALUES // math.prod(shape)))


def searched_rows(train: Any, read: Reader, seed: int) -> tuple[Tensor, Tensor]:
    """The training rows among which copies are looked for: their positions, and what was read."""
    shape = train.shape[1:]
    kept = read(torch.zeros(1, *shape), torch.tensor([0])).numel()
    limit = min(MAX_SEARCHED_ROWS, MAX_SEARCHED_VALUES // kept, MAX_READ_VALUES // math.prod(shape))
    # The floors come from these rows too, and need as many as there are samples.
    index = some_rows(train, max(limit, row_limit(shape)), seed, "evaluated train")
    return index, read(train, index)


def _scored_rows(samples: Any, test: Any, seed: int) -> tuple[Tensor, Tensor]:
    """The positions of the samples and of the held-out rows that are scored, in random order."""
    limit = row_limit(test.shape[1:])
    return (
        some_rows(samples, limit, seed, "evaluated samples"),
        some_rows(test, limit, seed, "evaluated test"),
    )


def _beside_floors(name: str, distances: list[Tensor]) -> dict[str, Tensor]:
    distance, *floors = distances
    return {name: distance, f"{name}_floor": floors[0], f"{name}_floor_max": max(floors, key=float)}


def _sinkhorn(samples: Tensor, train: Tensor, test: Tensor, seed: int) -> dict[str, Any]:
    size = min(len(samples), len(train), MAX_TRANSPORT_ROWS)
    samples, train, test = samples[:size], train[:size], test[:MAX_TRANSPORT_ROWS]
    eps = default_eps(torch.cat([train, test]))
    found = with_floors(lambda a, b: sinkhorn_divergence(a, b, eps), samples, test, train, seed, 3)
    return _beside_floors("sinkhorn", found) | {"sinkhorn_eps": eps}


def _support(samples: Tensor, train: Tensor, test: Tensor) -> dict[str, Tensor]:
    """Precision and recall, beside those of as many training rows. Nothing for tiny sets."""
    results: dict[str, Tensor] = {}
    size = min(len(samples), len(train))
    if min(size, len(test)) > NEIGHBOURS:
        for suffix, cloud in (("", samples), ("_floor", train)):
            precision, recall = neighbours.precision_recall(cloud[:size], test, NEIGHBOURS)
            results |= {f"precision{suffix}": precision, f"recall{suffix}": recall}
    return results


def _classified(samples: Tensor, test: Tensor, seed: int) -> dict[str, Any]:
    if (paired := min(len(samples), len(test))) < classifier.MIN_ROWS:
        return {}
    # A round of boosting costs in proportion to the columns, however few the rows are.
    columns = some_rows(test.T, MAX_CLASSIFIED_COLUMNS, seed, "classified columns")
    rounds = min(1_000, 100 * MAX_CLASSIFIED_COLUMNS // len(columns))
    accuracy = classifier.c2st(samples[:, columns], test[:, columns], seed, rounds)
    return {"c2st": accuracy, "c2st_rows": paired}


def _query_limit(train: Tensor) -> int:
    """A copy shows only if its original is searched, so cut the queries, not the training rows."""
    return max(250, 10**10 // (len(train) * (train[0].numel() + 100)))


def _copying(samples: Tensor, train: Tensor, test: Tensor) -> dict[str, Any]:
    return {
        "copy_rate": neighbours.copy_rate(samples, train, test),
        "closeness_to_train": neighbours.closeness_to_train(samples, train, test),
        "closeness_rows": min(len(samples), len(test)),
        "searched_rows": len(train),
    }
