"""A kernel operator for CUDA that computes each entry where it is used. It needs Triton."""

from importlib.util import find_spec
from math import ceil
from typing import Any

import torch
from torch import Tensor

from lgan.errors import InputError
from lgan.transport.protocol import LOG2_E, squared_norms

# Tiles of this size fit in registers, by the compiler's reports for sm_80 and sm_90.
OWN_POINTS, LAUNCH_OPTIONS = 64, {"num_warps": 8, "num_stages": 2}
# A program holds up to this many coordinates in registers. More are padded to a tl.dot's width.
REGISTER_WIDTH, DOT_WIDTH = 10, 16
# Sums are split into spans until there are this many programs: several for each multiprocessor.
ENOUGH_PROGRAMS = 1024
SHORTEST_SPAN = 256
# The most entries of a Gram matrix's factor that exist at once.
FACTOR_ENTRIES = 2**25


class FusedKernel:
    """Entries live in registers alone, so memory is linear. Pass the class as `solve`'s `kernel`.

    Points are extended to (x, 1, -largest) and (2 y / eps, offset - |y|^2 / eps, 1), whose inner
    product is the whole exponent. The transpose is then the same program with the clouds swapped.
    """

    def __init__(self, x: Tensor, y: Tensor) -> None:
        _check_device(x.device)
        self._dim, self._y = x.shape[-1], y.mT
        self._x_norms, self._y_norms = squared_norms(x), squared_norms(y)
        width = self._dim + 2
        width = width if width <= REGISTER_WIDTH else max(width, DOT_WIDTH)
        self._rows, self._columns = (c.new_zeros(len(c), width, c.shape[1]) for c in (x, y))
        self._rows[:, : self._dim] = x.mT
        self._rows[:, self._dim] = self._columns[:, self._dim + 1] = 1

    def absorb(self, offset: Tensor, eps: float) -> Tensor:
        dim = self._dim
        self._columns[:, :dim] = self._y * (2 * LOG2_E / eps)
        self._columns[:, dim : dim + 1] = (offset - self._y_norms / eps) * LOG2_E
        self._rows[:, dim + 1] = 0
        largest = _reduce(self._rows, self._columns)
        self._rows[:, dim + 1 : dim + 2] = -largest
        return largest / LOG2_E - self._x_norms / eps

    def apply(self, columns: Tensor) -> Tensor:
        return _reduce(self._rows, self._columns, columns)

    def transpose(self, rows: Tensor) -> Tensor:
        return _reduce(self._columns, self._rows, rows)

    def round_trip(self, columns: Tensor, row_weights: Tensor) -> Tensor:
        return self.transpose(self.apply(columns) * row_weights)

    def gram(self, row_scale: Tensor, basis: Tensor | None) -> Tensor:
        if basis is None:
            basis = torch.ones_like(self._columns[:, 0]).diag_embed()
        batch, count, _ = basis.shape
        step = max(OWN_POINTS, FACTOR_ENTRIES // (batch * count))
        result = basis.new_zeros(batch, count, count)
        for rows, scale in zip(self._rows.split(step, 2), row_scale.split(step, 2), strict=True):
            factor = _reduce(rows.contiguous(), self._columns, basis).mul_(scale)
            result.baddbmm_(factor, factor.mT)
        return result


def _check_device(device: torch.device) -> None:
    if find_spec("triton") is None:
        raise InputError(
            "The fused kernel needs Triton, which comes with torch's CUDA builds for Linux. "
            "Install one, or leave kernel out."
        )
    from triton import knobs

    if device.type != "cuda" and not knobs.runtime.interpret:
        raise InputError(
            f"The fused kernel runs on CUDA, but the clouds are on {device}. "
            "Move them, or leave kernel out."
        )


def _tile_sizes(width: int, vector_count: int | None) -> dict[str, int]:
    """The programs' compile-time arguments. `maxima` takes no vectors."""
    sizes = {"WIDTH": width, "OWN": OWN_POINTS, "OTHER": 64}
    if vector_count is None:
        return sizes
    # Computing the entries again for each vector can cost less than a tl.dot's padding.
    if vector_count == 1 or vector_count * width <= DOT_WIDTH:
        return sizes | {"VECTORS": 1}
    return sizes | ({"VECTORS": 16} if vector_count <= 16 else {"VECTORS": 64, "OTHER": 32})


def _reduce(own: Tensor, other: Tensor, vectors: Tensor | None = None) -> Tensor:
    """For each own point, the kernel's products with vectors on the others, or with no vectors
    its largest exponent."""
    from lgan.transport.gpu_programs import maxima, products

    (batch, width, own_count), other_count = own.shape, other.shape[2]
    count = 1 if vectors is None else vectors.shape[1]
    sizes = _tile_sizes(width, None if vectors is None else count)
    blocks, groups = batch * ceil(own_count / OWN_POINTS), ceil(count / sizes.get("VECTORS", 1))
    span = ceil(other_count / ceil(ENOUGH_PROGRAMS / (blocks * groups)))
    span = ceil(span / SHORTEST_SPAN) * SHORTEST_SPAN
    spans = ceil(other_count / span)

    parts = own.new_empty(batch, spans, count, own_count)
    program: Any = maxima if vectors is None else products
    more = () if vectors is None else (vectors.contiguous(), count)
    with torch.cuda.device_of(own):  # Triton launches on the current device.
        program[blocks, spans, groups](
            parts, own, other, own_count, other_count, span, *more, **sizes, **LAUNCH_OPTIONS
        )
    if spans == 1:
        return parts[:, 0]
    return parts.amax(1) if vectors is None else parts.sum(1)
