"""DataModules that draw their rows from a simulator."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lgan.data.base import DataModule, Rows
from lgan.data.raw import RawRows, pair_rows
from lgan.data.sbibm import SBIBM_BOUNDS, SBIBM_TASKS
from lgan.data.seeding import seeded_globals
from lgan.data.splitting import Encodings
from lgan.encoding import fit_encoding
from lgan.encoding.tabular import is_table
from lgan.errors import InputError
from lgan.randomness import stream_seed

SBIBM_TEST_ROWS = 1_000


class SimulatorDataModule(DataModule):
    """Pairs of parameters x and measurements y from your own simulator.

    The global generators of NumPy, torch and `random` are seeded around each call and restored
    after it, so a simulator that draws from them is reproducible.

    Args:
        simulator: `simulator(n)` returns n pairs as (x, y). With `prior`, `simulator(x)` returns y.
        simulations: How many pairs to simulate up front, test rows included.
        fresh: Simulate new pairs for every step. Those drawn up front are then a pilot set.
        prior: `prior(n)` returns n draws of x.
        bounds: The (low, high) that x never leaves, or such a pair for each column that has one.
        test_fraction: The share of `simulations` that training never sees.
        seed: Seeds the simulator and the split.
        standardize: False keeps x and y in their own units, as a sphere or a point set needs.
    """

    def __init__(
        self,
        simulator: Callable[..., Any],
        simulations: int = 10_000,
        fresh: bool = False,
        prior: Callable[..., Any] | None = None,
        bounds: Any = None,
        test_fraction: float = 0.1,
        seed: int = 0,
        standardize: bool = True,
    ) -> None:
        super().__init__(test_fraction, seed, standardize)
        if not callable(simulator):
            raise InputError(f"simulator must be a function, but got {simulator!r}.")
        if not (prior is None or callable(prior)):
            raise InputError(
                f"prior must be a function of n, not a {type(prior).__name__}. For a torch "
                "distribution, that is lambda n: distribution.sample((n,))."
            )
        if simulations < 2:
            raise InputError(f"simulations must be at least 2, but got {simulations}.")
        self.simulator = simulator
        self.simulations = simulations
        self.fresh = fresh
        self.prior = prior
        self.bounds = bounds

    def load_rows(self) -> RawRows:
        return self.simulate(self.simulations, 0, "simulations")

    def fit_encodings(self, rows: RawRows) -> Encodings:
        return fit_encoding(rows.x, bounds=self.bounds), fit_encoding(rows.y, given=True)

    def summary(self) -> list[str]:
        return super().summary() + ["Every step trains on new simulations"] * self.fresh

    def batch(self, step: int, index: Tensor | None = None) -> Rows:
        """With `fresh`, new rows: `index` then gives only their shape."""
        if not self.fresh:
            return super().batch(step, index)
        index = self._random_rows(step) if index is None else index
        x, y, _ = self.encode(self.simulate(index.numel(), step, "fresh"), step, "fresh")
        assert y is not None
        return Rows(x.unflatten(0, index.shape), y.unflatten(0, index.shape), index)

    def simulate(self, n: int, step: int, stream: str) -> RawRows:
        """`n` checked pairs, which depend on the seed, `step` and `stream` alone."""
        with seeded_globals(stream_seed(self.seed, step, stream)):
            pair = self._pairs(n) if self.prior is None else self._through_prior(self.prior(n))
        if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[1] is None:
            raise InputError(
                "simulator(n) must return the pair (x, y). With a prior, simulator(x) returns y."
            )
        rows = pair_rows(*pair)
        if len(rows.x) != n:
            raise InputError(f"The simulator was asked for {n:,} rows but gave {len(rows.x):,}.")
        _refuse_non_finite(rows)
        return rows

    def _pairs(self, n: int) -> Any:
        try:
            return self.simulator(n)
        except (TypeError, AttributeError) as error:
            error.add_note(f"lgan called simulator({n}). One that takes x needs a prior too.")
            raise

    def _through_prior(self, x: Any) -> tuple[Any, Any]:
        # The simulator gets a copy: one that works in place would overwrite the parameters.
        return x, self.simulator(x.clone() if isinstance(x, Tensor) else copy.copy(x))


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


def _refuse_non_finite(rows: RawRows) -> None:
    for name, values in zip("xy", rows, strict=True):
        if is_table(values):
            bad = values.isna() | values.isin([np.inf, -np.inf])
        elif isinstance(values, Tensor):
            bad = ~values.isfinite()
        elif values.dtype.kind == "f":
            bad = ~np.isfinite(values)
        else:
            continue
        if (bad := np.asarray(bad)).any():
            failed = np.flatnonzero(bad.reshape(len(values), -1).any(axis=1))
            first = np.asarray(rows.take(torch.tensor(failed[:1])).x).ravel()[:8].tolist()
            raise InputError(
                f"The simulator gave NaN or infinity in {name} for {len(failed):,} of "
                f"{len(values):,} rows, first at x = {first}. Fix it there, or narrow the prior."
            )
