"""The operators that lgan supplies. Each is linear, and a model file can name it."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lgan.encoding import as_real
from lgan.errors import InputError
from lgan.randomness import random_stream


class Operator:
    """A linear map from images to measurements.

    A subclass defines `__call__` and `back_project`. Without the second it is any other callable.

    Attributes:
        config: The constructor's arguments, as primitives.
        exact: Whether `back_project` is the pseudo-inverse, which data consistency needs. A
            subclass's claim to be so is checked.
    """

    exact = True

    def __init__(self, **config: Any) -> None:
        self.config = config

    def __call__(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def back_project(self, y: Tensor, shape: Sequence[int]) -> Tensor:
        """Images of this shape, in x's units, that hold what the measurements y show."""
        return y


def _check_share(name: str, share: float) -> None:
    if not 0 <= share <= 1:
        raise InputError(f"{name} must be from 0 to 1, but got {share}.")


def _as_mask(values: Any) -> Tensor:
    mask = torch.as_tensor(values).cpu()
    if not ((mask == 0) | (mask == 1)).all():
        raise InputError("A mask holds only 1 (measured) and 0 (hidden).")
    return mask.bool()


def _as_box(box: Any) -> list[int]:
    sides = torch.as_tensor(box)
    if sides.shape != (4,) or (sides % 1).any() or sides.min() < 0 or sides[2:].min() < 1:
        raise InputError(f"box must be (top, left, height, width) in whole pixels, but got {box}.")
    return sides.long().tolist()


class _Masking(Operator):
    """Keeps some values, by the user's mask or by one that is made for each size of image."""

    def __init__(self, mask: Any, **config: Any) -> None:
        self._given = None if mask is None else _as_mask(mask)
        super().__init__(mask=None if self._given is None else self._given.int().tolist(), **config)
        self._masks: dict[tuple[Any, ...], Tensor] = {}

    def _make_mask(self, height: int, width: int) -> Tensor:
        raise NotImplementedError

    def mask_for(self, shape: Sequence[int], device: torch.device | str = "cpu") -> Tensor:
        """True for what is measured of images of this (channels, height, width)."""
        shape = tuple(shape)
        if (key := (shape, device)) not in self._masks:
            # A tensor made in inference mode could not be used in training later.
            with torch.inference_mode(False):
                mask = self._make_mask(*shape[1:]) if self._given is None else self._given
                try:
                    self._masks[key] = mask.expand(1, *shape)[0].to(device).contiguous()
                except RuntimeError:
                    raise InputError(
                        f"The mask has shape {tuple(mask.shape)}, but the images have {shape}."
                    ) from None
        return self._masks[key]


class Inpainting(_Masking):
    """Hides some pixels, which the measurement shows as 0. By default, the central block.

    Args:
        box: The hidden block's (top, left, height, width).
        mask: (H, W) or (C, H, W), with 1 for each pixel that is measured.
        hidden: Hide this share of the pixels, chosen once at random.
        seed: Seeds that choice.
    """

    def __init__(
        self,
        box: tuple[int, int, int, int] | None = None,
        mask: list[Any] | None = None,
        hidden: float | None = None,
        seed: int = 0,
    ) -> None:
        if sum(choice is not None for choice in (box, mask, hidden)) > 1:
            raise InputError("Inpainting takes one of box, mask and hidden.")
        _check_share("hidden", hidden or 0)
        sides = None if box is None else _as_box(box)
        super().__init__(mask, box=sides, hidden=hidden and float(hidden), seed=seed)

    def _make_mask(self, height: int, width: int) -> Tensor:
        if (hidden := self.config["hidden"]) is not None:
            random = random_stream(self.config["seed"], 0, "hidden pixels")
            order = torch.randperm(height * width, generator=random)
            return order.view(height, width) >= round(hidden * height * width)
        central = height // 4, width // 4, math.ceil(height / 2), math.ceil(width / 2)
        top, left, tall, wide = box = self.config["box"] or central
        if top + tall > height or left + wide > width:
            raise InputError(f"The box {tuple(box)} leaves the {height} x {width} image.")
        mask = torch.ones(height, width, dtype=torch.bool)
        mask[top : top + tall, left : left + wide] = False
        return mask

    def __call__(self, x: Tensor) -> Tensor:
        return x * self.mask_for(x.shape[-3:], x.device)

    def back_project(self, y: Tensor, shape: Sequence[int]) -> Tensor:
        return self(y)


