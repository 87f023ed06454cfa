"""The Triton programs of `FusedKernel`. They reduce a matrix of exponents that is never stored.

Clouds are contiguous (batch, WIDTH, points), and an exponent is the inner product of two points.
A program owns a block of one cloud's points and walks over one span of the other's. Each writes
its own part of the result: with no atomics, the same inputs give the same bits.
"""

import triton
import triton.language as tl


@triton.jit
def _exponents(
    own: tl.tensor,
    other: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    own_count: tl.tensor,
    other_count: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """The inner products of points i and j, which are 0 past either cloud's end.

    Exponents reach 1e5 before they cancel, so their rounding shows in the entries. One chain of
    multiply-adds in the order of the coordinates rounds alike whichever cloud is `own`, and so K
    and its transpose are the same matrix. TF32 would lose that, and 13 bits.
    """
    own, other = own + i[:, None], other + j[None, :]
    own_inside, other_inside = i[:, None] < own_count, j[None, :] < other_count
    total = tl.zeros((i.shape[0], j.shape[0]), own.dtype.element_ty)
    k = tl.arange(0, 16)  # The shortest inner dimension that tl.dot takes.
    for _ in range(WIDTH // 16):
        left = tl.load(own + k[None, :] * own_count, own_inside, 0.0)
        right = tl.load(other + k[:, None] * other_count, other_inside, 0.0)
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=total.dtype)
        own, other = own + 16 * own_count, other + 16 * other_count
    # What is left takes no padding, which would make a plane cost as much as 14 dimensions.
    for _ in tl.static_range(WIDTH % 16):
        total = tl.fma(tl.load(own, own_inside, 0.0), tl.load(other, other_inside, 0.0), total)
        own, other = own + own_count, other + other_count
    return total


@triton.jit
def _place(own_count: tl.tensor, OWN: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's problem in the batch, its part of the result, and its own points."""
    # Only the grid's first axis is long enough for any batch.
    blocks = tl.cdiv(own_count, OWN)
    problem = (tl.program_id(0) // blocks).to(tl.int64)
    part = problem * tl.num_programs(1) + tl.program_id(1)
    return problem, part, tl.program_id(0) % blocks * OWN + tl.arange(0, OWN)


@triton.jit
def maxima(
    result: tl.tensor,
    own: tl.tensor,
    other: tl.tensor,
    own_count: tl.tensor,
    other_count: tl.tensor,
    span: tl.tensor,
    WIDTH: tl.constexpr,
    OWN: tl.constexpr,
    OTHER: tl.constexpr,
) -> None:
    """The largest exponent of each own point in each span, as (batch, spans, 1, own_count)."""
    problem, part, i = _place(own_count, OWN)
    own, other = own + problem * WIDTH * own_count, other + problem * WIDTH * other_count
    # A whole tile of running values keeps the reduction across threads out of the loop.
    largest = tl.full((OWN, OTHER), float("-inf"), result.dtype.element_ty)
    first = tl.program_id(1) * span
    for start in range(first, tl.minimum(first + span, other_count), OTHER):
        j = start + tl.arange(0, OTHER)
        exponents = _exponents(own, other, i, j, own_count, other_count, WIDTH)
        largest = tl.where(j[None, :] < other_count, tl.maximum(largest, exponents), largest)
    tl.store(result + part * own_count + i, tl.max(largest, 1), i < own_count)


@triton.jit
def products(
    result: tl.tensor,
    own: tl.tensor,
    other: tl.tensor,
    own_count: tl.tensor,
    other_count: tl.tensor,
    span: tl.tensor,
    vectors: tl.tensor,
    vector_count: tl.tensor,
    WIDTH: tl.constexpr,
    OWN: tl.constexpr,
    OTHER: tl.constexpr,
    VECTORS: tl.constexpr,
) -> None:
    """Each span's sum of 2^exponent times a vector, as (batch, spans, vector_count, own_count).

    `vectors` is (batch, vector_count, other_count), and a program takes VECTORS of them.
    """
    problem, part, i = _place(own_count, OWN)
    own, other = own + problem * WIDTH * own_count, other + problem * WIDTH * other_count
    v = tl.program_id(2) * VECTORS + tl.arange(0, VECTORS)[None, :]
    vectors += (problem * vector_count + v) * other_count
    total = tl.zeros((OWN, OTHER if VECTORS == 1 else VECTORS), result.dtype.element_ty)
    first = tl.program_id(1) * span
    for start in range(first, tl.minimum(first + span, other_count), OTHER):
        j = start + tl.arange(0, OTHER)
        entries = tl.exp2(_exponents(own, other, i, j, own_count, other_count, WIDTH))
        if VECTORS == 1:
            total += entries * tl.load(vectors + j[None, :], j[None, :] < other_count, 0.0)
        else:
            inside = (j[:, None] < other_count) & (v < vector_count)
            block = tl.load(vectors + j[:, None], inside, 0.0)
            total = tl.dot(entries, block, total, input_precision="ieee", out_dtype=total.dtype)
    if VECTORS == 1:
        total = tl.sum(total, 1, keep_dims=True)
    result += (part * vector_count + v) * own_count + i[:, None]
    tl.store(result, total, (i[:, None] < own_count) & (v < vector_count))
