"""The trained model: a latent, a generator and the encodings of the user's columns."""

import operator
import warnings
from collections.abc import Callable, Iterator
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from lgan.encoding import Encoding
from lgan.errors import ExtrapolationWarning, InputError
from lgan.latents import Draws, Latent
from lgan.model.parts import describe_part
from lgan.model.storage import FORMAT, write_file
from lgan.nets import apply_to_draws
from lgan.randomness import random_stream

# Samples are drawn in blocks of about this many values, and pass through the network in slices
# small enough for a CPU's cache.
BLOCK_VALUES = 2**18
SLICE_ROWS = 4096
# An ensemble's outputs for one condition take as much memory as this many samples.
CONDITION_COST = 64


class Model(nn.Module):
    """Draws samples in one pass. `lgan.fit` and `lgan.load` return one.

    Attributes:
        latent: The distribution of z.
        generator: Maps z, and the condition's features, to an encoded x.
        condition_encoder: Maps an encoded y to those features.
        x_encoding, y_encoding: Between the user's values and the unit-scale ones of the networks.
        origin: What trained the model: the module's class name and hyperparameters.
    """

    def __init__(
        self,
        latent: Latent,
        generator: nn.Module,
        x_encoding: Encoding,
        y_encoding: Encoding | None = None,
        condition_encoder: nn.Module | None = None,
        consistency: Callable[[Tensor, Tensor], Tensor] | None = None,
        origin: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.latent, self.generator, self.condition_encoder = latent, generator, condition_encoder
        self.x_encoding, self.y_encoding = x_encoding, y_encoding
        self.consistency, self.origin = consistency, origin or {}

    @property
    def conditional(self) -> bool:
        return self.y_encoding is not None

    def generate(self, z: Tensor, y: Tensor | None = None) -> Tensor:
        """Encoded samples (rows, count, *shape), from z (rows, count, dim) and encoded y."""
        features = y if self.condition_encoder is None else self.condition_encoder(y)
        x = apply_to_draws(self.generator, z, features).to(z.dtype)
        shape = self.x_encoding.shape
        if x.shape[2:] != shape:
            raise InputError(
                f"The generator gives rows of shape {tuple(x.shape[2:])}, but x has shape {shape}."
            )
        x = self.x_encoding.constrain(x)
        if self.consistency is None or y is None:
            return x
        repeated = y.repeat_interleave(z.shape[1], dim=0)
        return self.consistency(x.flatten(0, 1), repeated).view_as(x)

    def forward(self, draws: Draws, y: Tensor | None = None) -> Tensor:
        """Encoded samples (rows, count, *shape), from the latent's draws and encoded y."""
        return self.generate(self.latent(draws, y), y)

    def sample(
        self, n: int, given: Any = None, seed: int | None = None, independent: bool = False
    ) -> Any:
        """Samples in the user's units, as the kind of object that the model was fitted on.

        Args:
            n: How many to draw, for each condition if there are any.
            given: The conditions of a conditional model, one a row.
            seed: The same seed gives the same samples. None gives new ones at each call.
            independent: Draw unconditional samples independently. By default they are stratified:
                each has the same law, but the set follows the model more closely than chance
                would. Conditional samples are always independent.

        Returns:
            (n, *x_shape), or (len(given), n, *x_shape). A table has n rows for each given row,
            which begin with the given columns.
        """
        blocks = [block for _, block in self.decoded_blocks(n, given, seed, independent)]
        if given is None:
            return self.x_encoding.present(torch.cat(blocks)[:, 0])
        flat = torch.cat([block.flatten(0, 1) for block in blocks])
        return self._with_given(flat.unflatten(0, (-1, n)), given, slice(None))

    def sample_chunks(
        self, n: int, given: Any = None, seed: int | None = None, independent: bool = False
    ) -> Iterator[Any]:
        """The samples of `sample` in order, a block at a time, so that memory stays bounded.

        A conditional block of an array is (conditions, draws, *x_shape). It holds either all the
        draws of several conditions, or a run of the draws of one.
        """
        for rows, block in self.decoded_blocks(n, given, seed, independent):
            if given is None:
                yield self.x_encoding.present(block[:, 0])
            else:
                yield self._with_given(block, given, rows)

    def decoded_blocks(
        self, n: int, given: Any, seed: int | None, independent: bool = False
    ) -> Iterator[tuple[slice, Tensor]]:
        """Blocks (rows, draws, ...) of decoded samples, each with the conditions that it covers."""
        if isinstance(n, bool) or not hasattr(n, "__index__") or operator.index(n) < 1:
            raise InputError(f"n must be a whole number of at least 1, but got {n!r}.")
        for rows, block in self.encoded_blocks(n, self._encoded_given(given), seed, independent):
            yield rows, self.x_encoding.decode(block).cpu()

    def encoded_blocks(
        self, n: int, y: Tensor | None, seed: int | None, independent: bool = False
    ) -> Iterator[tuple[slice, Tensor]]:
        """As `decoded_blocks`, but from encoded conditions to encoded samples."""
        random = None if seed is None else random_stream(seed, 0, "sample")
        size = max(1, BLOCK_VALUES // max(4, torch.Size(self.x_encoding.shape).numel()))
        if y is None:
            for start in range(0, n, size):
                count = min(size, n - start)
                latent = self.latent
                draws = (
                    latent.draw(count, 1, random)
                    if independent
                    else latent.draw_stratified(count, random)
                )
                yield slice(0), self._block(draws, None)
            return
        together = max(1, size // (n + CONDITION_COST))
        for first in range(0, len(y), together):
            rows = slice(first, first + together)
            for start in range(0, n, size):
                draws = self.latent.draw(len(y[rows]), min(size, n - start), random)
                yield rows, self._block(draws, y[rows].to(draws.normals))

    def encoded_samples(
        self, n: int, y: Tensor | None, seed: int | None, independent: bool = False
    ) -> Tensor:
        """All encoded blocks at once, as (rows, n, *shape). Without conditions there is one row."""
        blocks = self.encoded_blocks(n, y, seed, independent)
        return torch.cat([block.flatten(0, 1) for _, block in blocks]).unflatten(0, (-1, n))

    def decode(self, encoded: Tensor, encoding: Encoding | None = None) -> Tensor:
        """Encoded rows of x, or of another encoding, from any device to decoded ones on the CPU."""
        return (
            (encoding or self.x_encoding).decode(encoded.to(self.latent.temperature.device)).cpu()
        )

    @torch.no_grad()
    def _block(self, draws: Draws, y: Tensor | None) -> Tensor:
        if self.training:
            self.eval()
            try:
                return self._block(draws, y)
            finally:
                self.train()
        z = self.latent(draws, y)
        if y is None:
            return torch.cat([self.generate(part) for part in z.split(SLICE_ROWS)])
        if len(y) == 1:
            return torch.cat([self.generate(part, y) for part in z.split(SLICE_ROWS, 1)], 1)
        step = max(1, SLICE_ROWS // z.shape[1])
        return torch.cat(list(map(self.generate, z.split(step), y.split(step))))

    def _encoded_given(self, given: Any) -> Tensor | None:
        if self.y_encoding is None:
            if given is not None:
                raise InputError("This model was fitted without conditions, so it takes no given.")
            return None
        if given is None:
            raise InputError("This model is conditional: pass the conditions as given.")
        y = self.y_encoding.encode(given)
        if not len(y):
            raise InputError("given has no rows.")
        if outside := self.y_encoding.outside(given):
            message = "Conditions lie outside the training range: " + "; ".join(outside)
            warnings.warn(message, ExtrapolationWarning, stacklevel=4)
        return y

    def _with_given(self, decoded: Tensor, given: Any, rows: slice) -> Any:
        return self.x_encoding.present(decoded)

    def contents(self) -> dict[str, Any]:
        """Everything in a model file: primitives and tensors alone."""
        return {
            "format": FORMAT,
            "origin": self.origin,
            "x_encoding": self.x_encoding.describe(),
            "y_encoding": self.y_encoding and self.y_encoding.describe(),
            "latent": describe_part(self.latent),
            "generator": describe_part(self.generator),
            "has_own_code": self.condition_encoder is not None or self.consistency is not None,
            "weights": {
                key: value.to("cpu", copy=True) for key, value in self.state_dict().items()
            },
        }

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one file, which `lgan.load` reads. It holds no training rows."""
        write_file({"lgan": self.contents()}, path)
