"""A Sinkhorn GAN for images, with or without class labels."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lgan.data import Rows
from lgan.encoding import Encoding
from lgan.errors import InputError
from lgan.latents import Draws, Latent, Particles
from lgan.model import Model
from lgan.modules.base import BaseGAN
from lgan.modules.building import Group, LatentKind, check_choice
from lgan.modules.image_sizes import image_batch_size, image_steps, rows_within
from lgan.modules.image_start import Codes, place_particles
from lgan.modules.neighbourhoods import Neighbourhoods
from lgan.modules.stages import Stage
from lgan.nets import ConvFeatures, UNetGenerator, is_image
from lgan.objectives.divergences import local_divergence

Cost = Literal["pixels", "features", "learned"]
LATENT_DIM = 24
GROUP_SIZE = 32
FEATURE_RATE = 1e-3

X: dict = {}


class ImageGAN(BaseGAN):
    """Trains a convolutional generator to match images in Sinkhorn divergence.

    With class labels as the condition, it matches each class. Particles that start from the data
    lie on the images' principal components, which the generator first learns to decode.

    Args:
        cost: Transport compares images by their "pixels", by the "features" of a fixed network, or
            by those of a network that is "learned" to tell samples from data (Genevay et al., 2018).
        eps: The regularisation, as a share of the variance of the images that are compared.
        latent: The fixed latent's law.
        latent_dim: The dimension of z.
        width: The default generator's channels at its finest scale.
        lr: The generator's learning rate.
        batch_size: Samples in a step, over all processes. By default up to 128.
        validation_fraction: The share of images that choose the weights and when to stop.
        settle: Warm up and decay the learning rates, and average the weights.
        seed: Seeds the weights and every draw.
    """

    conditional = None
    adam_betas = (X.get("b1", 0.5), 0.99)

    def __init__(
        self,
        cost: Cost = "learned",
        eps: float = 0.1,
        latent: LatentKind = "gaussian",
        latent_dim: int = LATENT_DIM,
        width: int = 24,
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
        """A network from z (rows, latent_dim), and the class indicators if any, to encoded images."""
        return UNetGenerator(self.latent_dim, self.x_shape, self.y_shape, self.hparams.width)

    def build_features(self) -> nn.Module:
        """A network from encoded images (rows, C, H, W) to the features that the cost compares."""
        return ConvFeatures(self.x_shape, X.get("fw", 16))

    def build_model(self, latent: Latent, x: Encoding, y: Encoding | None) -> Model:
        cost = self.hparams.cost
        self.features = nn.Flatten() if cost == "pixels" else self.build_features()
        if cost != "learned":
            self.features.requires_grad_(False)
        return Model(latent, self.build_generator(), x, y)

    def parameter_groups(self) -> dict[str, Group]:
        learned = [p for p in self.features.parameters() if p.requires_grad]
        return super().parameter_groups() | {"features": Group(learned, X.get("flr", FEATURE_RATE))}

    def start(self) -> None:
        data, plan, dim = self.data, self.particle_plan, self.hparams.latent_dim
        x, y, rows = data.train
        if not is_image(x.shape[1:]) or (y is not None and not data.classes):
            raise InputError(
                "ImageGAN takes images (N, C, H, W), alone or with class labels. For other data "
                "leave the model out, and lgan picks one."
            )
        blocks = rows.split(rows_within(x.shape[1:], 2**22, 8))
        labels = 0 * rows if y is None else torch.cat([y[block].argmax(1) for block in blocks])
        self.facts |= {"from_data": plan is not None and plan.start != "random", "labels": labels}
        if plan is not None and self.facts["from_data"]:
            self.refuse_fixed_latent_options()
            order, held_out = self.split_rows()
            codes = Codes.fit(x[order[held_out:][: rows_within(x.shape[1:])]], dim)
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
        held, rest = order[:held_out][: rows_within(self.x_shape, 2**19, 32)], order[held_out:]
        steps = X.get("steps", image_steps(len(rest)) // 2)
        transport = self._transport_stage(held, rest, steps)
        if not self.facts["from_data"]:
            transport.steps = X.get("dec", steps) + steps
            return [transport]
        return [self._decoding_stage(held, rest, X.get("dec", steps)), transport]

    def _held_out(self, held: Tensor) -> list[Rows]:
        x, y, _ = self.data.train
        return [
            Rows(self.placed(x[part]), None if y is None else self.placed(y[part]), part)
            for part in held.split(self.batch_size)
        ]

    def _decoding_stage(self, held: Tensor, rest: Tensor, steps: int) -> Stage:
        """Teaches the generator to give each image back from its code."""
        codes, size = (
            Codes(self.facts["centre"], self.facts["axes"]),
            max(self.ranks.count, self.batch_size // 2),
        )

        def errors(rows: Rows) -> Tensor:
            generated = self.generate(codes(rows.x)[:, None], rows.y)[:, 0]
            return (generated - rows.x).abs().flatten(1).mean(1)

        def rows(step: int) -> Tensor:
            return rest[torch.randint(len(rest), (size,), generator=self.random("rows", step))]

        def train(batch: Rows) -> None:
            own = Rows(*(part if part is None else self.ranks.share(part) for part in batch))  # type: ignore[arg-type]
            loss = errors(own).sum() / size
            self.descend(loss, "generator", clip=10.0)
            self.record("decoding_error", loss)

        def scores() -> Tensor:
            return torch.cat(list(map(errors, self._held_out(held))))

        generator = self.model.generator
        return Stage(
            "decoding",
            steps,
            generator,
            rows,
            train,
            scores if len(held) else None,
            check_every=200,
            share=0.5,
        )

    def _transport_stage(self, held: Tensor, rest: Tensor, steps: int) -> Stage:
        """Compares samples with images in groups that share a particle, or else a class."""
        latent, from_data = self.model.latent, self.facts["from_data"]
        owners = (self.facts["owners"] if from_data else self.facts["labels"][:, None]).cpu()
        count = int(owners.max()) + 1
        neighbourhoods = Neighbourhoods(owners, rest, count)
        size = 2 * max(
            1,
            (self.batch_size if count == 1 else min(X.get("gs", GROUP_SIZE), self.batch_size)) // 2,
        )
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

        return Stage("score", steps, self.model, rows, train, None)

    def _transport(self, generated: Tensor, real: Tensor, groups: int, size: int) -> None:
        learned = self.hparams.cost == "learned"
        if learned:
            # The features climb the divergence and the generator descends it, in one backward pass.
            generated = 2 * generated.detach() - generated
        with self.mixed_precision():
            features = self.features(torch.cat([generated, real])).flatten(1).to(real.dtype)
        if learned:
            features = functional.normalize(features)  # Or they would gain by growing.
        pairs = self.ranks.spliced(torch.stack(features.chunk(2), 1), groups * size)
        samples, images = pairs.unflatten(0, (groups, size)).unbind(2)
        unit = images.detach().var(1).sum(-1).mean().sqrt().clamp(min=1e-6)
        value = pairs.sum()  # If it is not finite, `descend` skips the update.
        if value.isfinite():
            value = local_divergence(samples / unit, images / unit, self.hparams.eps).mean()
        self.descend(-value if learned else value, *self.moving(), "features", clip=10.0)
        self.record("loss", value / self.ranks.count)
