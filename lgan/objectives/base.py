"""A loss between generated and real rows, and the features in which it may compare them."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lgan.errors import ConvergenceError, InputError, TrainingError
from lgan.nets.rows import full_precision
from lgan.ranks import Ranks


class FeatureCost(nn.Module):
    """Makes transport pay the squared distance between features, in place of that between rows.

    Args:
        network: Maps rows to features of any shape.
        learned: Train the network to raise the loss (Genevay et al., 2018). Else it is frozen.
    """

    def __init__(self, network: nn.Module, learned: bool = False) -> None:
        super().__init__()
        self.network, self.learned = network.requires_grad_(learned), learned

    def forward(self, rows: Tensor) -> Tensor:
        self.network.train(self.learned and self.training)
        if not self.learned:
            return self.network(rows).flatten(1).to(rows.dtype)
        # Between two reversals of the gradient, one backward pass has the features climb the loss
        # that the generator descends. Off the sphere, they would gain by growing.
        features = self.network(_reversed(rows)).flatten(1).to(rows.dtype)
        return functional.normalize(_reversed(features))


def _reversed(values: Tensor) -> Tensor:
    return 2 * values.detach() - values


class Objective(nn.Module):
    """A loss between generated and real rows. A subclass overrides `loss`.

    Its parameters train with the generator. Its buffers are saved in checkpoints, at whatever
    shape they then have. On several processes, each gets the whole batch.

    Attributes:
        cost: Maps both sets of rows to what `loss` compares.
        eps: The regularisation, if the loss has one. `EpsSchedule` sets it.
    """

    cost: FeatureCost | None
    eps: float | None = None
    ranks = Ranks()

    def __init__(self) -> None:
        super().__init__()
        self.cost = None
        self.register_load_state_dict_pre_hook(_take_shapes)

    def loss(self, generated: Tensor, real: Tensor) -> Tensor:
        """A scalar, from encoded samples and rows. It runs outside autocast."""
        raise NotImplementedError(f"{type(self).__name__} must override loss.")

    def forward(self, generated: Tensor, real: Tensor) -> Tensor:
        if self.cost is not None:
            generated, real = (self.ranks.sharded(self.cost, rows) for rows in (generated, real))
        if not math.isfinite(generated.detach().sum()):
            return math.nan * generated.sum()  # Its gradient makes the update be skipped.
        try:
            with full_precision(real):
                value = self.loss(generated, real)
        except ConvergenceError as error:
            raise TrainingError(
                f"Transport did not converge in training, with eps={self.eps}. "
                "Raise eps, or lower lr if the samples have run away."
            ) from error
        if not isinstance(value, Tensor) or value.numel() != 1:
            found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)
            raise InputError(f"The objective must return a scalar tensor, but gave {found}.")
        if generated.requires_grad and torch.is_grad_enabled() and not value.requires_grad:
            raise InputError("The objective has no gradient. Compute it in torch, with no detach.")
        return value.reshape(())


def _take_shapes(objective: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, buffer in list(objective.named_buffers(recurse=False)):
        if (saved := state.get(prefix + name)) is not None:
            setattr(objective, name, torch.empty_like(saved, device=buffer.device))


class Function(Objective):
    """Any callable of (generated, real), as an objective."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def loss(self, generated: Tensor, real: Tensor) -> Tensor:
        return self.function(generated, real)


def as_objective(loss: Callable[[Tensor, Tensor], Tensor]) -> Objective:
    return loss if isinstance(loss, Objective) else Function(loss)
