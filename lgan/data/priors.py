"""Draws and bounds of a prior: a function of n, a torch distribution, or named distributions."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from lgan.errors import InputError

Prior = Callable[..., Any] | Distribution | dict[str, Distribution]
Pair = tuple[float | None, float | None]


def check_prior(prior: Any) -> None:
    if isinstance(prior, Mapping) and prior:
        for name, part in prior.items():
            if not isinstance(part, Distribution):
                raise InputError(
                    f"The prior of {name!r} must be a torch distribution, but got {part!r}."
                )
        names = [name for key, part in prior.items() for name in _names(key, part)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"The prior gives two columns the name {twice[0]!r}. Rename one.")
    elif not (callable(prior) or isinstance(prior, Distribution)):
        raise InputError(
            "prior must be a function of n, a torch distribution or a dict of them by name, "
            f"but got {prior!r}."
        )


def draw_prior(prior: Prior, n: int) -> tuple[Any, Any]:
    """n draws as rows of x, and a copy for a simulator, which may work in place."""
    if not isinstance(prior, Mapping):
        x = prior.sample((n,)) if isinstance(prior, Distribution) else prior(n)
        return x, x.clone() if isinstance(x, Tensor) else copy.deepcopy(x)
    draws = {key: part.sample((n,)) for key, part in prior.items()}
    columns = {
        name: values.numpy(force=True).copy()
        for key, part in prior.items()
        for name, values in zip(_names(key, part), draws[key].reshape(n, -1).T, strict=True)
    }
    return columns, draws


def prior_bounds(prior: Prior | None) -> Pair | list[Pair] | dict[str, Pair] | None:
    """The ends of each column's support, where the prior states them."""
    if isinstance(prior, Mapping):
        return {
            name: pair
            for key, part in prior.items()
            for name, pair in zip(_names(key, part), _ends(part), strict=True)
        }
    if not isinstance(prior, Distribution):
        return None
    pairs = list(_ends(prior))
    return pairs[0] if len(set(pairs)) == 1 else pairs  # Images take only one pair.


def _shape(part: Distribution) -> torch.Size:
    return part.batch_shape + part.event_shape


def _names(key: str, part: Distribution) -> list[str]:
    shape = _shape(part)
    return [f"{key}_{at}" for at in range(shape.numel())] if shape else [key]


def _ends(part: Distribution) -> Iterator[Pair]:
    try:
        support = part.support
    except NotImplementedError:  # A user's subclass need only sample.
        support = None
    while isinstance(support, constraints.independent):
        support = support.base_constraint

    def side(name: str) -> list[float | None]:
        ends = torch.as_tensor(getattr(support, name, torch.inf)).expand(_shape(part)).flatten()
        return [float(end) if end.isfinite() else None for end in ends]

    return zip(side("lower_bound"), side("upper_bound"), strict=True)
