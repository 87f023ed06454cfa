"""An inverse problem: how images are measured, and what a measurement says of its image."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypedDict

import torch
from torch import Tensor, nn

from lgan.encoding import Encoding, ImageEncoding
from lgan.errors import InputError
from lgan.operators.callables import LinearCallable, are_close, call_on, home_of, signature
from lgan.operators.imaging import Denoising, Inpainting, Operator, describe_operator
from lgan.randomness import random_stream, seeded_globally

# Alternating projections converge for an overshoot below 2, and far sooner near it.
BOUNDED_ROUNDS, OVERSHOOT = 12, 1.8
# Real measurements that miss by less, as a share of the pixels' spread, are only rounded.
ROUNDING = 0.01
# Relative. Another machine rounds differently.
AGREEMENT = 1e-3


class Findings(TypedDict):
    """What training found: a few numbers that identify the operator, and noise in real pairs."""

    signature: list[float] | None
    noisy_pairs: bool


class InverseProblem(nn.Module):
    """y = operator(x) + noise. As a condition encoder, it takes y back to the shape of x.

    Args:
        operator: Maps images (n, C, H, W) to measurements (n, ...), in the user's units.
        noise: The standard deviation of Gaussian noise on each measured number.
        consistency: Make samples reproduce their measurement. By default, wherever that is right.
    """

    operator: Callable[[Tensor], Any]
    x_encoding: ImageEncoding
    y_encoding: Encoding
    seen: Tensor

    def __init__(
        self, operator: Callable[[Tensor], Any], noise: float = 0.0, consistency: bool | None = None
    ) -> None:
        super().__init__()
        if not callable(operator) or isinstance(operator, type):
            raise InputError(
                f"operator must be a function or an object such as Inpainting(), not {operator!r}."
            )
        if not 0 <= noise < math.inf:
            raise InputError(f"noise must be 0 or more, but got {noise}.")
        self.noise, self.consistency = float(noise), consistency
        # Not a submodule, which would be trained and saved.
        vars(self)["operator"] = operator
        self.linear: Operator | None = None

    @property
    def config(self) -> dict[str, Any]:
        operator = describe_operator(self.operator)
        return {"operator": operator, "noise": self.noise, "consistency": self.consistency}

    @torch.no_grad()
    def measure(self, x: Any, generator: torch.Generator | None = None) -> Tensor:
        """Noisy measurements of images (n, C, H, W), both in the user's units."""
        x = torch.as_tensor(x).float()
        if x.ndim != 4:
            raise InputError(f"measure takes images (n, C, H, W), but got shape {tuple(x.shape)}.")
        device = x.device if isinstance(self.operator, Operator) else home_of(self.operator)
        # The operator may draw noise of its own, from the global generators.
        with (
            nullcontext()
            if generator is None
            else seeded_globally(int(torch.randint(2**62, (), generator=generator)), device)
        ):
            try:
                y = call_on(device, self.operator, x)
            except InputError:
                raise
            except (RuntimeError, TypeError, ValueError, IndexError) as error:
                raise InputError(
                    f"The operator failed on float32 images of shape {tuple(x.shape)}: {error}"
                ) from error
            return y + self.noise * torch.randn(y.shape).to(y) if self.noise else y

    def bind(self, x: Encoding, y: Encoding, found: Findings | None = None) -> "InverseProblem":
        """Settle what the operator allows, on the rows of these encodings.

        `found` is the `findings` of a trained model, whose operator this must then be.
        """
        if not isinstance(x, ImageEncoding):
            raise InputError(
                f"An inverse problem needs images (N, C, H, W), but rows have shape {x.shape}."
            )
        self.x_encoding, self.y_encoding = x, y
        operator, ones = self.operator, torch.ones(1, *x.shape)
        measured = self.measure(ones, torch.Generator())
        if (shape := tuple(measured.shape[1:])) != y.shape:
            raise InputError(
                f"The operator measures shape {shape}, but the conditions have {y.shape}."
            )
        self.linear = linear = self._linear_part()
        self.findings = self._checked(found)
        is_exact = linear is not None and self._inverts(linear)
        if linear is None:
            obstacle = "the operator is not linear, differentiable and free of randomness"
        elif not is_exact:
            obstacle = "the operator is ill-conditioned, or back_project doesn't invert it"
        elif self.findings["noisy_pairs"] or not torch.allclose(measured, linear(ones)):
            obstacle = "a sample that reproduced a noisy measurement would copy its noise"
        else:
            obstacle = ""
        if self.consistency and obstacle:
            raise InputError(f"consistency=True doesn't apply: {obstacle}. Leave it out.")
        self.consistent = not obstacle and self.consistency is not False
        if linear is not None:
            seen = linear.back_project(linear(ones), x.shape)
            self.register_buffer("seen", seen.contiguous(), persistent=False)
        # A rough inverse loses detail that the measurement itself may still show.
        is_rough = not is_exact and describe_operator(operator) is None
        self._keeps_y = is_rough and y.shape[1:] == x.shape[1:]
        is_bounded = math.isfinite(x.low) or math.isfinite(x.high)
        self._mixes_bounded_pixels = is_bounded and not isinstance(operator, Inpainting | Denoising)
        return self

    def _linear_part(self) -> Operator | None:
        operator, x = self.operator, self.x_encoding
        if isinstance(operator, Operator) and (
            describe_operator(operator) or type(operator).back_project is not Operator.back_project
        ):
            return operator
        return LinearCallable.probe(operator, x.shape, max(map(abs, x.value_range)))

    def _checked(self, found: Findings | None) -> Findings:
        """Sampling uses the linear part, so another one would give wrong samples with no sign."""
        own = None if self.linear is None else signature(self.linear, self.x_encoding.shape)
        if not found:
            return {"signature": own, "noisy_pairs": False}
        saved = found["signature"]
        if own != saved and not (
            own and saved and are_close(torch.tensor(own), torch.tensor(saved), AGREEMENT)
        ):
            raise InputError(
                "This is not the operator that the model was trained with. Give that one, with "
                "the same mask or weights: if they are random, seed or save them."
            )
        return found

    def _inverts(self, linear: Operator) -> bool:
        """Whether back-projected measurements give the same measurements again."""
        if isinstance(linear, LinearCallable):
            return linear.exact
        x = torch.randn(2, *self.x_encoding.shape, generator=random_stream(0, 0, "probe"))
        y = linear(x)
        if (back := linear.back_project(y, x.shape[1:])).shape != x.shape:
            raise InputError(
                f"back_project must give images of shape {tuple(x.shape)}, "
                f"but gave {tuple(back.shape)}."
            )
        return linear.exact and are_close(linear(back), y, AGREEMENT)

    def check_pairs(self, x: Tensor, y: Tensor) -> None:
        """Give up consistency if `project` would move the true images of real, encoded pairs."""
        if self.consistent and float(self._correction(x, y).square().mean().sqrt()) > ROUNDING:
            self.bind(self.x_encoding, self.y_encoding, self.findings | {"noisy_pairs": True})

    def forward(self, y: Tensor) -> Tensor:
        """The least change to a flat image that explains y, and a map of what the operator sees."""
        if self.linear is None:
            return y
        flat = y.new_zeros(y.shape[0], *self.x_encoding.shape)
        parts = [self._correction(flat, y), self.seen.to(y).expand_as(flat)]
        return torch.cat([*parts, y] if self._keeps_y else parts, 1)

    def project(self, x: Tensor, y: Tensor) -> Tensor:
        """The nearest images to x that reproduce y, both encoded."""
        x = self._projected(x, y)
        # A correction that mixes pixels can take some past their bounds, and a clamp then undoes a
        # part of it. Taking turns converges on images that satisfy both.
        if not self.training and self._mixes_bounded_pixels:
            for _ in range(BOUNDED_ROUNDS):
                x = self._projected(x.lerp(self.x_encoding.constrain(x), OVERSHOOT), y)
        return x

    def _projected(self, x: Tensor, y: Tensor) -> Tensor:
        if isinstance(self.linear, LinearCallable) and x.requires_grad:
            return _Projection.apply(x, y, self)
        return x + self._correction(x, y)

    def _correction(self, x: Tensor, y: Tensor) -> Tensor:
        assert self.linear is not None
        encoding = self.x_encoding
        with torch.autocast(x.device.type, enabled=False):
            missed = self.y_encoding.decode(y).to(x) - self.linear(encoding.to_units(x))
            return self.linear.back_project(missed, encoding.shape) / encoding.scale.to(x)


class _Projection(torch.autograd.Function):
    """An orthogonal projection is its own adjoint, so its iterations need no graph."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, problem: InverseProblem) -> Tensor:
        ctx.linear = problem.linear
        return x + problem._correction(x, y)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        (gradient,) = upstream
        return (
            gradient - ctx.linear.back_project(ctx.linear(gradient), gradient.shape[1:]),
            None,
            None,
        )
