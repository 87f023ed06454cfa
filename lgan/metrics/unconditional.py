"""Judges a set of samples against held-out rows, beside what the training rows score.

Only a bounded number of rows is read, so the training set may be of any length.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lgan.encoding.arrays import as_array
from lgan.encoding.tabular import is_table
from lgan.errors import ConvergenceError, InputError
from lgan.metrics import neighbours
from lgan.metrics.broken_rules import check_array_rules, check_rules
from lgan.metrics.chance import count_groups
from lgan.metrics.classifier import check_classifier
from lgan.metrics.dependence import check_dependence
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
from lgan.metrics.inputs import as_clouds, as_points, some_rows
from lgan.metrics.leaks import check_leaks, check_unmodelled
from lgan.metrics.shares import check_shares
from lgan.metrics.tables import Tables, cells_of, identifier_groups, numbered_columns, tables_of
from lgan.transport import sinkhorn_divergence

# The rows of a set at some positions, in the form in which their distances are taken.
Reader = Callable[[Any, Tensor], Tensor]

FEWEST_ROWS, MAX_ROWS = 16, 2_000
MAX_SET_VALUES = 50_000_000
MAX_READ_VALUES = 200_000_000
MAX_SEARCHED_ROWS, MAX_SEARCHED_VALUES = 200_000, 20_000_000
MAX_TRANSPORT_ROWS = 1_000
NEIGHBOURS = 3


class Labels(NamedTuple):
    """The class (rows,) of each image of each set."""

    samples: Tensor
    train: Tensor
    test: Tensor


def evaluate_samples(samples: Any, train: Any, test: Any, seed: int = 0) -> dict[str, float]:
    """Compare unconditional samples with held-out rows, beside what the training rows score.

    The sets are arrays, or DataFrames, in which a repeated identifier marks groups of rows.
    Images (rows, C, H, W) go to `evaluate_images`. The samples
    should be independent draws, as real rows are. Distances are taken on up to 2,000 samples and
    held-out rows (1,000 for the divergence), and up to 500 columns are checked, chosen at random.
    Copies are looked for among up to 200,000 training rows or 10 million values.

    Returns:
        `sinkhorn`, `precision` and `recall`, each with a `_floor` that the training rows score;
        `sinkhorn_floor_max`, the highest floor over four deals of the real rows; `sinkhorn_eps`;
        `c2st` and `c2st_auc`; `copy_rate`; `closeness_to_train`; and counts, whose keys end in
        `rows`. A metric that the sets are too small for, or whose solve did not converge, is left
        out. A fault that names a column has a key of its own, such as `share/smoker is True`.
    """
    require_held_out(test)
    sets: Sequence[Any] = samples, train, test
    if len({is_table(each) for each in sets}) > 1:
        raise InputError("samples, train and test must all be DataFrames, or all be arrays.")
    if is_table(train):
        return _evaluate_frames(sets, seed)
    if np.ndim(train) == 4:
        return evaluate_images(samples, train, test, seed)
    points = [torch.from_numpy(np.ascontiguousarray(as_array(each))) for each in sets]
    as_clouds(samples=points[0][:1], train=points[1][:1], test=points[2][:1])  # Checks the widths.
    tables = tables_of(numbered_columns(points[1][0].numel()), as_points, points, seed)
    return evaluate_rows(points, tables, seed) | check_array_rules(tables)


def _evaluate_frames(sets: Sequence[Any], seed: int) -> dict[str, float]:
    from lgan.encoding.series import as_frame

    samples, train, test = sets = tuple(map(as_frame, sets))
    groups = identifier_groups(train, test)
    cells, points = cells_of(train, groups[0]), []
    for name, frame in zip(("samples", "train", "test"), sets, strict=True):
        try:
            points.append(cells.encode(frame, seed))
        except InputError as error:
            raise InputError(f"In {name}, {error}") from None
    results = evaluate_rows(points, tables_of(cells.columns, cells.read, sets, seed, groups), seed)
    texts = [name for name, reason in cells.left_out.items() if "text" in reason]
    for name in (*cells.identifiers, *texts):
        if name in samples and name in test:
            results |= check_unmodelled(name, *(frame[name] for frame in sets))
    return results | check_rules(samples, train, cells)


def evaluate_rows(points: Sequence[Tensor], tables: Tables, seed: int) -> dict[str, float]:
    """From the three sets in the form in which distances are taken, and as named columns."""
    samples, train, test = points
    generated, held_out = _scored_rows(samples, test, seed)
    samples, searched, test = as_clouds(
        samples=read_rows(samples, generated),
        train=searched_rows(train, read_rows, seed)[1],
        test=read_rows(test, held_out),
    )
    results: dict[str, Any] = {"rows": len(test), "train_rows": len(train)}
    with suppress(ConvergenceError):
        results |= _sinkhorn(samples, searched, test, seed)
    queries = neighbours.query_limit(*searched.shape)
    results |= _support(samples, searched, test)
    results |= _copying(samples[:queries], searched, test[:queries])
    for check in check_classifier, check_shares, check_dependence, check_leaks:
        results |= check(tables)
    results |= count_groups(tables.test.groups) | ({} if tables.are_alike else {"own_split": 1})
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
        training images score, `frechet_floor_max`, the highest over random deals, and `c2st`.
        From thumbnails of up to 1,024 values,
        `copy_rate`, `closeness_to_train` and `near_copies`. With `labels`, `class_agreement`, the
        share of samples whose nearest training image is of their class, and its `_floor`, which
        held-out images score. Keys that end in `rows` are counts.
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

    sides = ours, honest, theirs
    tables = tables_of(numbered_columns(ours[0].numel()), as_points, sides, seed)
    results |= check_classifier(tables, names_columns=False)

    queries = neighbours.query_limit(len(known), known[0].numel())
    generated, held_out = (rows[:queries] for rows in (generated, held_out))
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


def _copying(samples: Tensor, train: Tensor, test: Tensor) -> dict[str, Any]:
    return {
        "copy_rate": neighbours.copy_rate(samples, train, test),
        "closeness_to_train": neighbours.closeness_to_train(samples, train, test),
        "closeness_rows": min(len(samples), len(test)),
        "searched_rows": len(train),
    }
