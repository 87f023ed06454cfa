"""A Sinkhorn GAN for images, with or without class labels."""

from dataclasses import replace
from os import PathLike
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lgan.data import Rows
from lgan.errors import InputError
from lgan.latents.embedding import image_embedding
from lgan.latents.start import particles_on_codes
from lgan.model import Model
from lgan.model.context import BatchContext
from lgan.modules import optimizing
from lgan.modules.base import BaseGAN
from lgan.modules.options import (
    LatentLaw,
    Loss,
    Network,
    OptimizerFactory,
    SchedulerFactory,
    check_choice,
    check_options,
    refuse_unused,
    with_latent_dim,
)
from lgan.modules.steps import scored
from lgan.nets import ConvFeatures, UNetGenerator, is_image
from lgan.objectives import FeatureCost, LocalSinkhorn
from lgan.objectives.base import as_objective
from lgan.recipes import Phase, Recipe, Setting, image_recipe
from lgan.recipes.sizes import rows_within
from lgan.training.decoding import Codes, Decoding
from lgan.training.schedule import Task

CostName = Literal["pixels", "features", "learned"]
FEATURE_RATE = 3e-3


class ImageGAN(BaseGAN):
    """Trains a convolutional generator to match images in Sinkhorn divergence.

    With class labels as the condition, it matches each class. Particles that start from the data
    lie on the images' principal components, which the generator first learns to decode.

    Args:
        cost: Transport compares images by their "pixels", by the "features" of a fixed random
            network, or by those of one "learned" to tell samples from data (Genevay et al., 2018).
            A network of your own gives fixed features too.
        eps: The regularisation, as a share of the variance of the images that are compared.
        latent_dim: The dimension of z, and the number of principal components.
        width: The default networks' channels at their finest scale.
        lr: The generator's learning rate.
        batch_size: Samples in a step, over all processes. By default 128, and down to 8 for images
            above 64 x 64.
        objective: A callable of the (generated, real) features of one class, in place of transport.
        generator: A network from z, and any class indicators, to images. Or a function of
            (latent_dim, x_shape), and with classes y_shape, that makes one.
        latent, validation_fraction, settle, seed, optimizer, lr_scheduler, init: As in
            `SinkhornGAN`.
    """

    conditional = None
    hooks = ("build_features",)

    def __init__(
        self,
        cost: CostName | nn.Module = "features",
        eps: float = 0.1,
        latent: LatentLaw | nn.Module = "gaussian",
        latent_dim: int = 16,
        width: int = 16,
        lr: float = 2e-3,
        batch_size: int | None = None,
        validation_fraction: float = 0.1,
        settle: bool = True,
        seed: int | None = None,
        *,
        objective: Loss | None = None,
        generator: Network = None,
        optimizer: OptimizerFactory = None,
        lr_scheduler: SchedulerFactory = None,
        init: str | PathLike | Model | None = None,
    ) -> None:
        super().__init__(
            init,
            cost=cost,
            latent=latent,
            objective=objective,
            generator=generator,
            optimizer=optimizer,
            lr_scheduler=lr_scheduler,
        )
        self.save_hyperparameters()
        check_options(self.hparams, "eps", "width")
        check_choice("cost", self.hparams.get("cost", "features"), CostName)
        if objective is not None:
            refuse_unused(self, ["eps"], "you passed an objective")
        if cost == "pixels" and type(self).build_features is not ImageGAN.build_features:
            raise InputError('cost="pixels" would never call build_features. Use "features".')

    @scored
    def training_step(self, batch: Rows, batch_idx: int = 0) -> Tensor:
        generated = self.model.rsample(len(batch.x), batch.y)
        if batch.y is None or self.recipe.group_size:  # A neighbourhood is of one class.
            return self.objective(generated, batch.x)
        classes = (batch.y.argmax(1) == label for label in batch.y.argmax(1).unique())
        losses = [own.sum() * self.objective(generated[own], batch.x[own]) for own in classes]
        return torch.stack(losses).sum() / len(batch.x)

    def build_features(self) -> nn.Module:
        """A network from encoded images (rows, C, H, W) to the features that the cost compares."""
        if "cost" in self.parts:
            return self.part("cost")
        return ConvFeatures(self.x_shape, self.recipe.width or self.hparams.width)

    def describe_rows(self, setting: Setting) -> Setting:
        if not is_image(setting.x_shape) or (setting.y_shape and not self.data.classes):
            raise InputError(
                "ImageGAN takes images (N, C, H, W), alone or with class labels. For other data "
                "leave the model out, and lgan picks one."
            )
        # A model file doesn't hold the codes that its particles lie on.
        assignable = setting.assignable and not setting.trained
        return replace(setting, assignable=assignable, rescale_x=self.source.x_units is not None)

    def choose_recipe(self, setting: Setting) -> Recipe:
        return image_recipe(with_latent_dim(self), setting)

    @property
    def _decodes(self) -> bool:
        return self.recipe.phases[0].name == "decoding"

    def build_training_parts(self) -> None:
        recipe, cost = self.recipe, self.hparams.get("cost")
        own = self.parts.get("objective")
        self.objective = (
            LocalSinkhorn(self.hparams.eps, recipe.group_size) if own is None else as_objective(own)
        )
        if cost != "pixels":
            self.objective.cost = FeatureCost(self.build_features(), learned=cost == "learned")
        self.codes = Codes(self.x_shape, recipe.latent_dim) if self._decodes else nn.Identity()

    def start(self, from_scratch: bool) -> None:
        source, recipe = self.source, self.recipe
        if from_scratch and source.x_units and isinstance(self.default_generator, UNetGenerator):
            self.default_generator.rescale(*source.x_units)
        rows = torch.arange(len(source.x))
        blocks = rows.split(rows_within(self.x_shape, 2**22, 8))
        labels = (
            0 * rows if source.y is None else torch.cat([source.y[b].argmax(1) for b in blocks])
        )
        assignments = labels[:, None]
        if isinstance(self.codes, Codes) and recipe.particles:
            pca = image_embedding(source.sample().x, self.latent_dim)
            # Copied in, as a checkpoint's are: products round differently in another layout.
            self.codes.load_state_dict(pca._asdict())
            codes = torch.cat([self.codes(source.x[block]) for block in blocks])
            fitted = torch.ones_like(rows, dtype=torch.bool).index_fill(0, source.split.held, False)
            self.model.latent, assignments = particles_on_codes(
                codes,
                labels,
                self.data.classes,
                fitted,
                recipe.particles,
                self.random("particles", 0),
            )
        if recipe.group_size:
            self.objective.assignments = assignments

    def parameter_groups(self) -> list[dict[str, Any]]:
        cost = self.objective.cost
        learned = list(cost.parameters()) if cost is not None and cost.learned else []
        features = {"name": "features", "params": learned, "lr": FEATURE_RATE}
        return optimizing.generator_groups(self, features)

    def task(self, phase: Phase) -> Task:
        return Decoding(self) if phase.name == "decoding" else self

    def draw_rows(self) -> Tensor:
        if not self.recipe.group_size:
            return super().draw_rows()
        rest, count = self.source.split.rest, self.recipe.batch_size
        return self.objective.draw_rows(rest, count, self.random("rows"))

    def batch_context(self, batch: Any) -> BatchContext:
        context = super().batch_context(batch)
        if self._decodes and self.recipe.group_size and not self.pretraining:
            return replace(context, assignments=self.objective.neighbourhoods)
        return context
