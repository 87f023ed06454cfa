"""The base of the conditional modules, with the hooks that a new task overrides."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor, nn

from lgan.data import Rows
from lgan.encoding import Encoding
from lgan.errors import InputError
from lgan.latents import ConditionalParticles, Latent
from lgan.model import Model
from lgan.model.context import BatchContext
from lgan.model.files import feature_shape
from lgan.modules import optimizing
from lgan.modules.base import BaseGAN
from lgan.nets import ImageEncoder, LinearTrend, Standardizer, is_image
from lgan.nets.rows import full_precision
from lgan.objectives.scores import finest_scale, kernel_score, patch_score
from lgan.recipes import Phase, Setting
from lgan.training import validation
from lgan.training.likelihood import Likelihood, LikelihoodOnSurrogate
from lgan.training.schedule import Task

SCORED_DRAWS, SCORED_IMAGE_DRAWS = 32, 4


class ConditionalGAN(BaseGAN):
    """Learns to sample p(x | y) with x = G(z, y). Subclasses supply the objective.

    The hooks work on encoded rows, which an lgan DataModule centres and scales.
    """

    conditional = True
    hooks: tuple[str, ...] = (
        *("build_condition_encoder", "extra_loss", "enforce_consistency", "row_scores"),
    )
    y_shape: tuple[int, ...]
    surrogate: ConditionalParticles | None

    # Hooks for a new task

    def build_condition_encoder(self) -> nn.Module | None:
        """A network from y (rows, *y_shape) to features, or None to use y itself.

        The latent and the generator share one, and a critic gets another.
        """
        if is_image(self.y_shape) and not is_image(self.x_shape):
            return ImageEncoder(self.y_shape)
        return Standardizer(self.y_shape) if self.recipe.rescale_y else None

    def extra_loss(self, generated: Tensor, x: Tensor, y: Tensor) -> Tensor | None:
        """A loss for each row (rows,), to add to the generator's and to its held-out score.

        `generated` is (rows, draws, *x_shape), with at least two draws.
        """
        return None

    def enforce_consistency(self, generated: Tensor, y: Tensor) -> Tensor:
        """Correct samples (rows, *x_shape) to agree with y. It also applies when sampling."""
        return generated

    def row_scores(self, generated: Tensor, x: Tensor) -> Tensor:
        """A proper score for each row, of its draws (rows, draws, *x_shape). Lower is better."""
        with full_precision(x):
            if self.recipe.bandwidth is None:
                return patch_score(generated, x)
            return kernel_score(generated, x, self.recipe.bandwidth)

    # For a training step

    def draw(self, y: Tensor, count: int) -> Tensor:
        """`count` samples G(z, y) for each condition, as (rows, count, *x_shape)."""
        return self.model.rsample(count * len(y), y).unflatten(0, (len(y), count))

    def plus_extra_loss(self, loss: Tensor, generated: Tensor, rows: Rows) -> Tensor:
        """A batch's loss with the mean of `extra_loss`, or each row's with its own."""
        assert rows.y is not None
        with full_precision(generated):
            extra = self.extra_loss(generated, rows.x, rows.y)
        if extra is not None and extra.shape != rows.x.shape[:1]:
            raise InputError(
                f"extra_loss must give one loss for each row, of shape ({len(rows.x)},), "
                f"but gave {tuple(extra.shape)}."
            )
        return loss if extra is None else loss + (extra if loss.ndim else extra.mean())

    # Building

    def describe_rows(self, setting: Setting) -> Setting:
        if is_image(setting.x_shape):
            return setting
        x, y, _ = self.source.sample()
        assert y is not None
        trend = LinearTrend(x[0].numel(), y[0].numel())
        if self.source.y_is_unscaled:
            y = Standardizer(y.shape[1:]).fit(y)(y)
        if self.hparams.detrend:
            trend.fit(x, y)
        some = y[:2_000].flatten(1)
        distinct = 1 + (some.sort(0).values.diff(dim=0) != 0).sum(0)
        return replace(
            setting,
            bandwidth=finest_scale(x.flatten(1) - trend.mean(y.flatten(1)), y),
            spread=float(trend.scale.square().mean().sqrt()),
            continuous_y=bool((distinct > len(some) / 2).all()),
            rescale_x=self.source.x_units is not None,
            rescale_y=self.source.y_is_unscaled,
        )

    def build_model(self, latent: Latent, x: Encoding, y: Encoding | None) -> Model:
        encoder = self.build_condition_encoder()
        self.feature_shape = feature_shape(encoder, y)
        # A model that has no such step of the user's can be loaded without their class.
        corrects = type(self).enforce_consistency is not ConditionalGAN.enforce_consistency
        consistency = self.enforce_consistency if corrects else None
        return Model(latent, self.build_generator(), x, y, encoder, consistency)

    def build_training_parts(self) -> None:
        sizes = self.recipe.surrogate
        shapes = math.prod(self.y_shape), math.prod(self.x_shape)
        self.surrogate = ConditionalParticles(*shapes, **asdict(sizes)) if sizes else None

    def start(self, from_scratch: bool) -> None:
        """Standardise conditions that need it, and regress x on what each network sees of y."""
        if is_image(self.x_shape):
            return
        model, (x, y, _) = self.model, self.source.sample()
        assert y is not None
        if self.surrogate is not None:
            self.surrogate.trend.fit(y, x)
        if from_scratch:
            if isinstance(model.latent, ConditionalParticles):
                model.latent.walls.copy_(model.x_encoding.walls())
            self.detrend(model.condition_encoder, model.latent, self.default_generator)

    def detrend(self, encoder: nn.Module | None, *networks: nn.Module | None) -> None:
        x, y, _ = self.source.sample()
        assert y is not None
        for part in () if encoder is None else encoder.modules():
            if isinstance(part, Standardizer):
                part.fit(y)
        if encoder is not None and next(encoder.parameters(), None) is not None:
            y = None  # Its features will change. Only x's own centre and scale are left to fit.
        elif encoder is not None:
            y = encoder(y)
        found = (getattr(network, "trend", None) for network in networks)
        trends = [trend for trend in found if isinstance(trend, LinearTrend)]
        if trends and self.hparams.detrend and (y is not None or self.source.x_units):
            trends[0].fit(x, torch.zeros(len(x), len(trends[0].weight)) if y is None else y)
            for trend in trends[1:]:
                trend.load_state_dict(trends[0].state_dict())

    def parameter_groups(self) -> list[dict[str, Any]]:
        surrogate = {
            "name": "surrogate",
            "params": [] if self.surrogate is None else list(self.surrogate.parameters()),
            "lr": self.recipe.latent_lr,
            "weight_decay": optimizing.MIXTURE_DENSITY_DECAY,
        }
        critic = self.objective if self.players == 2 else None
        return optimizing.generator_groups(self, surrogate, without=critic)

    # Phases

    def task(self, phase: Phase) -> Task:
        if phase.name in ("particles", "stand_in"):
            return Likelihood(self, reverse=phase.name == "stand_in")
        return LikelihoodOnSurrogate(self) if phase.name == "particles_on_stand_in" else self

    @property
    def trained_part(self) -> nn.Module:
        return self.model.generator if self.recipe.ensemble else self.model

    def batch_context(self, batch: Any) -> BatchContext:
        """After a mixture density network, z comes from the members that never saw the row."""
        context = super().batch_context(batch)
        if not self.recipe.ensemble or self.pretraining:
            return context
        folds = self._folds(batch) if isinstance(batch, Rows) else None
        return replace(context, assignments=folds, frozen_latent=True)

    def _folds(self, rows: Rows) -> Tensor | None:
        ensemble = self.recipe.ensemble
        return self.source.split.fold_of(rows.index, ensemble.folds) if ensemble else None

    def _held_out_draws(self) -> Iterator[tuple[Tensor, Rows]]:
        rows, random = self.held_out_rows(), self.random("validation", 0)
        count = SCORED_IMAGE_DRAWS if is_image(self.x_shape) else SCORED_DRAWS
        # Held-out rows are the first fold's.
        folds = torch.zeros_like(rows.index) if self.recipe.ensemble else None
        return validation.draws_for(self.model, rows, count, random, folds)

    def held_out_scores(self) -> Tensor:
        scores = (
            self.plus_extra_loss(self.row_scores(generated, rows.x), generated, rows)
            for generated, rows in self._held_out_draws()
        )
        return torch.cat(list(scores))

    def calibrate(self) -> None:
        """Rescale the latent's noise if held-out rows show the spread to be wrong."""
        if not self.source.split.held_out:
            return
        temperature = self.model.latent.temperature
        trained_at = float(temperature)

        def at(factor: float, measure: Callable[[], Tensor]) -> Tensor:
            temperature.fill_(factor * trained_at)
            return self.evaluate(measure)

        def spreads() -> Tensor:
            pairs = self._held_out_draws()
            return torch.cat([validation.spread_and_error(x, rows.x) for x, rows in pairs])

        if is_image(self.x_shape):
            factor = validation.calibrated_temperature(lambda f: at(f, spreads))
        else:
            factor = validation.best_scoring_temperature(lambda f: at(f, self.held_out_scores))
        temperature.fill_(factor * trained_at)
