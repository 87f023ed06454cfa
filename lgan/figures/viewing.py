"""Gives a figure the rows as its model sees them."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from lgan.data import DataModule
from lgan.model import Model

Draw = TypeVar("Draw", bound=Callable[..., Any])


def on_model_view(draw: Draw) -> Draw:
    @functools.wraps(draw)
    def viewed(model: Model, data: DataModule, *arguments: Any, **named: Any) -> Any:
        return draw(model, data.seen_by(model), *arguments, **named)

    return cast(Draw, viewed)
