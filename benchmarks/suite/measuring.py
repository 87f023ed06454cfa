"""Timings that stay comparable on a machine whose speed drifts."""

import multiprocessing
import os
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from common import timed

Row = dict[str, Any]


def in_turns(*functions: Callable[[], Any], seconds: float = 0.3) -> list[float]:
    """The median seconds of each function. They take turns, and a quick first round is dropped."""
    rounds = [[timed(function)[1] for function in functions]]
    if sum(rounds[0]) < 3 * seconds:
        rounds = []
        while len(rounds) < 3 or np.sum(rounds) < seconds:
            rounds.append([timed(function)[1] for function in functions])
    return np.median(rounds, 0).tolist()


def beside(own: Callable[[], Any], other: Callable[[], Any]) -> Row:
    """Both times and their ratio, with the memory that `own` has needed before `other` runs."""
    own()
    memory = peak_memory()
    times = in_turns(own, other)
    return {
        "ms": 1e3 * times[0],
        "beside it, ms": 1e3 * times[1],
        "ratio": times[0] / times[1],
    } | memory


def peak_memory() -> Row:
    return {"peak MB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)}


def _silently(measure: Callable[..., Any], *arguments: Any) -> Any:
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        return measure(*arguments)


def isolated(measure: Callable[..., Any], *arguments: Any) -> Any:
    """Run in a fork, which has the imports done and a peak memory of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_silently, measure, *arguments).result()
