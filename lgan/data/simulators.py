"""DataModules that draw their rows from a simulator."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from lgan.data.base import DataModule, Rows
from lgan.data.priors import Prior, check_prior, draw_prior, prior_bounds
from lgan.data.raw import RawRows, pair_rows
from lgan.data.sbibm import SBIBM_BOUNDS, SBIBM_TASKS
from lgan.data.seeding import seeded_globals
from lgan.data.splitting import Encodings
from lgan.encoding import fit_encoding
from lgan.encoding.tabular import is_table
from lgan.errors import InputError
from lgan.randomness import stream_seed

SBIBM_TEST_ROWS = 1_000
# Calls to fill one batch of fresh rows. Each asks for enough at the share that succeeded up front.
MOST_CALLS = 20


class SimulatorDataModule(DataModule):
    """Pairs of parameters x and measurements y from your own simulator.

    The global generators of NumPy, torch and `random` are seeded around each call and restored
    after it, so a simulator that draws from them is reproducible.

    A simulation whose y has NaN or infinity has failed, and is left out together with its x. The
    posterior of any finite y stays right, as it includes that the simulation succeeded.

    Args:
        simulator: `simulator(n)` returns n pairs as (x, y). With `prior`, `simulator(x)` returns y.
        simulations: How many pairs to simulate up front, test rows included.
        fresh: Simulate new pairs for every step. Those drawn up front are then a pilot set.
        prior: A torch distribution, or a function `prior(n)` that returns n draws of x. With a dict
            of distributions, the simulator gets a dict of tensors, and samples are a DataFrame.
        bounds: The (low, high) that x never leaves, or such a pair for each column that has one.
            By default, the support of the prior's distributions.
        test_fraction: The share of `simulations` that training never sees.
        seed: Seeds the simulator and the split.
        standardize: False keeps x and y in their own units, as a sphere or a point set needs.
    """

    def __init__(
        self,
        simulator: Callable[..., Any],
        simulations: int = 10_000,
        fresh: bool = False,
        prior: Prior | None = None,
        bounds: Any = None,
        test_fraction: float = 0.1,
        seed: int = 0,
        standardize: bool = True,
    ) -> None:
        super().__init__(test_fraction, seed, standardize)
        if not callable(simulator):
            raise InputError(f"simulator must be a function, but got {simulator!r}.")
        if prior is not None:
            check_prior(prior)
        if simulations < 2:
            raise InputError(f"simulations must be at least 2, but got {simulations}.")
        self.simulator = simulator
        self.simulations = simulations
        self.fresh = fresh
        self.prior = prior
        self.bounds = bounds
        self.failures = 0
        """How many of `simulations` failed."""

    def load_rows(self) -> RawRows:
        rows = self.simulate(self.simulations, 0, "simulations")
        self.failures = self.simulations - len(rows.x)
        if self.failures:
            warnings.warn(f"{self._failures_in_words()}.", stacklevel=2)
        return rows

    def fit_encodings(self, rows: RawRows) -> Encodings:
        bounds = prior_bounds(self.prior) if self.bounds is None else self.bounds
        if isinstance(self.prior, Mapping) and isinstance(self.bounds, Mapping):
            bounds = {**cast(dict[str, Any], prior_bounds(self.prior)), **self.bounds}
        return fit_encoding(rows.x, bounds=bounds), fit_encoding(rows.y, given=True)

    def summary(self) -> list[str]:
        lines = super().summary() + ["Every step trains on new simulations"] * self.fresh
        return lines + [self._failures_in_words()] * bool(self.failures)

    def _failures_in_words(self) -> str:
        return (
            f"{self.failures:,} of {self.simulations:,} simulations gave NaN or infinity in y, "
            "and are left out"
        )

    def batch(self, step: int, index: Tensor | None = None) -> Rows:
        """With `fresh`, new rows: `index` then gives only their shape."""
        if not self.fresh:
            return super().batch(step, index)
        index = self._random_rows(step) if index is None else index
        x, y = (part.unflatten(0, index.shape) for part in self._fresh_rows(index.numel(), step))
        return Rows(x, y, index)

    def _fresh_rows(self, n: int, step: int) -> list[Tensor]:
        """Encoded x and y. A failure is replaced by a new x, as trying its own again would bias."""
        success, found = 1 - self.failures / self.simulations, []
        for call in range(MOST_CALLS):
            stream = f"fresh {call}" if call else "fresh"
            rows = self.simulate(math.ceil(n / success), step, stream, least=0)
            found.append(self.encode(rows, step, stream)[:2])
            if sum(len(x) for x, _ in found) >= n:
                return [torch.cat(parts)[:n] for parts in zip(*found, strict=True)]
        raise InputError(f"At step {step:,}, far more simulations fail than did before training.")

    def simulate(self, n: int, step: int, stream: str, least: int = 2) -> RawRows:
        """Those of `n` pairs that succeed. They depend on the seed, `step` and `stream` alone."""
        with seeded_globals(stream_seed(self.seed, step, stream)):
            if self.prior is None:
                pair = self._pairs(n)
            else:
                x, parameters = draw_prior(self.prior, n)
                pair = x, self.simulator(parameters)
        if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[1] is None:
            raise InputError(
                "simulator(n) must return the pair (x, y). With a prior, simulator(x) returns y."
            )
        rows = pair_rows(*pair)
        if len(rows.x) != n:
            raise InputError(f"The simulator was asked for {n:,} rows but gave {len(rows.x):,}.")
        failed = _non_finite(rows.y)
        if (broken := _non_finite(rows.x) & ~failed).any():
            raise _refusal(rows, "x", broken)
        if not failed.any():
            return rows
        if (~failed).sum() < least:
            raise _refusal(rows, "y", failed)
        return rows.take(torch.from_numpy(np.flatnonzero(~failed)))

    def _pairs(self, n: int) -> Any:
        try:
            return self.simulator(n)
        except (TypeError, AttributeError) as error:
            error.add_note(f"lgan called simulator({n}). One that takes x needs a prior too.")
            raise


class SbibmDataModule(SimulatorDataModule):
    """A task of the sbibm benchmark. All `simulations` train, and 1,000 more are the test rows.

    Args:
        task: two_moons, gaussian_mixture, gaussian_linear or slcp.
        simulations: The budget of simulations to train on.
        fresh: Simulate new pairs for every step.
        seed: Seeds the simulator.
    """

    def __init__(
        self, task: str = "two_moons", simulations: int = 10_000, fresh: bool = False, seed: int = 0
    ) -> None:
        if task not in SBIBM_TASKS:
            raise InputError(f"Unknown task {task!r}. Choose from {', '.join(SBIBM_TASKS)}.")
        super().__init__(self._run, simulations, fresh, bounds=SBIBM_BOUNDS.get(task), seed=seed)
        self.task = task

    def load_test_rows(self) -> RawRows:
        return self.simulate(SBIBM_TEST_ROWS, 0, "test simulations")

    def _run(self, n: int) -> tuple[Tensor, Tensor]:
        return SBIBM_TASKS[self.task](n, torch.default_generator)


def _non_finite(values: Any) -> np.ndarray:
    """Whether each row has NaN or infinity."""
    if is_table(values):
        bad = values.isna() | values.isin([np.inf, -np.inf])
    elif isinstance(values, Tensor):
        bad = ~values.isfinite()
    else:
        bad = ~np.isfinite(values) if values.dtype.kind in "fc" else np.zeros(len(values), bool)
    return np.asarray(np.asarray(bad).reshape(len(values), -1).any(axis=1))


def _refusal(rows: RawRows, name: str, bad: np.ndarray) -> InputError:
    first = np.asarray(rows.take(torch.tensor([bad.argmax()])).x).ravel()[:8].tolist()
    return InputError(
        f"The simulator gave NaN or infinity in {name} for {bad.sum():,} of {len(bad):,} rows, "
        f"first at x = {first}. Fix it there, or narrow the prior."
    )
