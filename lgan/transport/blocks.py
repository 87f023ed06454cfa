"""Products with the blocks of a truncated kernel, whose entries are computed as they are needed.

Each block is moved to its own origins in float64. Its exponents are then small, so float32 holds
them far better than it does in a dense kernel. Compiled by Numba.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.extending import overload

from lgan.transport.compiled import compiled
from lgan.transport.tree import Array, Blocks, Tree

APPLY, TRANSPOSE, ROUND_TRIP, SWEEP = range(4)
# Lists are padded to whole vector registers.
LANES = 16
vectorised: Any = compiled(fastmath=True, error_model="numpy")
inlined: Any = njit(fastmath=True, error_model="numpy", forceinline=True)


class Matrix(NamedTuple):
    """K_ij = 2 ** (offsets_j - sharpness |x_i - y_j|^2 - shifts_i), inside the blocks."""

    rows: Tree
    y: Array
    blocks: Blocks
    offsets: Array
    shifts: Array
    sharpness: float


def _exp2(exponent: Any) -> Any:
    return 2**exponent


@overload(_exp2, jit_options={"fastmath": True, "forceinline": True})
def _polynomial_exp2(exponent: Any) -> Any:
    """Unlike a call to the C library, this vectorises."""
    single = exponent == types.float32
    real, integer, degree = (np.float32, np.int32, 5) if single else (np.float64, np.int64, 10)
    series = np.polynomial.Chebyshev.interpolate(np.exp2, degree, (-0.5, 0.5))
    highest, *others = map(real, series.convert(kind=np.polynomial.Polynomial).coef[::-1])
    coefficients, floor = tuple(others), real(-70 if single else -400)
    bias, mantissa_bits = 1 - np.finfo(real).minexp, np.finfo(real).nmant

    def power(exponent: Any) -> Any:
        exponent = max(exponent, floor)
        whole = np.rint(exponent)
        value: Any = highest
        for k in range(len(coefficients)):
            value = value * (exponent - whole) + coefficients[k]
        return value * integer((np.int32(whole) + bias) << mantissa_bits).view(real)

    return power


@inlined
def _aligned_zeros(count: int, width: int, like: Array) -> Array:
    """Its rows start on cache lines. A load that straddles two takes twice as long."""
    memory = np.zeros(count * width + LANES, like.dtype)
    skip = -np.int64(memory.ctypes.data) % 64 // memory.itemsize
    return memory[skip : skip + count * width].reshape(count, width)


@vectorised
def _gather(matrix: Matrix, block: int, vectors: Array) -> tuple[Array, Array, Array]:
    """The block's columns, and two factors whose product gives its exponents.

    The column factor has the coordinates, a constant term, and then `vectors`.
    """
    tree, y, blocks, offsets, shifts, sharpness = matrix
    box, anchor, dim = blocks.boxes[block], blocks.anchors[block], y.shape[1]
    columns = blocks.columns[blocks.starts[block] : blocks.stops[block]]
    terms = _aligned_zeros(dim + 1 + len(vectors), -(-len(columns) // LANES) * LANES, vectors)
    for index in range(terms.shape[1]):
        j = columns[min(index, len(columns) - 1)]
        constant = offsets[j] - offsets[anchor]
        for k in range(dim):
            apart = y[j, k] - y[anchor, k]
            terms[k, index] = apart
            constant += sharpness * apart * (2 * (tree.centres[box, k] - y[anchor, k]) - apart)
        terms[dim, index] = constant
    for vector in range(len(vectors)):
        for index in range(len(columns)):
            terms[dim + 1 + vector, index] = vectors[vector, columns[index]]
    rows = np.empty((tree.stops[box] - tree.starts[box], dim + 1), vectors.dtype)
    for index in range(len(rows)):
        i = tree.starts[box] + index
        constant = offsets[anchor] - shifts[i]
        for k in range(dim):
            rows[index, k] = 2 * sharpness * (tree.points[i, k] - tree.centres[box, k])
            constant -= sharpness * (tree.points[i, k] - y[anchor, k]) ** 2
        rows[index, dim] = constant
    return columns, rows, terms


@inlined
def _exponent(row: tuple[float, ...], terms: Array, constant: int, j: int) -> float:
    """What the first three coordinates give."""
    linear = row[0] * terms[0, j] + row[1] * terms[1, j] + row[2] * terms[2, j]
    return terms[constant, j] + row[3] + linear


@inlined
def _exponents(rows: Array, i: int, terms: Array, out: Array) -> None:
    dim = rows.shape[1] - 1
    row = rows[i, 0], rows[i, 1], rows[i, 2], rows[i, dim]
    for j in range(len(out)):
        out[j] = _exponent(row, terms, dim, j)
    for k in range(3, dim):
        coordinate = rows[i, k]
        for j in range(len(out)):
            out[j] += coordinate * terms[k, j]


@inlined
def _entries(rows: Array, i: int, terms: Array, out: Array) -> float:
    """Fill `out` with row i of the block. Returns its product with the first vector."""
    total, dim = out.dtype.type(0), rows.shape[1] - 1
    if dim == 3:
        row = rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3]
        for j in range(len(out)):
            out[j] = _exp2(_exponent(row, terms, 3, j))
            total += out[j] * terms[4, j]
        return total
    _exponents(rows, i, terms, out)
    for j in range(len(out)):
        out[j] = _exp2(out[j])
        total += out[j] * terms[dim + 1, j]
    return total


@inlined
def _dot(entries: Array, terms: Array, vector: int, start: int, stop: int) -> float:
    total = entries.dtype.type(0)
    for j in range(np.uint64(start), np.uint64(stop)):
        total += entries[j] * terms[vector, j]
    return total


@vectorised
def prune(matrix: Matrix, first: int, last: int, depths: Array, maxima: Array) -> None:
    """Find the largest exponent of each row, in blocks first:last, and shorten their lists to
    the columns that some row has within `depths` (1, columns) of it."""
    tree, y, blocks, offsets, _, sharpness = matrix
    for block in range(first, last):
        columns, rows, terms = _gather(matrix, block, depths)
        scratch = _aligned_zeros(2, terms.shape[1], terms)
        exponents, closest = scratch[0], scratch[1]
        closest[:] = -1e30
        anchor, start = blocks.anchors[block], tree.starts[blocks.boxes[block]]
        rows[:, -1] = 0
        for i in range(len(rows)):
            _exponents(rows, i, terms, exponents)
            # The anchor's exponent is now 0. Floats above 0 are in the order of their bits, and
            # only a maximum of integers vectorises.
            bits: Any = 0
            for j in range(len(exponents)):
                bits = max(bits, np.float64(exponents[j]).view(np.int64))
            lead = exponents.dtype.type(np.int64(bits).view(np.float64))
            for j in range(len(exponents)):
                closest[j] = max(closest[j], exponents[j] - lead)
            maxima[start + i] = offsets[anchor] + lead
            for k in range(y.shape[1]):
                maxima[start + i] -= sharpness * (tree.points[start + i, k] - y[anchor, k]) ** 2
        count = 0
        for index in range(len(columns)):
            columns[count] = columns[index]
            count += closest[index] + terms[-1, index] >= 0
        blocks.stops[block] = blocks.starts[block] + count


@vectorised
def products(
    matrix: Matrix,
    first: int,
    last: int,
    kind: int,
    vectors: Array,
    weights: Array,
    power: float,
    row_sums: Array,
    column_sums: Array,
) -> None:
    """Write row_sums = K vectors, and add K^T u to column_sums, for blocks first:last.

    u is `weights` for TRANSPOSE, weights * row_sums for ROUND_TRIP, and the mass
    weights * row_sums ** power over row_sums for SWEEP. APPLY has none.
    """
    lightest = math.sqrt(np.finfo(vectors.dtype).tiny)
    for block in range(first, last):
        columns, rows, terms = _gather(matrix, block, vectors)
        sums = _aligned_zeros(len(column_sums) + 1, terms.shape[1], terms)
        entries = sums[-1]
        start = matrix.rows.starts[matrix.blocks.boxes[block]]
        for i in range(len(rows)):
            total = _entries(rows, i, terms, entries)
            for vector in range(len(vectors)):
                if vector and kind != TRANSPOSE:
                    total = _dot(entries, terms, rows.shape[1] + vector, 0, len(entries))
                row_sums[vector, start + i] = total
                if kind == APPLY:
                    continue
                weight = weights[vector, start + i]
                if kind == ROUND_TRIP:
                    weight *= total
                elif kind == SWEEP:
                    weight = max(weight * total**power if power else weight, lightest) / total
                scaling = entries.dtype.type(weight)
                for j in range(len(entries)):
                    sums[vector, j] += scaling * entries[j]
        for vector in range(len(column_sums)):
            for index in range(len(columns)):
                column_sums[vector, columns[index]] += sums[vector, index]


@vectorised
def add_cluster_gram(
    matrix: Matrix,
    first: int,
    last: int,
    scaling: Array,
    row_scale: Array,
    labels: Array,
    gram: Array,
) -> None:
    """Add M M^T to `gram`, where M sums diag(scaling) K^T diag(row_scale) over each cluster."""
    for block in range(first, last):
        columns, rows, terms = _gather(matrix, block, scaling)
        # Labels rise along the columns, so each cluster is one run of them.
        edges, runs = np.zeros(len(columns) + 1, np.int64), 0
        for index in range(1, len(columns) + 1):
            if index == len(columns) or labels[columns[index]] != labels[columns[index - 1]]:
                runs += 1
                edges[runs] = index
        entries, sums, local = np.empty_like(terms[0]), np.empty(runs), np.zeros((runs, runs))
        start = matrix.rows.starts[matrix.blocks.boxes[block]]
        for i in range(len(rows)):
            _entries(rows, i, terms, entries)
            for p in range(runs):
                sums[p] = _dot(entries, terms, rows.shape[1], edges[p], edges[p + 1])
                sums[p] *= row_scale[start + i]
            for p in range(runs):
                share = sums[p]
                for q in range(runs):
                    local[p, q] += share * sums[q]
        cloud = start // (len(row_scale) // len(gram))
        for p in range(runs):
            for q in range(runs):
                gram[cloud, labels[columns[edges[p]]], labels[columns[edges[q]]]] += local[p, q]