class Denoising(Operator):
    """The identity. The module's `noise` makes it a problem."""

    def __init__(self) -> None:
        super().__init__()

    def __call__(self, x: Tensor) -> Tensor:
        return x


class Blur(Operator):
    """A Gaussian blur. Beyond its edges, an image repeats its outermost pixels.

    Args:
        sigma: The standard deviation, in pixels.
    """

    exact = False

    def __init__(self, sigma: float = 1.5) -> None:
        if not 0 < sigma < math.inf:
            raise InputError(f"sigma must be positive, but got {sigma}.")
        super().__init__(sigma=float(sigma))
        self._reach = int(4 * sigma + 0.5)
        offsets = torch.arange(-self._reach, self._reach + 1, dtype=torch.float64)
        self._taps = (offsets.square() / (-2 * sigma**2)).softmax(0)

    def __call__(self, x: Tensor) -> Tensor:
        planes = functional.pad(x.flatten(0, 1)[:, None], [self._reach] * 4, mode="replicate")
        taps = self._taps.to(x).view(1, 1, 1, -1)
        return functional.conv2d(functional.conv2d(planes, taps), taps.mT).view(x.shape)


class SuperResolution(Operator):
    """Averages square blocks of pixels. Blocks that an edge cuts short count the pixels they have.

    Args:
        factor: The side of a block.
    """

    def __init__(self, factor: int = 4) -> None:
        if not isinstance(factor, Integral) or factor < 2:
            raise InputError(f"factor must be a whole number of at least 2, but got {factor}.")
        self._factor: int = int(factor)
        super().__init__(factor=self._factor)

    def __call__(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(x, self._factor, ceil_mode=True)

    def back_project(self, y: Tensor, shape: Sequence[int]) -> Tensor:
        blocks = y.repeat_interleave(self._factor, -1).repeat_interleave(self._factor, -2)
        return blocks[..., : shape[1], : shape[2]]


class Fourier(_Masking):
    """Some columns of the 2-D Fourier transform, as in accelerated MRI.

    The transform is `fftshift(fft2(x, norm="ortho"))`, so low frequencies are in the centre. A
    measurement has 2C channels: the real parts, then the imaginary ones, with 0 where not measured.

    Args:
        kept: The share of columns that are measured. A third of them are the lowest frequencies,
            and the rest are chosen once at random.
        mask: (W,) or (H, W), with 1 for each frequency that is measured. It replaces `kept`.
        seed: Seeds the choice.
    """

    def __init__(self, kept: float = 0.25, mask: list[Any] | None = None, seed: int = 0) -> None:
        _check_share("kept", kept)
        super().__init__(mask, kept=float(kept), seed=seed)

    def _make_mask(self, height: int, width: int) -> Tensor:
        count = max(1, round(self.config["kept"] * width))
        priority = torch.rand(width, generator=random_stream(self.config["seed"], 0, "columns"))
        lowest = (torch.arange(width) - width // 2).abs().argsort(stable=True)
        priority[lowest[: math.ceil(count / 3)]] = 2
        return torch.zeros(width, dtype=torch.bool).index_fill(
            0, priority.topk(count).indices, True
        )

    def __call__(self, x: Tensor) -> Tensor:
        spectrum = torch.fft.fftshift(torch.fft.fft2(x, norm="ortho"), (-2, -1))
        return as_real(spectrum * self.mask_for(x.shape[-3:], x.device))

    def back_project(self, y: Tensor, shape: Sequence[int]) -> Tensor:
        mask = torch.fft.ifftshift(self.mask_for(shape, y.device), (-2, -1)).to(y.dtype)
        # A real image's coefficients come in conjugate pairs, and either one tells both.
        partners = mask.flip(-2, -1).roll((1, 1), (-2, -1))
        spectrum = torch.fft.ifftshift(torch.complex(*y.chunk(2, 1)), (-2, -1))
        return torch.fft.ifft2(spectrum * (2 * mask / (1 + partners)), norm="ortho").real


OPERATORS = {
    f"lgan.operators.{kind.__name__}": kind
    for kind in (Blur, Denoising, Fourier, Inpainting, SuperResolution)
}


def describe_operator(operator: object) -> dict[str, Any] | None:
    """An operator as a config names it, or None if it is the user's own."""
    path = f"lgan.operators.{type(operator).__name__}"
    if isinstance(operator, Operator) and OPERATORS.get(path) is type(operator):
        return {"class_path": path, "init_args": operator.config}
    return None


def restore_operator(description: dict[str, Any]) -> Operator:
    return OPERATORS[description["class_path"]](**description["init_args"])
