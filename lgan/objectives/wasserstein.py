"""Objective (4) of Martin (2021), with a critic D that is 1-Lipschitz in x and free in y:

E_y W1(G(y), p(x | y)) = sup_D E_(x, y) [D(x, y) - E_z D(G(z, y), y)]
"""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from lgan.errors import InputError
from lgan.nets.rows import apply_to_draws, full_precision
from lgan.ranks import Ranks

Constraint = Literal["one_sided", "two_sided", "architecture"]


class ConditionalWasserstein(nn.Module):
    """The two players' losses. For another game, override `critic_loss`, `generator_loss` or
    `gradient_penalty`, each of which gives one number for each row.

    Args:
        constraint, penalty, y_penalty, pairs: As in `ConditionalWGAN`.

    Attributes:
        critic, encoder: D, and the network that gives it y's features. The module sets both.
        spread: The standard deviation of x given y. The losses are in units of it.
    """

    critic: nn.Module
    encoder: nn.Module | None
    spread = 1.0
    ranks = Ranks()

    def __init__(
        self,
        constraint: Constraint = "one_sided",
        penalty: float = 0.2,
        y_penalty: float = 0.0,
        pairs: bool = False,
    ) -> None:
        super().__init__()
        self.constraint, self.penalty, self.y_penalty = constraint, penalty, y_penalty
        self.pairs = pairs

    def D(self, x: Tensor, y: Tensor) -> Tensor:
        """The critic's value (rows,) at each row of x and y."""
        return self.values(x[:, None], y)[:, 0]

    def gap(self, real: Tensor, fake: Tensor, y: Tensor) -> Tensor:
        """D(x, y) - D(G(z, y), y). Its mean is the objective."""
        at_real, at_fake = self.values(torch.stack([real, fake], 1), y).unbind(1)
        return at_real - at_fake

    def generator_loss(self, real: Tensor, fake: Tensor, y: Tensor) -> Tensor:
        """The generator closes the gap."""
        return self.gap(real, fake, y) / self.spread

    def critic_loss(self, real: Tensor, fake: Tensor, y: Tensor) -> Tensor:
        """The critic widens it. `gradient_penalty` is added."""
        return -self.gap(real, fake, y) / self.spread

    def gradient_penalty(self, between: Tensor, y: Tensor) -> Tensor:
        """The squared excess of |grad_x D| over 1, between a real and a fake x of the same y.

        With `y_penalty` 1 the norm is in (x, y) together, which gives the paper's objective (2).
        """
        norm, y_norm = self.gradient_norms(between, y, in_y=bool(self.y_penalty))
        if y_norm is not None:
            norm = torch.stack([norm, self.y_penalty * y_norm]).norm(dim=0)
        excess = norm - 1 if self.constraint == "two_sided" else (norm - 1).relu()
        return self.penalty * excess.square()

    def forward(self, *_: Tensor) -> Tensor:
        raise InputError("A game has two losses: call for_critic and for_generator.")

    # The means over a batch, which the module minimises

    def for_generator(
        self, generated: Tensor, x: Tensor, y: Tensor, random: torch.Generator
    ) -> Tensor:
        """From samples (rows, draws, ...) at the conditions of the rows (x, y)."""
        real, fake = self._sides(generated, x, random)
        return self.ranks.sharded(self.generator_loss, real, fake, y).mean()

    def for_critic(
        self, generated: Tensor, x: Tensor, y: Tensor, random: torch.Generator
    ) -> Tensor:
        def losses(real: Tensor, fake: Tensor, between: Tensor, y: Tensor) -> Tensor:
            loss = self.critic_loss(real, fake, y)
            is_built_in = self.constraint == "architecture"
            return (
                loss if is_built_in else loss + self.gradient_penalty(between.requires_grad_(), y)
            )

        real, fake = self._sides(generated, x, random)
        between = real.lerp(fake, _uniforms(real, random))
        return self.ranks.sharded(losses, real, fake, between, y).mean()

    def diagnostics(
        self, generated: Tensor, x: Tensor, y: Tensor, random: torch.Generator
    ) -> dict[str, Tensor]:
        """The mean gradient norms, and the critic's estimate of the distance."""
        real, fake = self._sides(generated.detach(), x, random)
        x_norm, y_norm = self.gradient_norms(real.lerp(fake, _uniforms(real, random)), y, True)
        assert y_norm is not None
        # A penalty lets the norm pass 1, and the gap grows by the norm along the way.
        lengths = (real - fake).flatten(1).norm(dim=1)
        norm = (lengths * torch.hypot(x_norm, self.y_penalty * y_norm)).sum() / lengths.sum()
        distance = self.gap(real, fake, y).mean() / norm.nan_to_num(1).clamp(min=1)
        return {"slope_x": x_norm.mean(), "slope_y": y_norm.mean(), "w1": distance}

    # Evaluating the critic

    def values(self, x: Tensor, y: Tensor) -> Tensor:
        """D at several x (rows, count, ...) for each y, whose features are computed once."""
        features = y if self.encoder is None else self.encoder(y)
        values = apply_to_draws(self.critic, x, features)
        if values.numel() != x.shape[0] * x.shape[1]:
            found = tuple(values.shape[2:])
            raise InputError(f"The critic must give one number for each row, not shape {found}.")
        return values.reshape(x.shape[:2]).to(x.dtype)

    def gradients(self, x: Tensor, y: Tensor, in_y: bool) -> tuple[Tensor, ...]:
        """D's gradient in x, and in y if asked. They can be differentiated again."""
        if torch.compiler.is_compiling():  # It can't differentiate a backward pass, but can this.
            total: Callable[..., Tensor] = lambda x, y: self.D(x, y).sum()  # noqa: E731
            return torch.func.grad(total, (0, 1) if in_y else (0,))(x, y)
        x, y = x.requires_grad_(), y.requires_grad_(in_y)
        return torch.autograd.grad(
            self.D(x, y).sum(), (x, y) if in_y else (x,), create_graph=True, materialize_grads=True
        )

    def gradient_norms(self, x: Tensor, y: Tensor, in_y: bool) -> tuple[Tensor, Tensor | None]:
        """Each row's gradient norm in x, and in y if asked.

        For a pair it is the larger of its two samples' norms. That is dual to the sum of their
        distances, under which W1 between pairs is W1 between single samples.
        """
        with full_precision(x):
            gradients = self.gradients(x.detach(), y.detach(), in_y)
        x_norm = gradients[0].reshape(len(x), 1 + self.pairs, -1).norm(dim=2).amax(1)
        return x_norm, gradients[1].flatten(1).norm(dim=1) if in_y else None

    def _sides(
        self, generated: Tensor, x: Tensor, random: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """What the critic tells apart. A real pair has x, first or second, beside a sample."""
        first, second = generated[:, 0], generated[:, -1]
        if not self.pairs:
            return x, first
        x_first = _uniforms(x, random) < 0.5
        real = torch.cat([torch.where(x_first, x, first), torch.where(x_first, second, x)], 1)
        return real, torch.cat([first, second], 1)


def _uniforms(like: Tensor, random: torch.Generator) -> Tensor:
    """One uniform number for each row, shaped to broadcast against `like`."""
    values = torch.rand(len(like), generator=random, dtype=torch.float32)
    return values.to(like).view(-1, *[1] * (like.ndim - 1))
