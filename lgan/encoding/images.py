"""Images, and measurements of them. The map is affine, so that operators commute with it."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from lgan.encoding.arrays import ShapedEncoding, as_array, as_numbers, element_names
from lgan.encoding.base import row_blocks
from lgan.encoding.pixels import (
    Range,
    check_image_shape,
    find_bounds,
    finite_range,
    has_channels_last,
    sample_positions,
)
from lgan.errors import InputError

Values = TypeVar("Values", Tensor, np.ndarray)
UNBOUNDED = (-math.inf, math.inf)
LEAK = 0.02


def as_real(values: Values) -> Values:
    """Complex (N, C, ...) as real (N, 2C, ...): the real parts, then the imaginary ones."""
    if isinstance(values, Tensor):
        return torch.cat([values.real, values.imag], 1) if values.is_complex() else values
    return np.concatenate([values.real, values.imag], 1) if values.dtype.kind == "c" else values


class ImageEncoding(ShapedEncoding):
    """A shift for each channel, and one scale, so that distances between images keep their shape.

    A condition has a scale for each channel. Rows that are not (C, H, W) count as one channel.

    Attributes:
        low, high: What samples never leave, in the user's units. They may be infinite.
        value_range: The values that a picture shows as black and white. `span` is its width.
    """

    shift: Tensor
    scale: Tensor
    encoded_bounds: Tensor

    def __init__(
        self,
        row_shape: tuple[int, ...],
        shift: list[float],
        scale: list[float],
        bounds: Range,
        value_range: Range,
        dtype: str,
        is_tensor: bool,
        given: bool,
    ) -> None:
        super().__init__(tuple(row_shape), dtype, is_tensor, given)
        (self.low, self.high), self.value_range = bounds, (value_range[0], value_range[1])
        self.span = value_range[1] - value_range[0] or 1.0
        self._is_bounded = (self.low, self.high) != UNBOUNDED
        for name, values in (("shift", shift), ("scale", scale)):
            self.keep(name, np.reshape(values, (-1, *[1] * (len(self.shape) - 1))))
        # Encoded just as pixels are, so that one on a bound stays exactly on it.
        ends = torch.tensor(bounds, dtype=torch.float64).reshape(2, *[1] * len(self.shape))
        self.keep("encoded_bounds", self.encode_read(ends), torch.float32)

    @cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        return element_names(self.shape, self.given)

    @classmethod
    def fit(cls, values: Any, given: bool = False, bounds: Any = None) -> Self:
        """Fit to all the images, in memory."""
        array = as_array(values)
        if has_channels_last(array.shape[1:]):
            raise InputError(
                f"Images are (N, C, H, W), but shape {array.shape} has its channels last. Move "
                "them with np.moveaxis(images, 3, 1), or use ImageDataModule, which does."
            )
        array = as_real(array) if given else array
        array = array if array.dtype.kind in "biuf" else as_numbers(array)
        whole = finite_range(array, "the condition" if given else "x")
        sample = array[sample_positions(array.shape)]
        return cls.fit_sample(sample, lambda: whole, given, bounds, isinstance(values, Tensor))

    @classmethod
    def fit_sample(
        cls,
        sample: np.ndarray,
        whole_range: Callable[[], Range | None],
        given: bool,
        bounds: Any,
        is_tensor: bool,
    ) -> Self:
        """Fit to some of the images. `whole_range` is as in `find_bounds`."""
        row_shape = sample.shape[1:]
        check_image_shape(row_shape, "The data")
        channels = sample.reshape(len(sample), row_shape[0] if len(row_shape) == 3 else 1, -1)
        shift, variance = channels.mean((0, 2), float), channels.var((0, 2), float)
        scale = np.sqrt(variance if given else variance.mean(keepdims=True))
        # What a constant channel shows as spread is the rounding of its mean.
        scale = np.where(scale > 1e-12 * np.abs(shift).max(), scale, 1.0)
        if given:
            limits, shown = UNBOUNDED, finite_range(sample, "the condition")
        else:
            limits, shown = find_bounds(sample, whole_range, bounds)
        dtype = sample.dtype.name
        return cls(
            row_shape, shift.tolist(), scale.tolist(), limits, shown, dtype, is_tensor, given
        )

    @classmethod
    def restore(cls, description: dict[str, Any]) -> Self:
        return cls(**{name: value for name, value in description.items() if name != "type"})

    def describe(self) -> dict[str, Any]:
        return {
            "type": "image",
            "row_shape": list(self.row_shape),
            "shift": self.shift.flatten().tolist(),
            "scale": self.scale.flatten().tolist(),
            "bounds": [self.low, self.high],
            "value_range": list(self.value_range),
            "dtype": self.dtype.name,
            "is_tensor": self.is_tensor,
            "given": self.given,
        }

    def to_units(self, encoded: Tensor) -> Tensor:
        """Encoded rows in the user's units, neither clamped nor rounded."""
        return torch.addcmul(self.shift.to(encoded), encoded, self.scale.to(encoded))

    def from_units(self, values: Tensor) -> Tensor:
        """The inverse of `to_units`."""
        values = values if values.is_floating_point() else values.float()
        return (values - self.shift.to(values)) / self.scale.to(values)

    def encode(self, values: Any, seed: int = 0) -> Tensor:
        rows = self._rows(values)
        exact = np.float32 if self._decoded_dtype == torch.float32 else np.float64
        encoded = torch.empty(rows.shape, dtype=torch.float32)
        for block in row_blocks(len(rows), math.prod(self.shape)):
            encoded[block] = self.encode_read(torch.from_numpy(rows[block].astype(exact)))
        return encoded

    def encode_read(self, rows: Tensor, noise: torch.Generator | None = None) -> Tensor:
        return self.from_units(rows.to(self._decoded_dtype)).float()

    def constrain(self, encoded: Tensor) -> Tensor:
        if not self._is_bounded:
            return encoded
        low, high = self.encoded_bounds.to(encoded)
        clamped = encoded.clamp(low, high)
        if not encoded.requires_grad:
            return clamped
        # A little gradient passes the bounds, or a generator that went all black would stay so. It
        # passes both ways: one that only led pixels back inside would bias the spread.
        excess = encoded - clamped
        return clamped.add(excess - excess.detach(), alpha=LEAK)

    def decode(self, encoded: Tensor) -> Tensor:
        values = self.to_units(encoded.to(self._decoded_dtype)).clamp(self.low, self.high)
        if self.dtype.kind != "f":
            return values.round()
        if self._is_bounded:  # Rounding would leave a black pixel at 1e-9.
            low, high = self.encoded_bounds.to(encoded)
            return values.masked_fill(encoded <= low, self.low).masked_fill(
                encoded >= high, self.high
            )
        return values

    def outside(self, values: Any) -> list[str]:
        least, most = finite_range(self._rows(values), "the values")
        low, high = self.value_range
        # The extremes of noise and of Fourier coefficients vary, so only other units are flagged.
        if low - self.span <= least and most <= high + self.span:
            return []
        return [f"values run from {least:g} to {most:g}, and from {low:g} to {high:g} in training"]

    def summary(self) -> list[str]:
        low, high = self.value_range
        kind = "images" if len(self.shape) == 3 else "measurements"
        notes = [f"{kind} of shape {self.shape}", self.dtype.name, f"{low:g} to {high:g}"]
        for word, bound in (("least", self.low), ("most", self.high)):
            notes += [f"at {word} {bound:g}"] * math.isfinite(bound)
        return [", ".join(notes)]

    def _rows(self, values: Any) -> np.ndarray:
        """Also takes a lone image, grey ones with no channel axis, and channels last."""
        array, shape = as_array(values), self.shape
        if is_complex := self.given and array.dtype.kind == "c" and shape[0] % 2 == 0:
            shape = (shape[0] // 2, *shape[1:])
        if shape not in (array.shape[1:], array.shape) and len(shape) == 3:
            if array.ndim in (3, 4) and array.shape[-3:] == (*shape[1:], shape[0]):
                array = np.moveaxis(array, -1, -3)
            elif array.ndim in (2, 3) and (1, *array.shape[-2:]) == shape:
                array = array[..., None, :, :]
        if is_complex and shape in (array.shape[1:], array.shape):
            array = as_real(array.reshape(-1, *shape))
        return super()._rows(array)
