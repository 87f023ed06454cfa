"""A Sinkhorn GAN for images, with or without class labels."""

import math
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lgan.data import Rows
from lgan.encoding import Encoding
from lgan.errors import InputError
from lgan.latents import Latent, Particles
from lgan.metrics.held_out import classes_of
from lgan.model import Model
from lgan.modules.base import BaseGAN
from lgan.modules.building import Group, LatentKind, check_choice
from lgan.modules.image_sizes import image_batch_size, image_steps, most_judged, rows_within
from lgan.modules.image_start import Codes, place_particles
from lgan.modules.muon import Muon
from lgan.modules.neighbourhoods import Neighbourhoods
from lgan.modules.stages import Stage
from lgan.nets import ConvFeatures, UNetGenerator, apply_to_draws, is_image
from lgan.objectives.divergences import local_divergence

Cost = Literal["pixels", "features", "learned"]
LATENT_DIM = 16
GROUP_SIZE = 32
FEATURE_RATE = 3e-3

WEIGHT_DECAY = 0.1
# After decoding, the generator is nearly right, and a full rate would shake it loose.
REFINING_RATE = 0.3


class ImageGAN(BaseGAN):
    """Trains a convolutional generator to match images in Sinkhorn divergence.

    With class labels as the condition, it matches each class. Particles that start from the data
    lie on the images' principal components, which the generator first learns to decode.

    Args:
        cost: Transport compares images by their "pixels", by the "features" of a fixed network, or
            by those of one "learned" to tell samples from data (Genevay et al., 2018).
        eps: The regularisation, as a share of the variance of the images that are compared.
        latent: The fixed latent's law.
        latent_dim: The dimension of z.
        width: The default networks' channels at their finest scale.
        lr: The generator's learning rate.
        batch_size: Samples in a step, over all processes. By default up to 128.
        validation_fraction: The share of images that choose the weights and when to stop.
        settle: Warm up and decay the learning rates, and average the weights.
        seed: Seeds the weights and every draw.
    """

    conditional = None

    def __init__(
        self,
        cost: Cost = "features",
        eps: float = 0.1,
        latent: LatentKind = "gaussian",
        latent_dim: int = LATENT_DIM,
        width: int = 16,
        lr: float = 2e-3,
        batch_size: int | None = None,
        validation_fraction: float = 0.1,
        settle: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.check_hyperparameters("eps", "width")
        check_choice("cost", cost, Cost)
        if cost == "pixels" and self.overrides("build_features"):
            raise InputError('cost="pixels" would never call build_features. Use "features".')

    def build_generator(self) -> nn.Module:
        """A network from z (rows, latent_dim), and any class indicators, to encoded images."""
        return UNetGenerator(self.latent_dim, self.x_shape, self.y_shape, self.hparams.width)

    def build_features(self) -> nn.Module:
        """A network from encoded images (rows, C, H, W) to the features that the cost compares."""
        return ConvFeatures(self.x_shape, self.hparams.width)

    def build_model(self, latent: Latent, x: Encoding, y: Encoding | None) -> Model:
        cost = self.hparams.cost
        self.features = nn.Flatten() if cost == "pixels" else self.build_features()
        if cost != "learned":
            self.features.requires_grad_(False)
        return Model(latent, self.build_generator(), x, y)

    def parameter_groups(self) -> dict[str, Group]:
        learned = [p for p in self.features.parameters() if p.requires_grad]
        groups = super().parameter_groups()
        generator = groups["generator"]._replace(optimizer=Muon, weight_decay=WEIGHT_DECAY)
        return groups | {"generator": generator, "features": Group(learned, FEATURE_RATE)}

    def start(self) -> None:
        data, plan, dim = self.data, self.particle_plan, self.hparams.latent_dim
        x, y, rows = data.train
        if not is_image(x.shape[1:]) or (y is not None and not data.classes):
            raise InputError(
                "ImageGAN takes images (N, C, H, W), alone or with class labels. For other data "
                "leave the model out, and lgan picks one."
            )
        labels = 0 * rows if y is None else classes_of(y)
        self.facts |= {"from_data": plan is not None and plan.start != "random", "labels": labels}
        if plan is not None and self.facts["from_data"]:
            self.refuse_fixed_latent_options()
            order, held_out = self.split_rows()
            codes = Codes.fit(x[order[held_out:][: rows_within(x.shape[1:])]], dim)
            blocks = rows.split(rows_within(x.shape[1:], 2**22, 8))
            points = torch.cat([codes(x[block]) for block in blocks])
            fitted = torch.ones_like(rows, dtype=torch.bool).index_fill(0, order[:held_out], False)
            latent: Latent
            latent, owners = place_particles(
                points, labels, data.classes, fitted, plan, self.random("particles", 0)
            )
            self.facts |= {"owners": owners, "centre": codes.centre, "axes": codes.axes}
        else:
            latent = self.plain_latent(dim)
        self.assemble(latent, data.x_encoding, data.y_encoding)

    @property
    def batch_size(self) -> int:
        return self.hparams.batch_size or image_batch_size(self.x_shape, 128)

    def plan_stages(self) -> list[Stage]:
        order, held_out = self.split_rows()
        held, rest = order[:held_out][: most_judged(self.x_shape)], order[held_out:]
        steps = image_steps(len(rest))
        if not self.facts["from_data"]:
            return [self._transport_stage(held, rest, 2 * steps)]
        # A particle has few images, and held-out scores hardly see it closing in on them.
        refining = self._transport_stage(held, rest, math.ceil(min(steps / 2, len(rest) / 4)))
        return [self._decoding_stage(held, rest, steps), replace(refining, rate=REFINING_RATE)]

    def _held_out(self, held: Tensor) -> list[Rows]:
        x, y, _ = self.data.train
        return [
            Rows(self.placed(x[part]), None if y is None else self.placed(y[part]), part)
            for part in held.split(self.batch_size)
        ]

    def _decoding_stage(self, held: Tensor, rest: Tensor, steps: int) -> Stage:
        """Teaches the generator to give each image back from its code."""
        codes = Codes(self.facts["centre"], self.facts["axes"]).to(self.device)
        size, generator = max(self.ranks.count, self.batch_size // 2), self.model.generator

        def errors(rows: Rows) -> Tensor:
            z = codes(rows.x)[:, None]
            with self.mixed_precision():
                raw = apply_to_draws(generator, z, rows.y)[:, 0].to(z)
            # A pixel past a bound is right if the truth is on that bound, and else must come back.
            wrong = self.model.x_encoding.constrain(raw.detach()) != rows.x
            return ((raw - rows.x) * wrong).square().flatten(1).mean(1)

        def rows(step: int) -> Tensor:
            return rest[torch.randint(len(rest), (size,), generator=self.random("rows", step))]

        def train(batch: Rows) -> None:
            own = Rows(*(part if part is None else self.ranks.share(part) for part in batch))  # type: ignore[arg-type]
            loss = errors(own).sum() / size
            self.descend(loss, "generator", clip=10.0)
            self.record("decoding_error", loss)

        def scores() -> Tensor:
            return torch.cat(list(map(errors, self._held_out(held))))

        return Stage("decoding", steps, generator, rows, train, scores if len(held) else None)

    def _transport_stage(self, held: Tensor, rest: Tensor, steps: int) -> Stage:
        """Compares samples with images in groups that share a particle, or else a class."""
        latent, from_data = self.model.latent, self.facts["from_data"]
        owners = (self.facts["owners"] if from_data else self.facts["labels"][:, None]).cpu()
        count = int(owners.max()) + 1
        neighbourhoods = Neighbourhoods(owners, rest, count)
        largest = self.batch_size if count == 1 else min(GROUP_SIZE, self.batch_size)
        size = 2 * max(1, largest // 2)
        groups = max(1, self.batch_size // size)

        def chosen(step: int) -> Tensor:
            return neighbourhoods.particles(groups, self.random("neighbourhoods", step))

        def rows(step: int) -> Tensor:
            return neighbourhoods.rows(chosen(step), size, self.random("rows", step)).flatten()

        def train(batch: Rows) -> None:
            draws = latent.draw(groups, size, self.random("latent"))
            if from_data and isinstance(latent, Particles):
                z = latent.around(chosen(self.global_step).to(self.device), draws.normals)
            else:
                z = latent(draws)
            y = None if batch.y is None else self.ranks.share(batch.y)
            generated = self.generate(self.ranks.share(z.flatten(0, 1))[:, None], y)[:, 0]
            self._transport(generated, self.ranks.share(batch.x), groups, size)

        def scores() -> Tensor:
            """Each held-out image's energy score, against the samples of its part."""
            random, parts = self.random("validation", 0), []
            for real in self._held_out(held):
                samples = self.model(latent.draw(len(real.x), 2, random), real.y).flatten(2)
                first, second = samples.unbind(1)
                to_truth = torch.cdist(real.x.flatten(1), samples.flatten(0, 1)).mean(1)
                parts.append(to_truth - torch.cdist(first, second).mean() / 2)
            return torch.cat(parts)

        # The score is blind to fine detail, which more steps do improve: it only catches harm.
        judge = scores if len(held) else None
        return Stage("score", steps, self.model, rows, train, judge, leniency=3.0, patience=steps)

    def _transport(self, generated: Tensor, real: Tensor, groups: int, size: int) -> None:
        learned = self.hparams.cost == "learned"
        if learned:
            # The features climb the divergence and the generator descends it, in one backward pass.
            generated = 2 * generated.detach() - generated
        self.features.train(learned)
        with self.mixed_precision():
            features = self.features(torch.cat([generated, real])).flatten(1).to(real.dtype)
        if learned:
            features = functional.normalize(features)  # Or they would gain by growing.
        pairs = self.ranks.spliced(torch.stack(features.chunk(2), 1), groups * size)
        pairs = pairs.unflatten(0, (groups, size))
        pairs = pairs - pairs.detach().mean((1, 2), keepdim=True)
        unit = pairs.detach().square().sum(-1).mean().sqrt().clamp(min=1e-12)
        value = pairs.sum()  # If it is not finite, `descend` skips the update.
        if value.isfinite():
            samples, images = (pairs / unit).unbind(2)
            value = local_divergence(samples, images, self.hparams.eps).mean()
        self.descend(-value if learned else value, *self.moving(), "features", clip=10.0)
        self.record("loss", value / self.ranks.count)
