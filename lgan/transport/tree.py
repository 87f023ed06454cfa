"""A tree of boxes over a cloud, and the search in it for the kernel's entries that matter.

A batch of clouds is one array of points, with one root for each cloud. Compiled by Numba.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lgan.transport.compiled import compiled

Array = NDArray[Any]
SMALLEST_BOX = 8
# A block of rows shares one list of columns. Fewer rows than this can't repay gathering them.
BLOCK_ROWS = 40
# A block with this many columns for each row is not split, so the lists take linear memory.
COLUMNS_PER_ROW = 48


class Tree(NamedTuple):
    """Box k holds points[starts[k]:stops[k]]. Its halves are children[k] and the next, unless 0."""

    points: Array
    order: Array
    starts: Array
    stops: Array
    children: Array
    centres: Array
    radii: Array


class Blocks(NamedTuple):
    """The rows of boxes[k] meet columns[starts[k]:stops[k]], most of all anchors[k]."""

    boxes: Array
    anchors: Array
    starts: Array
    stops: Array
    columns: Array


def in_threads(count: int, work: Callable[[int], Any]) -> list[Any]:
    """work(0) to work(count - 1), at once. Numba's own threads would not survive a fork."""
    if count == 1:
        return [work(0)]
    with ThreadPoolExecutor(count - 1) as pool:
        others = pool.map(work, range(1, count))
        return [work(0), *others]


@compiled()
def _partition(points: Array, order: Array, start: int, stop: int, axis: int, cut: float) -> int:
    middle = start
    for i in range(start, stop):
        below = points[i, axis] < cut
        # Swapping every point costs less than a branch that can't be predicted.
        for k in range(points.shape[1]):
            points[i, k], points[middle, k] = points[middle, k], points[i, k]
        order[i], order[middle] = order[middle], order[i]
        middle += below
    return middle if start < middle < stop else (start + stop) // 2


@compiled()
def _split_boxes(tree: Tree, count: int) -> int:
    points, box = tree.points, 0
    while box < count:
        start, stop, widest = tree.starts[box], tree.stops[box], 0
        for k in range(points.shape[1]):
            low = high = points[start, k]
            for i in range(start, stop):
                low, high = min(low, points[i, k]), max(high, points[i, k])
            tree.centres[box, k], tree.radii[box, k] = (low + high) / 2, (high - low) / 2
            if tree.radii[box, k] > tree.radii[box, widest]:
                widest = k
        if stop - start > SMALLEST_BOX:
            # Cutting at the centre, not the median, parts clusters and outliers from the rest.
            middle = _partition(points, tree.order, start, stop, widest, tree.centres[box, widest])
            tree.children[box] = count
            tree.starts[count], tree.stops[count] = start, middle
            tree.starts[count + 1], tree.stops[count + 1] = middle, stop
            count += 2
        box += 1
    return count


def build_tree(clouds: Array) -> Tree:
    """The tree of (batch, n, dim) points, in float64 and with at least three coordinates."""
    batch, size, dim = clouds.shape
    points = np.zeros((batch * size, max(dim, 3)))
    points[:, :dim] = clouds.reshape(-1, dim)
    # There is room for the most boxes that there can be. Pages that stay untouched cost nothing.
    starts, stops, children = np.zeros((3, 2 * len(points)), np.int64)
    centres, radii = np.zeros((2, 2 * len(points), points.shape[1]))
    starts[:batch], stops[:batch] = np.arange(batch) * size, np.arange(1, batch + 1) * size
    tree = Tree(points, np.arange(len(points)), starts, stops, children, centres, radii)
    count = _split_boxes(tree, batch)
    return Tree(points, tree.order, *(values[:count].copy() for values in tree[2:]))


