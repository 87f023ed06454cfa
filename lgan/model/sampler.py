"""The trained model: a latent, a generator and the encodings of the user's columns."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from lgan.encoding import Encoding, TableEncoding, Tabular
from lgan.errors import ExtrapolationWarning, InputError
from lgan.latents import ConditionalParticles, Draws, Latent
from lgan.model.blocks import (
    check_count,
    checked_levels,
    gather,
    predicted_arrays,
    slice_size,
    summarised,
    whole_rows,
)
from lgan.model.columns import decoded_columns
from lgan.model.context import BatchContext
from lgan.model.parts import describe_part
from lgan.model.storage import FORMAT, write_file
from lgan.nets import apply_to_draws, is_image
from lgan.nets.blocks import resized
from lgan.nets.rows import full_precision, in_eval_mode
from lgan.operators import InverseProblem
from lgan.randomness import random_stream

# Samples are drawn in blocks of about this many values.
BLOCK_VALUES = 2**18
# An ensemble's outputs for one condition take as much memory as this many samples.
ENSEMBLE_COST = 64


class Model(nn.Module):
    """Draws samples in one pass. `lgan.fit` and `lgan.load` return one.

    Attributes:
        latent: The distribution of z.
        generator: Maps z, and the condition's features, to an encoded x.
        condition_encoder: Maps an encoded y to those features.
        x_encoding, y_encoding: Between the user's values and the unit-scale ones of the networks.
        measure: For an inverse problem, simulates the conditions of images in the user's units.
        origin: What trained the model: the module's class name, hyperparameters and recipe.
    """

    # However large an image is, this many draws share one pass of its condition through a U-Net.
    fewest_in_block = 8

    def __init__(
        self,
        latent: Latent,
        generator: nn.Module,
        x_encoding: Encoding,
        y_encoding: Encoding | None = None,
        condition_encoder: nn.Module | None = None,
        consistency: Callable[[Tensor, Tensor], Tensor] | None = None,
        origin: dict[str, Any] | None = None,
        measure: Callable[..., Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.latent, self.generator, self.condition_encoder = latent, generator, condition_encoder
        self.x_encoding, self.y_encoding = x_encoding, y_encoding
        self.consistency, self.measure, self.origin = consistency, measure, origin or {}
        self.context = BatchContext()

    @property
    def conditional(self) -> bool:
        return self.y_encoding is not None

    def features(self, y: Tensor | None) -> Tensor | None:
        """What the latent and the generator see of encoded conditions."""
        return y if y is None or self.condition_encoder is None else self.condition_encoder(y)

    def generate(
        self, z: Tensor, y: Tensor | None = None, features: Tensor | None = None
    ) -> Tensor:
        """Encoded samples (rows, count, *shape), from z (rows, count, dim) and encoded y."""
        features = self.features(y) if features is None else features
        x, shape = apply_to_draws(self.generator, z, features).to(z.dtype), self.x_encoding.shape
        if x.shape[2:] != shape:
            raise InputError(
                f"The generator gives rows of shape {tuple(x.shape[2:])}, but x has shape {shape}."
            )
        x = self.x_encoding.constrain(x)
        if self.consistency is None or y is None:
            return x
        repeated = y.repeat_interleave(z.shape[1], dim=0)
        return self.consistency(x.flatten(0, 1), repeated).view_as(x)

    def forward(
        self, draws: Draws, y: Tensor | None = None, assignments: Tensor | None = None
    ) -> Tensor:
        """Encoded samples (rows, count, *shape), from the latent's draws and encoded y."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.context.frozen_latent):
            features = self.features(y)
            z = self._latent(draws, features, assignments)
        return self.generate(z, y, features)

    def _latent(self, draws: Draws, features: Tensor | None, assignments: Tensor | None) -> Tensor:
        with full_precision(draws.normals):
            features = None if features is None else features.to(draws.normals.dtype)
            if assignments is None:
                return self.latent(draws, features)
            return self.latent.assigned(draws, features, assignments.to(draws.normals.device))

    def rsample(self, n: int | None, y: Tensor | None = None) -> Tensor:
        """`n` encoded samples (n, *shape) that gradients pass through, for a training step.

        With encoded conditions, each row of y in turn gets n / len(y) of them. During a step the
        draws are a function of (seed, step), and come from the particles of the batch's rows. The
        ranks share out the work, and each gets all the samples. None draws as many as the module's
        own step does.
        """
        context, latent = self.context, self.latent
        assignments, n = context.assignments, n or context.count * (1 if y is None else len(y))
        if y is not None:
            if n % len(y):
                raise InputError(f"{n} samples can't be shared among {len(y)} conditions.")
            if assignments is not None:
                assignments = assignments.repeat(math.ceil(len(y) / len(assignments)))[: len(y)]
            draws = latent.draw(len(y), n // len(y), context.random)
            own = context.ranks.sharded(self._from_numbers, *draws, y, assignments)
            return own.flatten(0, 1)
        if assignments is not None:
            draws = latent.draw(len(assignments), math.ceil(n / len(assignments)), context.random)
        elif context.stratified:
            draws = latent.draw_stratified(n, context.random)
        else:
            draws = latent.draw(n, 1, context.random)
        z = self._latent(draws, None, assignments).transpose(0, 1).flatten(0, 1)[:n, None]
        return context.ranks.sharded(self.generate, z)[:, 0]

    def _from_numbers(self, uniforms: Tensor, normals: Tensor, *rows: Tensor | None) -> Tensor:
        return self(Draws(uniforms, normals), *rows)

    def back_project(self, y: Tensor) -> Tensor | None:
        """Encoded conditions as encoded images, to show beside samples, if they can be."""
        problem, shape = self.condition_encoder, self.x_encoding.shape
        if isinstance(problem, InverseProblem) and problem.linear is not None:
            return problem(y)[:, : shape[0]]
        return resized(y, shape[1:]) if is_image(y.shape[1:]) and y.shape[1] == shape[0] else None

    def sample(
        self, n: int, given: Any = None, seed: int | None = None, independent: bool = True
    ) -> Any:
        """Samples in the user's units, as the kind of object that the model was fitted on.

        Args:
            n: How many to draw, for each condition if there are any.
            given: The conditions of a conditional model, one a row. A lone row counts as one.
            seed: The same seed gives the same samples. None gives new ones at each call.
            independent: False stratifies unconditional samples. Each has the same law, but the set
                follows the model more closely than chance would, so averages over it are more
                exact and don't show sampling variation. Conditional samples are independent.

        Returns:
            (n, *x_shape), or (len(given), n, *x_shape). A table has n rows for each given row,
            which begin with the given columns.
        """
        y = self.encoded_given(n, given)
        rows = n * (1 if y is None else len(y))
        blocks = self.decoded_blocks(n, y, seed, independent or y is not None)
        if isinstance(self.x_encoding, Tabular):
            from lgan.model import frames

            table = frames.gather_table(blocks, rows, self.x_encoding.columns)
            return table if y is None else frames.with_given(self._given_table(given), table)
        samples = gather((self.x_encoding.present(b.flatten(0, 1)) for _, b in blocks), rows)
        return samples if y is None else samples.reshape(len(y), n, *samples.shape[1:])

    def sample_chunks(
        self, n: int, given: Any = None, seed: int | None = None, independent: bool = True
    ) -> Iterator[Any]:
        """The samples of `sample` in order, a block at a time, so that memory stays bounded.

        A conditional block of an array is (conditions, draws, *x_shape). It holds either all the
        draws of several conditions, or a run of the draws of one.
        """
        y, present = self.encoded_given(n, given), self.x_encoding.present
        blocks = self.decoded_blocks(n, y, seed, independent or y is not None)
        if isinstance(self.x_encoding, Tabular):
            from lgan.model import frames

            conditions = None if y is None else self._given_table(given)
            return frames.numbered(blocks, self.x_encoding, conditions)
        return (present(block[:, 0] if y is None else block) for _, block in blocks)

    def predict(
        self,
        given: Any,
        quantiles: Sequence[float] = (0.05, 0.5, 0.95),
        draws: int = 1000,
        seed: int | None = 0,
    ) -> Any:
        """The mean and quantiles of each condition's samples, in bounded memory.

        The draws are spread evenly, so the results barely depend on the seed. A level or a missing
        value that training never saw counts as a typical value in its row, with a warning.

        Returns:
            A `Prediction` for an array. For a table, a DataFrame of the given columns and then
            `NAME_mean` and `NAME_q0.05` for a number or date, or `NAME_mode` and a probability
            `NAME_p_LEVEL` for a category.
        """
        if not self.conditional:
            raise InputError("predict needs a conditional model. This one can only sample.")
        y, encoding = self.encoded_given(draws, given, "draws", lenient=True), self.x_encoding
        assert y is not None
        levels = checked_levels(quantiles, draws, len(encoding.names))
        if isinstance(encoding, Tabular):
            from lgan.model import frames

            summaries = self._summaries(draws, y, seed, levels)
            return frames.predicted_table(
                summaries, self._given_table(given), encoding.columns, levels
            )
        blocks = whole_rows(self.decoded_blocks(draws, y, seed, independent=False), draws)
        return predicted_arrays(blocks, len(y), encoding, levels)

    def _summaries(self, n: int, y: Any, seed: int | None, levels: Any) -> Iterator[list[Tensor]]:
        """For some conditions at a time, each column's part of a table of predictions."""
        columns = decoded_columns(self.x_encoding)
        for block in whole_rows(self.decoded_blocks(n, y, seed, independent=False), n):
            yield [summarised(block[..., at], each, levels) for at, each in enumerate(columns)]

    def impute(self, frame: Any, seed: int | None = None) -> Any:
        """Fill the holes of a table: see `TableModel.impute`."""
        raise InputError("impute needs a model of a table's columns: fit with model=lgan.TableGAN.")

    def decoded_blocks(
        self, n: int, y: Tensor | None, seed: int | None, independent: bool = True
    ) -> Iterator[tuple[slice, Tensor]]:
        """Those of `encoded_blocks`, in the user's units and on the CPU."""
        blocks = self.encoded_blocks(n, y, seed, independent)
        return ((rows, self.decode(block)) for rows, block in blocks)

    def encoded_blocks(
        self, n: int, y: Tensor | None, seed: int | None, independent: bool = True
    ) -> Iterator[tuple[slice, Tensor]]:
        """Blocks (rows, draws, ...) of encoded samples, each with the conditions that it covers."""
        for rows, draws in self._draws(n, y, self._stream(seed), independent):
            yield rows, self._block(draws, None if y is None else y[rows].to(draws.normals))

    def _stream(self, seed: int | None) -> torch.Generator | None:
        return None if seed is None else random_stream(seed, 0, "sample")

    def _draws(
        self, n: int, y: Tensor | None, random: torch.Generator | None, independent: bool
    ) -> Iterator[tuple[slice, Draws]]:
        values = max(4, math.prod(self.x_encoding.shape))
        size = max(self.fewest_in_block, BLOCK_VALUES // values)
        if y is None:
            for start in range(0, n, size):
                count = min(size, n - start)
                latent = self.latent
                draws = (
                    latent.draw(count, 1, random)
                    if independent
                    else latent.draw_stratified(count, random)
                )
                yield slice(0), draws
            return
        is_ensemble = isinstance(self.latent, ConditionalParticles)
        condition_cost = ENSEMBLE_COST * is_ensemble + math.prod(y.shape[1:]) / values
        together = max(1, int(size / (n + condition_cost)))
        counts = [min(size, n - start) for start in range(0, n, size)]
        # All conditions share these, so a prediction doesn't depend on the rows beside it.
        even = [] if independent else [self.latent.draw_evenly(count, random) for count in counts]
        for first in range(0, len(y), together):
            rows = slice(first, first + together)
            if independent:
                yield from ((rows, self.latent.draw(len(y[rows]), each, random)) for each in counts)
            yield from ((rows, draws.repeated(len(y[rows]))) for draws in even)

    def encoded_samples(
        self, n: int, y: Tensor | None, seed: int | None, independent: bool = True
    ) -> Tensor:
        """All encoded blocks at once, as (rows, n, *shape). Without conditions there is one row."""
        blocks = self.encoded_blocks(n, y, seed, independent)
        rows = 1 if y is None else len(y)
        return gather((block.flatten(0, 1) for _, block in blocks), rows * n).unflatten(0, (-1, n))

    def decode(self, encoded: Tensor, encoding: Encoding | None = None) -> Tensor:
        """Decode rows of x, or of another of the model's encodings, from any device to the CPU."""
        device = self.latent.temperature.device
        return (encoding or self.x_encoding).decode(encoded.to(device)).cpu()

    @torch.no_grad()
    def _block(self, draws: Draws, y: Tensor | None) -> Tensor:
        if self.training:
            with in_eval_mode(self):
                return self._block(draws, y)
        features = self.features(y)
        z = self.latent(draws, features)
        size = slice_size(self.generator, z.shape[0] * z.shape[1])
        if y is None or features is None:
            parts, axis = [self.generate(part) for part in z.split(size)], 0
        elif len(y) == 1:
            parts, axis = [self.generate(part, y, features) for part in z.split(size, 1)], 1
        else:
            step = max(1, size // z.shape[1])
            parts, axis = list(map(self.generate, *(v.split(step) for v in (z, y, features)))), 0
        return parts[0] if len(parts) == 1 else torch.cat(parts, axis)

    def encoded_given(
        self, n: int, given: Any, name: str = "n", lenient: bool = False
    ) -> Tensor | None:
        """Check a request for `n` samples of each condition."""
        check_count(n, name)
        if self.y_encoding is None:
            if given is not None:
                raise InputError(
                    "This model was fitted without conditions, so it takes no given."
                    + " One from model=lgan.TableGAN does." * isinstance(self.x_encoding, Tabular)
                )
            return None
        if given is None:
            raise InputError("This model is conditional: pass the conditions as given.")
        if lenient and isinstance(self.y_encoding, TableEncoding):
            y = self.y_encoding.encode(given, lenient=True)
        else:
            y = self.y_encoding.encode(given)
        if not len(y):
            raise InputError("given has no rows.")
        if outside := self.y_encoding.outside(given):
            message = "Conditions lie outside the training range: " + "; ".join(outside)
            warnings.warn(message, ExtrapolationWarning, stacklevel=3)
        return y

    def _given_table(self, given: Any) -> Any:
        from lgan.model.frames import given_table

        assert self.y_encoding is not None
        return given_table(given, self.y_encoding)

    def describe(self) -> dict[str, Any]:
        """The parts and encodings, without their weights, in primitives alone."""
        encoder = self.condition_encoder
        problem = encoder if isinstance(encoder, InverseProblem) else None
        known_encoder = encoder is None or problem or describe_part(encoder)
        known_step = self.consistency in (None, problem and problem.project)
        known_measure = self.measure in (None, problem and problem.measure)
        return {
            "x_encoding": self.x_encoding.describe(),
            "y_encoding": self.y_encoding and self.y_encoding.describe(),
            "latent": describe_part(self.latent),
            "generator": describe_part(self.generator),
            "condition_encoder": describe_part(encoder),
            "problem": problem and problem.config,
            "has_own_code": not (known_encoder and known_step and known_measure),
        }

    def contents(self) -> dict[str, Any]:
        """Everything in a model file: primitives and tensors alone."""
        weights = {key: value.to("cpu", copy=True) for key, value in self.state_dict().items()}
        return {"format": FORMAT, "origin": self.origin, **self.describe(), "weights": weights}

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one file, which `lgan.load` reads. It holds no training rows."""
        write_file({"lgan": self.contents()}, path)

    def export(self, path: str | PathLike[str]) -> None:
        """Write a `torch.export` program that samples with torch alone: see `export`."""
        from lgan.model.export import export

        export(self, path)
