"""The conditional Wasserstein GAN whose critic is Lipschitz in x alone (Martin, 2021)."""

import copy
import math
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from lgan.data import Rows
from lgan.errors import InputError
from lgan.model import Model
from lgan.model.files import feature_shape
from lgan.modules import optimizing
from lgan.modules.conditional import ConditionalGAN
from lgan.modules.options import (
    LatentLaw,
    Network,
    OptimizerFactory,
    SchedulerFactory,
    changed_options,
    check_choice,
    check_options,
    refuse_unused,
    with_latent_dim,
)
from lgan.modules.steps import scored
from lgan.nets import ConditionalCritic, ConvCritic, LipschitzCritic, Standardizer, is_image
from lgan.nets.rows import full_precision
from lgan.objectives.wasserstein import ConditionalWasserstein, Constraint
from lgan.recipes import Recipe, Setting, wasserstein_recipe
from lgan.training.trainer_options import BATCH_NORMS


class ConditionalWGAN(ConditionalGAN):
    """Minimises E_y W1(G(y), p(x | y)), through a critic that is free in y.

    Args:
        constraint: How the critic is kept 1-Lipschitz in x: by a penalty on gradient norms above 1
            ("one_sided") or away from 1 ("two_sided"), or by an "architecture" of rotations and
            sorts.
        penalty: The weight of the gradient penalty, relative to the spread of x.
        y_penalty: The weight of the gradient in y within that penalty. 1 gives the joint W1.
        pairs: The critic compares (real, generated) pairs with generated pairs, so that it sees a
            collapse from a single x for each y (Adler and Oktem, 2018). It is on by default,
            unless `critic` is a network of your own.
        score_weight: The weight of the kernel score, added to the generator's loss.
        critic_steps: Updates of the critic for each of the generator.
        critic_lr: The critic's learning rate.
        bandwidth: That of the kernel score, which also judges held-out rows.
        width, depth: Those of the default generator and critic.
        lr: The generator's learning rate.
        batch_size: Rows in an update, over all processes. By default 256, or up to 48 images.
        critic: A network from x and y's features to one number a row, or a function of
            (critic_shape, feature_shape) that makes one.
        objective: A subclass of `ConditionalWasserstein` with other losses, as an instance.
        optimizer, lr_scheduler: As in `SinkhornGAN`. Each player gets its own.
        latent, latent_dim, detrend, generator: As in `KernelScoreGAN`.
        validation_fraction, settle, seed, init: As in `SinkhornGAN`.
    """

    wants_particles = False
    hooks = (*ConditionalGAN.hooks, "build_critic")
    players = 2
    adam_betas = (0.5, 0.99)
    objective: ConditionalWasserstein

    def __init__(
        self,
        constraint: Constraint = "one_sided",
        penalty: float = 0.2,
        y_penalty: float = 0.0,
        pairs: bool | None = None,
        score_weight: float = 0.0,
        critic_steps: int = 2,
        critic_lr: float = 2e-3,
        bandwidth: float | None = None,
        latent: LatentLaw | nn.Module = "gaussian",
        latent_dim: int | None = None,
        width: int | None = None,
        depth: int | None = None,
        detrend: bool = True,
        lr: float = 1e-3,
        batch_size: int | None = None,
        validation_fraction: float = 0.1,
        settle: bool = True,
        seed: int | None = None,
        *,
        objective: ConditionalWasserstein | None = None,
        generator: Network = None,
        critic: Network = None,
        optimizer: OptimizerFactory = None,
        lr_scheduler: SchedulerFactory = None,
        init: str | PathLike | Model | None = None,
    ) -> None:
        super().__init__(
            init,
            latent=latent,
            objective=objective,
            generator=generator,
            critic=critic,
            optimizer=optimizer,
            lr_scheduler=lr_scheduler,
        )
        self.automatic_optimization = False
        self.save_hyperparameters()
        positive = "bandwidth", "width", "depth", "penalty", "critic_steps", "critic_lr"
        check_options(self.hparams, *positive)
        check_choice("constraint", constraint, Constraint)
        if not (y_penalty >= 0 and score_weight >= 0):
            raise InputError("y_penalty and score_weight must be 0 or more.")
        if constraint == "architecture":
            refuse_unused(self, ["penalty", "y_penalty"], "that critic needs no penalty")
        if generator is not None and critic is not None:
            refuse_unused(self, ["width", "depth"], "you passed both networks")
        if objective is not None:
            if not isinstance(objective, ConditionalWasserstein):
                raise InputError(
                    "A game has two losses, so this objective must subclass "
                    "lgan.objectives.ConditionalWasserstein. KernelScoreGAN takes any callable."
                )
            options = ["constraint", "penalty", "y_penalty", "pairs"]
            options = [name for name in options if self.hparams[name] != getattr(objective, name)]
            refuse_unused(self, options, "it is your objective's own argument")

    @scored
    def training_step(self, batch: Rows, batch_idx: int = 0) -> Tensor:
        """The critic D climbs objective (4) a few times, and then the generator G descends it."""
        generator_optimizer, critic_optimizer = self.trainer.optimizers
        rows, *critics_rows = self.batches_of(batch)
        objective, random = self.objective, self.random("critic")

        for x, y, _ in critics_rows:
            with torch.no_grad():
                generated = self.draw(y, 1 + objective.pairs)  # G(z, y)
            self.update(critic_optimizer, objective.for_critic(generated, x, y, random))

        x, y, _ = rows
        with self.toggled_optimizer(generator_optimizer):
            generated = self.draw(y, self.recipe.draws)
            loss = objective.for_generator(generated, x, y, random)
            if weight := self.hparams.score_weight:
                loss = loss + weight * self.row_scores(generated, x).mean()
            self.update(generator_optimizer, loss := self.plus_extra_loss(loss, generated, rows))
        if self.is_logging:
            for name, value in objective.diagnostics(generated, x, y, random).items():
                self.record(name, value)
        return loss

    def pretraining_step(self, batch: Rows) -> Tensor:
        return self.update(self.trainer.optimizers[0], super().pretraining_step(batch))

    def update(self, optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
        """One player's step. Only the generator's counts as a `global_step`."""
        is_generators = optimizer is self.trainer.optimizers[0]
        with full_precision(loss):
            self.manual_backward(loss)
            if is_generators:
                self.optimizers()[0].step()  # type: ignore[index]
            else:
                self.trainer.strategy.optimizer_step(optimizer, lambda: None)
        optimizer.zero_grad()
        for config in self.trainer.lr_scheduler_configs if is_generators else ():
            if config.interval == "step" or self.trainer.is_last_batch:
                config.scheduler.step()  # type: ignore[call-arg]  # Plateaus are refused.
        return loss

    def draw_rows(self) -> Tensor:
        count = self.recipe.batch_size * (1 + self.hparams.critic_steps)
        return self.source.split.draw(count, self.random("rows"))

    def batches_of(self, batch: Rows) -> list[Any]:
        """The rows of each update in a step. A loader's one batch serves them all."""
        count = 1 + self.hparams.critic_steps
        if self.source.loader_rows:
            return [batch] * count
        return list(map(Rows, *(values.chunk(count) for values in batch)))  # type: ignore[union-attr]

    def batch_context(self, batch: Any) -> Any:
        return super().batch_context(None)  # Its updates have different rows, so share no folds.

    def choose_recipe(self, setting: Setting) -> Recipe:
        return wasserstein_recipe(with_latent_dim(self), setting)

    def build_critic(self) -> nn.Module:
        """A network from x (rows, *critic_shape) and y's features to one number a row.

        With `pairs`, two samples are joined along the first axis of x, as channels of an image.
        """
        features, width = self.feature_shape or (), self.recipe.width or 0
        if "critic" in self.parts:
            return self.part("critic", self.critic_shape, features)
        kind = LipschitzCritic if self.objective.constraint == "architecture" else ConditionalCritic
        if is_image(self.x_shape) and kind is ConditionalCritic:
            return ConvCritic(self.critic_shape, features, max(1, 2 * width // 3))
        sizes = math.prod(self.x_shape), math.prod(features)
        return kind(*sizes, 1 + self.objective.pairs, width, self.hparams.depth or 3)

    @property
    def critic(self) -> nn.Module:
        return self.objective.critic

    @property
    def critic_shape(self) -> tuple[int, ...]:
        return (self.x_shape[0] * (1 + self.objective.pairs), *self.x_shape[1:])

    def build_training_parts(self) -> None:
        super().build_training_parts()
        options, own = self.hparams, self.parts.get("critic")
        pairs = not isinstance(own, nn.Module) if options.pairs is None else options.pairs
        given = self.parts.get("objective")
        if hasattr(given, "critic") and given is not getattr(self, "objective", None):
            self.parts["objective"] = copy.deepcopy(given)  # Another module is using it.
        self.objective = objective = self.parts.get("objective") or ConditionalWasserstein(
            options.constraint, options.penalty, options.y_penalty, pairs
        )
        objective.critic, objective.spread = self.build_critic(), self.recipe.spread
        encoder = self.build_condition_encoder()
        objective.encoder = None if own and isinstance(encoder, Standardizer) else encoder
        if any(isinstance(part, (BATCH_NORMS, nn.SyncBatchNorm)) for part in objective.modules()):
            raise InputError(
                "The critic has batch normalisation, which ties each row's gradient to the other "
                "rows. Use GroupNorm or LayerNorm."
            )
        if objective.constraint == "architecture" and not isinstance(self.critic, LipschitzCritic):
            raise InputError('constraint="architecture" is for the default critic.')

    def start(self, from_scratch: bool) -> None:
        super().start(from_scratch)
        if not is_image(self.x_shape):
            self.detrend(self.objective.encoder, self.critic)
        if "critic" in self.parts:
            self._try_critic()

    @torch.no_grad()
    def _try_critic(self) -> None:
        like = next(self.critic.parameters(), torch.zeros(()))
        try:
            self.objective.D(
                like.new_zeros(2, *self.critic_shape), like.new_zeros(2, *self.y_shape)
            )
        except (RuntimeError, TypeError) as error:
            features = feature_shape(self.objective.encoder, self.model.y_encoding)
            raise InputError(
                f"The critic failed on x of shape {self.critic_shape} and features of shape "
                f"{features}: {error}"
            ) from error

    def configure_optimizers(self) -> list[Any]:
        critic = {
            "name": "critic",
            "params": list(self.objective.parameters()),
            "lr": self.hparams.critic_lr,
            "weight_decay": self.recipe.weight_decay,
        }
        asked = {"critic": self.hparams.critic_lr if changed_options(self, "critic_lr") else None}
        return [super().configure_optimizers(), optimizing.configure(self, [critic], asked)]
