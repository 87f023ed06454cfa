"""Decorators for a module's training and validation steps."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor


def scored(step: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Marks a training step whose loss is the one that the held-out scores measure."""

    @functools.wraps(step)
    def noting(module: Any, *arguments: Any, **named: Any) -> Tensor:
        loss = step(module, *arguments, **named)
        module.progress.own_loss = float(loss.detach())
        return loss

    return noting


def taking_rows(step: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a step encoded `Rows`, whatever form the loader's batch has."""

    @functools.wraps(inspect.unwrap(step))  # Lightning reads the signature through one wrapper.
    def converting(module: Any, batch: Any, *arguments: Any, **named: Any) -> Any:
        return step(module, module.rows(batch), *arguments, **named)

    return converting


def after_pretraining(step: Callable[..., Any]) -> Callable[..., Any]:
    """Leaves the phases before the generator's to `pretraining_step`."""

    @functools.wraps(inspect.unwrap(step))
    def choosing(module: Any, batch: Any, *arguments: Any, **named: Any) -> Any:
        if module.pretraining:
            return module.pretraining_step(module.rows(batch))
        return step(module, module.rows(batch), *arguments, **named)

    return choosing
