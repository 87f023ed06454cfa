"""The base of the conditional modules, with the hooks that a new task overrides."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from lgan.data import Rows
from lgan.encoding import Encoding
from lgan.errors import InputError
from lgan.latents import ConditionalParticles, Draws, FixedLatent, Latent
from lgan.model import Model
from lgan.modules.base import BaseGAN
from lgan.modules.building import Group
from lgan.modules.image_sizes import image_batch_size, image_steps, most_judged, rows_within
from lgan.modules.likelihood import (
    LARGEST_DIM,
    LikelihoodStart,
    Split,
    can_stand_in,
    conditional_particles,
)
from lgan.modules.particle_plan import ParticlePlan
from lgan.modules.spread import best_scoring_temperature, calibrated_temperature, spread_and_error
from lgan.modules.stages import Stage
from lgan.nets import (
    ConditionalGenerator,
    ImageEncoder,
    LinearTrend,
    UNetGenerator,
    is_image,
    noise_size,
)
from lgan.objectives.scores import finest_scale, kernel_score, patch_score

LARGEST_LATENT = 128
SCORED_DRAWS, SCORED_IMAGE_DRAWS = 32, 4
HOOKS = ("build_generator", "build_condition_encoder", "extra_loss", "enforce_consistency")


class ConditionalGAN(BaseGAN):
    """Learns to sample p(x | y) with x = G(z, y). Subclasses supply the critic.

    The hooks work on encoded rows, which are centred and of about unit scale.
    """

    conditional = True
    starts_from_data = False
    """Whether particles start from the data when the ParticleLatent leaves that open."""
    y_shape: tuple[int, ...]

    # Hooks for a new task

    def build_condition_encoder(self) -> nn.Module | None:
        """A network from y (rows, *y_shape) to features, or None to use y itself.

        The generator and the critic each get one of their own.
        """
        return (
            ImageEncoder(self.y_shape) if is_image(self.y_shape) and not self.makes_images else None
        )

    def build_generator(self) -> nn.Module:
        """A network from z (rows, latent_dim) and y's features to x (rows, *x_shape)."""
        if self.makes_images:
            if self.hparams.depth is not None:
                raise InputError("A U-Net's depth follows from the images' size. Set only width.")
            return UNetGenerator(self.latent_dim, self.x_shape, self.feature_shape, self.width)
        # After particles that depend on y, the generator has only their shapes left to refine.
        depth = self.hparams.depth or (2 if self.facts["from_data"] else 3)
        features = math.prod(self.feature_shape)
        return ConditionalGenerator(self.latent_dim, self.x_shape, features, self.width, depth)

    def extra_loss(self, generated: Tensor, x: Tensor, y: Tensor) -> Tensor | None:
        """A loss for each row (rows,), to add to the generator's.

        `generated` is (rows, draws, *x_shape), with at least two draws.
        """
        return None

    def enforce_consistency(self, generated: Tensor, y: Tensor) -> Tensor:
        """Correct samples (rows, *x_shape) to agree with y. It also applies when sampling."""
        return generated

    # Building

    @property
    def makes_images(self) -> bool:
        return is_image(self.x_shape)

    @property
    def width(self) -> int:
        default = 16 if self.makes_images else 64 if math.prod(self.x_shape) <= 16 else 256
        return self.hparams.width or default

    @property
    def batch_size(self) -> int:
        """Rows in an update, over all processes."""
        default = image_batch_size(self.x_shape, 48) if self.makes_images else 256
        return self.hparams.batch_size or default

    def build_model(self, latent: Latent, x: Encoding, y: Encoding | None) -> Model:
        encoder = self.build_condition_encoder()
        self.feature_shape = self.y_shape
        if encoder is not None:
            with torch.no_grad():
                self.feature_shape = tuple(encoder.eval()(torch.zeros(2, *self.y_shape)).shape[1:])
            encoder.train()
        consistency = self.enforce_consistency if self.overrides("enforce_consistency") else None
        if isinstance(latent, ConditionalParticles):
            self.likelihood = LikelihoodStart(latent, self.facts)
        return Model(latent, self.build_generator(), x, y, encoder, consistency)

    def start(self) -> None:
        data, plan, (x, y) = self.data, self.particle_plan, self.training_rows()
        size, has_images = x[0].numel(), is_image(x.shape[1:]) or is_image(y.shape[1:])
        wants_maps = is_image(x.shape[1:]) and not self.overrides("build_generator")
        dim = self.hparams.latent_dim or (
            noise_size(x.shape[1:]) if wants_maps else min(size, LARGEST_LATENT)
        )
        is_plain = not (has_images or any(map(self.overrides, HOOKS)))
        possible = is_plain and dim == size <= LARGEST_DIM
        if plan is not None and plan.start == "data" and not possible:
            raise InputError(
                f"Conditional particles start from the data only for x of up to {LARGEST_DIM} "
                "values, with the default latent_dim, no images and no hook overridden."
            )
        from_data = (
            plan is not None
            and possible
            and (plan.start == "data" or (plan.start == "auto" and self.starts_from_data))
        )
        self.facts["from_data"] = from_data
        self.facts["stand_in"] = from_data and not data.fresh and can_stand_in(y)
        if plan is not None and from_data:
            self.refuse_fixed_latent_options()
            if plan.noise is not None or plan.alternate or plan.radius:
                raise InputError(
                    "Particles that start from the data learn their noise, before the generator: "
                    'noise, radius and alternate need start="random".'
                )
            latent: Latent = conditional_particles(
                dim, y[0].numel(), plan.count, self.split(), data.fresh
            )
        elif wants_maps and self.wants_particles and plan == ParticlePlan():
            # Particles that nobody asked for add nothing to noise maps.
            latent = FixedLatent(dim, self.hparams.latent)
        else:
            latent = self.plain_latent(dim)
        self.assemble(latent, data.x_encoding, data.y_encoding)
        if self.makes_images:
            self.facts["spread"] = 1.0
        elif has_images:
            some = self.split().rest[: rows_within(y.shape[1:])]
            self._fit_trends(x[some], y[some], slice(None))
        else:
            self._fit_trends(x, y, self.split().rest)

    def _fit_trends(self, x: Tensor, y: Tensor, rest: Tensor | slice) -> None:
        trend = LinearTrend(x[0].numel(), y[0].numel())
        regress = self.hparams.detrend
        if regress:
            trend.fit(x[rest], y[rest])
        self.facts["bandwidth"] = finest_scale(x.flatten(1) - trend.mean(y.flatten(1)), y)
        self.facts["spread"] = float(trend.scale.square().mean().sqrt())
        if isinstance(latent := self.model.latent, ConditionalParticles):
            latent.walls.copy_(self.model.x_encoding.walls())
            self.likelihood.fit_trend(x[rest], y[rest])
        if regress and self.model.condition_encoder is None:
            for network in self.detrended_networks():
                if isinstance(own := getattr(network, "trend", None), LinearTrend):
                    own.load_state_dict(trend.state_dict())

    def detrended_networks(self) -> list[nn.Module]:
        return [self.model.latent, self.model.generator]

    def parameter_groups(self) -> dict[str, Group]:
        groups = super().parameter_groups()
        if self.facts["from_data"]:
            groups |= self.likelihood.parameter_groups(self)
        return groups

    # Training

    def training_rows(self) -> tuple[Tensor, Tensor]:
        x, y, _ = self.data.train
        assert y is not None
        return x, y

    def split(self) -> Split:
        return Split(*self.split_rows())

    def generator_stage(self, **common: Any) -> Stage:
        """The stage that trains the generator, from the arguments that all critics share."""
        raise NotImplementedError

    def plan_stages(self) -> list[Stage]:
        split, from_data = self.split(), self.facts["from_data"]
        self._split, rest = split, split.rest
        earlier = self.likelihood.stages(self, split) if from_data else []

        def rows(step: int, batches: int = 1) -> Tensor:
            shape = (self.batch_size, batches)
            return rest[torch.randint(len(rest), shape, generator=self.random("rows", step))]

        scores = self._held_out_scores if split.held_out else None
        stage = self.generator_stage(
            subject=self.model.generator if from_data else self.model, rows=rows, scores=scores
        )
        if from_data:
            # The particles are already a good model, so the generator must prove that it helps.
            stage.leniency, stage.patience, stage.steps = -3.0, 4, min(stage.steps, 4_000)
        elif scores is not None:
            stage.finish = self._calibrate
        if self.makes_images:
            stage.steps, stage.check_every = image_steps(len(rest)), 200
        return [*earlier, stage]

    def own_rows(self, batch: Rows, part: int = 0) -> Rows:
        """This rank's rows of one of the batches (rows, batches, ...) of a step."""
        assert batch.y is not None
        return Rows(
            *(self.ranks.share(values[:, part]) for values in (batch.x, batch.y, batch.index))
        )

    def samples_for(self, rows: Rows, draws: Draws) -> Tensor:
        """Samples (rows, draws, *x_shape), from particles that were not fitted to these rows."""
        latent = self.model.latent
        if not isinstance(latent, ConditionalParticles):
            return self.generate(latent(draws), rows.y)
        with torch.no_grad():
            z = latent(draws, rows.y, self._split.fold_of(rows.index, latent.folds))
        return self.generate(z, rows.y)

    def moving(self) -> tuple[str, ...]:
        return ("generator",) if self.facts["from_data"] else super().moving()

    def row_scores(self, generated: Tensor, x: Tensor) -> Tensor:
        """A proper score for each row, of its draws (rows, draws, *x_shape). Lower is better."""
        if self.makes_images and self.hparams.bandwidth is None:
            return patch_score(generated, x)
        return kernel_score(generated, x, self.hparams.bandwidth or self.facts["bandwidth"])

    def update_generator(self, losses: Tensor, generated: Tensor, rows: Rows) -> None:
        """Descend on the mean over the global batch of each row's loss, and any extra loss."""
        assert rows.y is not None
        if (extra := self.extra_loss(generated, rows.x, rows.y)) is not None:
            if extra.shape != losses.shape:
                raise InputError(
                    f"extra_loss must give one loss for each row, of shape {tuple(losses.shape)}, "
                    f"but gave {tuple(extra.shape)}."
                )
            losses = losses + extra
        loss = losses.sum() / self.batch_size
        self.descend(loss, *self.moving(), clip=10.0)
        self.record("loss", loss)

    def _held_out_draws(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Samples (rows, draws, *x_shape) and the truth, a few held-out rows at a time."""
        (x, y), random, held = self.training_rows(), self.random("validation", 0), self._split.held
        count, values = SCORED_DRAWS, 2**15
        if self.makes_images:
            count, values = SCORED_IMAGE_DRAWS, 2**17
            held = held[: most_judged(self.x_shape)]
        # Either the samples or the conditions may be what takes the memory.
        together = rows_within((count, *self.x_shape), values, 1)
        for index in held.split(min(together, rows_within(self.y_shape, 2**20, 1))):
            rows = Rows(self.placed(x[index]), self.placed(y[index]), index.to(self.device))
            yield self.samples_for(rows, self.model.latent.draw(len(index), count, random)), rows.x

    def _held_out_scores(self) -> Tensor:
        return torch.cat([self.row_scores(*pair) for pair in self._held_out_draws()])

    def _calibrate(self) -> None:
        """Rescale the latent's noise if held-out rows show the spread to be wrong."""
        temperature = self.model.latent.temperature

        def at(value: float, measure: Callable[[], Tensor]) -> Tensor:
            temperature.fill_(value)
            return self.evaluate(measure)

        def spreads() -> Tensor:
            return torch.cat([spread_and_error(*pair) for pair in self._held_out_draws()])

        temperature.fill_(
            calibrated_temperature(lambda value: at(value, spreads))
            if self.makes_images
            else best_scoring_temperature(lambda value: at(value, self._held_out_scores))
        )
