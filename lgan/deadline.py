"""Lets the work before a fit's first step count towards `max_time`, and stop in time for it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_began: ContextVar[float | None] = ContextVar("began", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


@contextmanager
def timed_from_now() -> Iterator[None]:
    """For a call that reads its data before it has a Trainer."""
    token = _began.set(time.monotonic())
    try:
        yield
    finally:
        _began.reset(token)


def began() -> float:
    return _began.get() or time.monotonic()


@contextmanager
def hurrying_at(moment: float) -> Iterator[None]:
    token = _deadline.set(moment)
    try:
        yield
    finally:
        _deadline.reset(token)


def is_late() -> bool:
    """Whether a search should settle for the best that it has."""
    return time.monotonic() > _deadline.get()
