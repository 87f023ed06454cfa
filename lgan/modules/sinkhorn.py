"""The Sinkhorn GAN of Genevay et al. (2018), with the learned latent of Luise et al. (2020)."""

from dataclasses import replace
from os import PathLike
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lgan.data import Rows
from lgan.errors import InputError
from lgan.model import Model
from lgan.model.context import BatchContext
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
from lgan.nets import MLPGenerator, UNetGenerator
from lgan.nets.mlp import activations_per_layer
from lgan.objectives import Geomloss, LocalSinkhorn, Sinkhorn
from lgan.objectives.base import as_objective
from lgan.recipes import Recipe, Setting, cloud_recipe
from lgan.training.placing import place_particles
from lgan.transport.gpu import FusedKernel
from lgan.transport.sharded import sharded_kernel

ObjectiveName = Literal["auto", "local", "sinkhorn", "geomloss", "energy", "gaussian", "laplacian"]
SCORED_DRAWS = 64


class SinkhornGAN(BaseGAN):
    """Trains x = T(z) to match the data in Sinkhorn divergence. There is no critic to train.

    Args:
        objective: "sinkhorn" is lgan's converged S_eps between a batch of samples and one of data.
            "local" is an unbiased S_eps, inside each particle's neighbourhood if particles start
            from the data. "auto" is "local" with such particles, and else "sinkhorn". "geomloss"
            is geomloss's Sinkhorn, and "energy", "gaussian" and "laplacian" its MMDs. Your own is
            any callable of (generated, real) that returns a scalar.
        eps: The regularisation, in squared encoded units. By default it is 0.003 of the data's
            variance. For "local" it is a share of each neighbourhood's variance, 0.3 by default.
            The Gaussian and Laplacian MMDs have the width sqrt(eps / 2).
        rho: Makes "sinkhorn" or "geomloss" unbalanced, with this weight on the marginals.
        p: The exponent of the cost for "geomloss".
        latent: The fixed latent's law, or a network from standard normal noise to z.
        latent_dim: By default, the number of directions in which the data varies, up to 256.
        latent_mean: The fixed latent's mean in each coordinate.
        widths: The default generator's hidden layers. By default three of 128 or 256, and for
            images a convolutional network.
        activations: One name for all hidden layers, or one for each.
        lr: The generator's learning rate.
        batch_size: Samples in a step, over all processes.
        data_batch_size: Rows of data in a step, or all if there are fewer. "local" takes as many
            rows as samples.
        validation_fraction: The share of rows, up to 2,000, that choose the weights and when to
            stop. 0 trains on all rows, and keeps the last weights.
        settle: Warm up and decay the learning rates, and keep an EMA of the weights.
        seed: Seeds the weights and every draw. By default that of `seed_everything`, or else 0.
        kernel: "fused" solves "sinkhorn" with the Triton operator, which needs CUDA.
        stratified: Stratify a step's draws of z, which lowers the gradient's noise.
        generator: A network from z to x, or a function of (latent_dim, x_shape) that makes one.
        optimizer: A function of the parameters, such as `partial(torch.optim.SGD, lr=0.1)`.
        lr_scheduler: A function of the optimiser. It is stepped at every update.
        init: A trained model, or its file, to go on from.
    """

    def __init__(
        self,
        objective: ObjectiveName | Loss = "auto",
        eps: float | None = None,
        rho: float | None = None,
        p: Literal[1, 2] = 2,
        latent: LatentLaw | nn.Module = "gaussian",
        latent_dim: int | None = None,
        latent_mean: float = 0.0,
        widths: list[int] | None = None,
        activations: str | list[str] = "silu",
        lr: float = 3e-3,
        batch_size: int = 512,
        data_batch_size: int = 1024,
        validation_fraction: float = 0.1,
        settle: bool = True,
        seed: int | None = None,
        kernel: Literal["auto", "fused"] = "auto",
        *,
        stratified: bool = True,
        generator: Network = None,
        optimizer: OptimizerFactory = None,
        lr_scheduler: SchedulerFactory = None,
        init: str | PathLike | Model | None = None,
    ) -> None:
        super().__init__(
            init,
            objective=objective,
            latent=latent,
            generator=generator,
            optimizer=optimizer,
            lr_scheduler=lr_scheduler,
        )
        self.save_hyperparameters()
        check_options(self.hparams, "eps", "rho", "data_batch_size")
        check_choice("p", p, Literal[1, 2])
        check_choice("kernel", kernel, Literal["auto", "fused"])
        activations_per_layer([1] * 3 if widths is None else widths, activations)
        if generator is not None:
            refuse_unused(self, ["widths", "activations"], "you passed a generator")
        if not isinstance(objective, str):
            refuse_unused(self, ["eps", "rho", "p", "kernel"], "you passed an objective")
            return
        check_choice("objective", objective, ObjectiveName)
        if objective == "energy":
            refuse_unused(self, ["eps"], "the energy distance has no scale")
        if kernel == "fused" and objective != "sinkhorn":
            raise InputError(f'kernel="fused" needs objective="sinkhorn", not "{objective}".')
        if p != 2 and objective != "geomloss":
            raise InputError(f'p={p} needs objective="geomloss": the others have a fixed cost.')
        if rho is not None and objective not in ("auto", "sinkhorn", "geomloss"):
            raise InputError(
                f'rho needs the objective "sinkhorn" or "geomloss", not "{objective}".'
            )

    @scored
    def training_step(self, batch: Rows, batch_idx: int = 0) -> Tensor:
        """One iteration of Algorithm 1. The gradient of the loss moves both T and the particles."""
        generated = self.model.rsample(self.recipe.batch_size)  # x_j = T(z_{i_j} + w_j)
        return self.objective(generated, batch.x)  # S_eps(mu, rho_n)

    def describe_rows(self, setting: Setting) -> Setting:
        source = self.source
        x = source.for_pca()
        variance = float(source.pca(x[:: max(1, len(x) // 10_000)]).square().sum(1).mean())
        # A trained model's particles can be found among new rows only through lgan's generator.
        is_hidden = setting.trained is not None and not setting.trained.offsets
        return replace(
            setting,
            rank=len(source.pca.axes),
            variance=variance,
            rescale_x=source.x_units is not None,
            assignable=setting.assignable and not is_hidden,
        )

    def choose_recipe(self, setting: Setting) -> Recipe:
        recipe = cloud_recipe(with_latent_dim(self), setting)
        if recipe.objective == "local":
            refuse_unused(self, ["data_batch_size"], "the local objective pairs rows with samples")
        return recipe

    def build_training_parts(self) -> None:
        name: Any = self.recipe.objective
        eps, options = self.recipe.eps, self.hparams
        if "objective" in self.parts:
            self.objective = as_objective(self.parts["objective"])
        elif name == "local" and eps:
            self.objective = LocalSinkhorn(eps, self.recipe.group_size)
        elif name == "sinkhorn" and eps:
            kernel = FusedKernel if options.kernel == "fused" else sharded_kernel
            self.objective = Sinkhorn(eps, options.rho, kernel)
        else:
            self.objective = Geomloss(name, eps, options.p, options.rho)

    def start(self, from_scratch: bool) -> None:
        generator = self.default_generator
        if self.recipe.latent_kind == "mixture":
            place_particles(self, from_scratch)
        elif (
            from_scratch
            and self.source.x_units
            and isinstance(generator, MLPGenerator | UNetGenerator)
        ):
            generator.rescale(*self.source.x_units)

    def draw_rows(self) -> Tensor:
        split, random, recipe = self.source.split, self.random("rows"), self.recipe
        if recipe.group_size:
            return self.objective.draw_rows(split.rest, recipe.batch_size, random)
        count = recipe.batch_size if recipe.objective == "local" else self.hparams.data_batch_size
        takes_all = len(split.rest) <= count and recipe.objective != "local"
        if isinstance(self.objective, Sinkhorn):
            self.objective.same_rows = takes_all and not self.data.fresh
        return split.rest if takes_all else split.draw(count, random)

    def batch_context(self, batch: Any) -> BatchContext:
        context = super().batch_context(batch)
        if isinstance(self.objective, LocalSinkhorn):  # Its two halves must be independent.
            return replace(context, assignments=self.objective.neighbourhoods)
        return replace(context, stratified=self.hparams.stratified)

    def held_out_scores(self) -> Tensor:
        """Inside its own neighbourhood, a row's score sees far finer detail."""
        if not self.recipe.group_size:
            return super().held_out_scores()
        x, _, index = self.held_out_rows()
        particles = self.objective.assignments[index, 0].long()
        draws = self.model.latent.draw(len(x), SCORED_DRAWS, self.random("validation", 0))
        scores = []
        for at in torch.arange(len(x), device=x.device).split(128):
            generated = self.model(draws.take(at), None, particles[at])
            scores.append(self.objective.row_scores(generated, x[at], particles[at]))
        return torch.cat(scores)