def cluster_labels(tree: Tree, batch: int, count: int) -> Array:
    """Up to `count` compact clusters of each cloud: rising labels for the tree's points."""
    size = len(tree.points) // batch
    if count >= size:
        return np.tile(np.arange(size), batch)
    parents = np.flatnonzero(tree.children)
    extent = np.square(tree.radii[parents]).sum(1) * np.sqrt((tree.stops - tree.starts)[parents])
    cuts = tree.stops[tree.children[parents[np.argsort(-extent, kind="stable")]]]
    first_of_cluster = np.zeros(batch * size, np.int64)
    for cloud in range(batch):
        first_of_cluster[cuts[cuts // size == cloud][: count - 1]] = 1
    return first_of_cluster.reshape(batch, size).cumsum(1).ravel()


def transport_bound(tree: Tree, batch: int, imbalance: Array) -> Array:
    """How much mass must move how far to even out `imbalance`, as a share of each cloud's size.

    What a box has in excess need go no farther than across its parent.
    """
    size, running = len(imbalance) // batch, np.append(0, imbalance.cumsum(dtype=float))
    squares = np.square(running[tree.stops] - running[tree.starts])
    running = np.append(0, np.square(imbalance).cumsum(dtype=float))
    crossing = np.where(
        tree.children > 0,
        squares[tree.children] + squares[np.minimum(tree.children + 1, len(squares) - 1)],
        running[tree.stops] - running[tree.starts],
    )
    spans = np.einsum("ij,ij->i", tree.radii, tree.radii)
    moved = np.bincount(tree.starts // size, crossing * spans)
    return np.sqrt(squares[:batch] + moved / np.maximum(spans[:batch], 1e-300))


@compiled(fastmath=True)
def _survivors(
    centre: Array, radius: Array, y: Array, heights: Array, depths: Array, columns: Array
) -> tuple[Array, int]:
    """The columns that may come within `depths` of a row's best, for some row in a box.

    A row x scores column j as heights[j] - |x - y_j|^2. Its lead over the column that is best at
    the centre is linear in x, so the box's corners bound it.
    """
    # The first three coordinates are written out, which is much quicker.
    c0, c1, c2, r0, r1, r2 = centre[0], centre[1], centre[2], radius[0], radius[1], radius[2]
    scores, best, anchor = np.empty(len(columns)), -1e300, columns[0]
    for index in range(len(columns)):
        j = columns[index]
        score = heights[j] - (c0 - y[j, 0]) ** 2 - (c1 - y[j, 1]) ** 2 - (c2 - y[j, 2]) ** 2
        for k in range(3, len(centre)):
            score -= (centre[k] - y[j, k]) ** 2
        scores[index] = score
        if score > best:
            best, anchor = score, j
    kept, count = np.empty_like(columns), 0
    a0, a1, a2 = y[anchor, 0], y[anchor, 1], y[anchor, 2]
    for index in range(len(columns)):
        j = columns[index]
        swing = r0 * abs(y[j, 0] - a0) + r1 * abs(y[j, 1] - a1) + r2 * abs(y[j, 2] - a2)
        for k in range(3, len(centre)):
            swing += radius[k] * abs(y[j, k] - y[anchor, k])
        kept[count] = j
        count += scores[index] - best + 2 * swing + depths[j] >= 0
    return kept[:count], anchor


@compiled()
def _search(
    tree: Tree, y: Array, heights: Array, depths: Array, columns: Array, first: int, last: int
) -> tuple[list[int], list[int], list[Array]]:
    """The blocks that start in rows first:last. `columns` has a row for each cloud."""
    boxes, anchors, lists = [], [], []
    most_per_row = COLUMNS_PER_ROW * max(1, len(y) // len(tree.points))
    pending = [(root, columns[root]) for root in range(len(columns))]
    while pending:
        box, candidates = pending.pop()
        start, stop, child = tree.starts[box], tree.stops[box], tree.children[box]
        if stop <= first or start >= last:
            continue
        kept, anchor = _survivors(
            tree.centres[box], tree.radii[box], y, heights, depths, candidates
        )
        if stop - start > BLOCK_ROWS and len(kept) < most_per_row * (stop - start):
            pending.append((child + 1, kept))
            pending.append((child, kept))
        elif start >= first:
            boxes.append(box)
            anchors.append(anchor)
            lists.append(kept.copy())
    return boxes, anchors, lists


def find_blocks(
    tree: Tree, y: Array, heights: Array, depths: Array, batch: int, threads: int
) -> Blocks:
    """Every entry within `depths` of its row's largest lies in one of these blocks."""
    columns, rows = np.arange(len(y), dtype=np.uint32).reshape(batch, -1), len(tree.points)

    def search(part: int) -> tuple[list[int], list[int], list[Array]]:
        first, last = part * rows // threads, (part + 1) * rows // threads
        return _search(tree, y, heights, depths, columns, first, last)

    found = zip(*in_threads(threads, search), strict=True)
    boxes, anchors, lists = (list(chain.from_iterable(parts)) for parts in found)
    bounds = np.cumsum([0, *map(len, lists)])
    return Blocks(
        np.array(boxes), np.array(anchors), bounds[:-1], bounds[1:].copy(), np.concatenate(lists)
    )
