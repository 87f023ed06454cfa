"""The conditional Wasserstein GAN whose critic is Lipschitz in x alone (Martin, 2021)."""

import math
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lgan.data import Rows
from lgan.encoding import Encoding
from lgan.errors import InputError
from lgan.latents import Latent
from lgan.model import Model
from lgan.modules.building import Group, LatentKind, check_choice
from lgan.modules.conditional import ConditionalGAN
from lgan.modules.stages import Stage
from lgan.nets import ConditionalCritic, ConvCritic, LipschitzCritic, apply_to_draws
from lgan.objectives.penalties import slope_penalty, slopes

# Without it both networks fit the noise of single rows, which the critic's freedom in y allows.
WEIGHT_DECAY = 0.1
Constraint = Literal["one_sided", "two_sided", "architecture"]


class ConditionalWGAN(ConditionalGAN):
    """Minimises E_y W1(G(y), p(x | y)), through a critic that is free in y.

    Args:
        constraint: How the critic is kept 1-Lipschitz in x: by a gradient penalty on slopes above
            1 ("one_sided") or away from 1 ("two_sided"), or by its "architecture".
        penalty: The weight of the gradient penalty, relative to the spread of x.
        y_penalty: The weight of the slope in y within that penalty. 1 gives the joint W1.
        pairs: The critic compares (real, generated) pairs with generated pairs, so that it sees a
            collapse from a single x for each y (Adler and Oktem, 2018).
        score_weight: The weight of the kernel score, added to the generator's loss.
        critic_steps: Updates of the critic for each of the generator.
        critic_lr: The critic's learning rate.
        bandwidth: That of the kernel score, which also judges held-out rows.
        latent: The fixed latent's law.
        latent_dim: By default, the size of x, up to 128. For images, noise at every scale.
        width: The default networks' width.
        depth: Their number of hidden layers.
        detrend: Take a linear regression of x on y out before the default networks.
        lr: The generator's learning rate.
        batch_size: Rows in an update, over all processes. By default 256, or up to 48 images.
        validation_fraction: The share of rows that choose the weights and when to stop.
        settle: Warm up and decay the learning rates, and average the weights.
        seed: Seeds the weights and every draw.
    """

    wants_particles = False
    adam_betas = (0.5, 0.99)

    def __init__(
        self,
        constraint: Constraint = "one_sided",
        penalty: float = 0.2,
        y_penalty: float = 0.0,
        pairs: bool = True,
        score_weight: float = 0.0,
        critic_steps: int = 2,
        critic_lr: float = 2e-3,
        bandwidth: float | None = None,
        latent: LatentKind = "gaussian",
        latent_dim: int | None = None,
        width: int | None = None,
        depth: int | None = None,
        detrend: bool = True,
        lr: float = 1e-3,
        batch_size: int | None = None,
        validation_fraction: float = 0.1,
        settle: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.check_hyperparameters(
            "bandwidth", "width", "depth", "penalty", "critic_steps", "critic_lr"
        )
        check_choice("constraint", constraint, Constraint)
        if not (y_penalty >= 0 and score_weight >= 0):
            raise InputError("y_penalty and score_weight must be 0 or more.")
        if constraint == "architecture" and (y_penalty or self.overrides("build_critic")):
            raise InputError(
                'constraint="architecture" is for the default critic, with no y_penalty.'
            )

    def build_critic(self) -> nn.Module:
        """A network from x (rows, *critic_shape) and y's features to one number a row.

        With `pairs`, two samples are joined along the first axis of x, as channels of an image.
        """
        kind = LipschitzCritic if self.hparams.constraint == "architecture" else ConditionalCritic
        if self.makes_images and kind is ConditionalCritic:
            return ConvCritic(self.critic_shape, self.feature_shape, max(1, 2 * self.width // 3))
        sizes = math.prod(self.x_shape), math.prod(self.feature_shape)
        return kind(*sizes, 1 + self.hparams.pairs, self.width, self.hparams.depth or 3)

    @property
    def critic_shape(self) -> tuple[int, ...]:
        return (self.x_shape[0] * (1 + self.hparams.pairs), *self.x_shape[1:])

    def build_model(self, latent: Latent, x: Encoding, y: Encoding | None) -> Model:
        model = super().build_model(latent, x, y)
        self.critic, self.critic_encoder = self.build_critic(), self.build_condition_encoder()
        if any(
            isinstance(m, nn.modules.batchnorm._BatchNorm) for m in self._critic_parts().modules()
        ):
            raise InputError(
                "The critic has batch normalisation, which ties each row's slope to the other "
                "rows. Use GroupNorm or LayerNorm."
            )
        return model

    def _critic_parts(self) -> nn.Module:
        parts = self.critic, self.critic_encoder
        return nn.ModuleList([part for part in parts if part is not None])

    def detrended_networks(self) -> list[nn.Module]:
        return [*super().detrended_networks(), self.critic]

    def parameter_groups(self) -> dict[str, Group]:
        groups = super().parameter_groups()
        groups["critic"] = Group(
            list(self._critic_parts().parameters()), self.hparams.critic_lr, WEIGHT_DECAY
        )
        groups["generator"] = groups["generator"]._replace(weight_decay=WEIGHT_DECAY)
        return groups

    def criticise(self, x: Tensor, y: Tensor) -> Tensor:
        """The critic's values (rows, count) for x (rows, count, *critic_shape)."""
        features = y if self.critic_encoder is None else self.critic_encoder(y)
        return apply_to_draws(self.critic, x, features).reshape(x.shape[:2]).to(x.dtype)

    def generator_stage(self, **common: Any) -> Stage:
        common["rows"] = partial(common["rows"], batches=self.hparams.critic_steps + 1)
        # Adversarial training gets worse before it gets better, so it is given more patience.
        return Stage("score", 7_500, train=self._train, patience=30, check_every=200, **common)

    def _train(self, batch: Rows) -> None:
        for update in range(self.hparams.critic_steps):
            self.update_critic(self.own_rows(batch, update + 1), f"critic {update}")
        rows, weight = self.own_rows(batch), self.hparams.score_weight
        draws = self.own_draws(self.batch_size, 4 if weight else 2, "latent")
        generated = self.samples_for(rows, draws)
        losses = self._gaps(self._contest(rows.x, generated, "generator"), rows) / self._spread
        if weight:
            losses = losses + weight * self.row_scores(generated, rows.x)
        self.update_generator(losses, generated, rows)

    @property
    def _spread(self) -> float:
        return self.facts["spread"]

    def _uniforms(self, like: Tensor, stream: str) -> Tensor:
        """One uniform number for each of this rank's rows, shaped to broadcast against `like`."""
        values = torch.rand(self.batch_size, generator=self.random(stream), dtype=torch.float32)
        return self.ranks.share(values).to(like).view(-1, *[1] * (like.ndim - 1))

    def _contest(self, x: Tensor, generated: Tensor, stream: str) -> Tensor:
        """What the critic tells apart, (rows, 2, *critic_shape): the real side, then the other."""
        first, second = generated[:, 0], generated[:, -1]
        if not self.hparams.pairs:
            return torch.stack([x, first], 1)
        real_first = self._uniforms(x, f"{stream} order") < 0.5
        real = torch.cat([torch.where(real_first, x, first), torch.where(real_first, second, x)], 1)
        return torch.stack([real, torch.cat([first, second], 1)], 1)

    def _gaps(self, contest: Tensor, rows: Rows) -> Tensor:
        assert rows.y is not None
        with self.mixed_precision():
            values = self.criticise(contest, rows.y)
        return values[:, 0] - values[:, 1]

    def update_critic(self, rows: Rows, stream: str) -> None:
        hparams, size = self.hparams, self.batch_size
        assert rows.y is not None
        with torch.no_grad():
            generated = self.samples_for(rows, self.own_draws(size, 1 + hparams.pairs, stream))
            contest = self._contest(rows.x, generated, stream)
        distance = self._gaps(contest, rows).sum() / size
        loss = -distance / self._spread
        penalised = hparams.constraint != "architecture"
        if penalised or self.is_logging:
            # Both ends share their y, so the interpolation moves in x alone.
            between = contest[:, :1].lerp(contest[:, 1:], self._uniforms(contest, f"{stream} mix"))
            in_y = bool(hparams.y_penalty) or self.is_logging
            x_slope, y_slope = slopes(self.criticise, between, rows.y, in_y, 1 + hparams.pairs)
            if penalised:
                two_sided = hparams.constraint == "two_sided"
                excess = slope_penalty(x_slope, y_slope, hparams.y_penalty, two_sided)
                loss = loss + hparams.penalty * excess.sum() / size
            if self.is_logging and y_slope is not None:
                self._record_critic(distance, contest, x_slope, y_slope)
        self.descend(loss, "critic")

    def _record_critic(
        self, distance: Tensor, contest: Tensor, x_slope: Tensor, y_slope: Tensor
    ) -> None:
        size = self.batch_size
        self.record("slope_x", x_slope.sum() / size)
        self.record("slope_y", y_slope.sum() / size)
        # A penalty lets the slope pass 1, and the gap grows by the slope along the way.
        constrained = torch.hypot(x_slope, self.hparams.y_penalty * y_slope)
        lengths = (contest[:, 0] - contest[:, 1]).flatten(1).norm(dim=1)
        slope = self.ranks.total(lengths @ constrained) / self.ranks.total(lengths.sum())
        self.record("w1", distance / slope.nan_to_num(1).clamp(min=1))
