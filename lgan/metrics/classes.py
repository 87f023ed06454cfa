"""torchmetrics classes over the pure functions.

Each keeps rows, gathers them from all ranks, and sorts them before it computes. The result so
depends on which rows were seen, and not on how they were shared among batches or ranks.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lgan.errors import InputError
from lgan.metrics import calibration, classifier, divergence, neighbours, scores
from lgan.metrics.inputs import as_draws, as_points


class _RowMetric(Metric):
    is_differentiable = False
    full_state_update = False
    kept: tuple[str, ...] = ("rows",)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dist_sync_fn": _gather, **kwargs})
        for name in self.kept:
            self.add_state(name, default=[], dist_reduce_fx="cat")

    def _keep_clouds(self, *clouds: Tensor | None) -> None:
        for name, cloud in zip(self.kept, clouds, strict=True):
            if cloud is not None and len(cloud):
                getattr(self, name).append(as_points(cloud).clone())

    def _sorted(self, name: str = "rows") -> Tensor:
        if not len(getattr(self, name)):
            raise InputError(f"{type(self).__name__} has no {name} yet. Pass some to update.")
        rows = dim_zero_cat(getattr(self, name)).cpu()
        # Any fixed order will do, and that of the rows' bytes takes one sort however wide they are.
        matrix = np.ascontiguousarray(rows.reshape(len(rows), -1).numpy())
        return rows[np.argsort(matrix.view(f"V{matrix[0].nbytes}").ravel())]


class SinkhornDivergence(_RowMetric):
    """`sinkhorn_with_floor`. Computes a dict of `divergence` and `floor`."""

    higher_is_better = False
    kept = ("samples", "real", "second")
    second: list[Tensor]

    def __init__(self, eps: float | None = None, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.eps = eps
        self.seed = seed

    def update(self, samples: Tensor, real: Tensor, second: Tensor | None = None) -> None:
        self._keep_clouds(samples, real, second)

    def compute(self) -> dict[str, Tensor]:
        second = self._sorted("second") if len(self.second) else None
        clouds = self._sorted("samples"), self._sorted("real"), second
        return divergence.sinkhorn_with_floor(*clouds, self.eps, self.seed)._asdict()


class PrecisionRecall(_RowMetric):
    """`precision_recall`. Computes a dict of `precision` and `recall`."""

    higher_is_better = True
    kept = ("samples", "real")

    def __init__(self, k: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.k = k

    def update(self, samples: Tensor, real: Tensor) -> None:
        self._keep_clouds(samples, real)

    def compute(self) -> dict[str, Tensor]:
        samples, real = map(self._sorted, self.kept)
        return neighbours.precision_recall(samples, real, self.k)._asdict()


class CopyRate(_RowMetric):
    """`copy_rate`. Pass each training and held-out row once, on one rank."""

    kept = ("samples", "training_rows", "held_out_rows")

    def update(
        self, samples: Tensor, train: Tensor | None = None, held_out: Tensor | None = None
    ) -> None:
        self._keep_clouds(samples, train, held_out)

    def compute(self) -> Tensor:
        return neighbours.copy_rate(*map(self._sorted, self.kept))


class C2ST(_RowMetric):
    """`c2st`."""

    kept = ("samples", "reference")

    def __init__(self, seed: int = 0, steps: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.steps = steps

    def update(self, samples: Tensor, reference: Tensor) -> None:
        self._keep_clouds(samples, reference)

    def compute(self) -> Tensor:
        samples, reference = map(self._sorted, self.kept)
        return classifier.c2st(samples, reference, self.seed, self.steps)


class _ConditionalMetric(_RowMetric):
    """Keeps a summary of each row of samples (rows, draws, dims), and averages by default."""

    rows: list[Tensor]

    def update(self, samples: Tensor, truth: Tensor) -> None:
        if len(samples) or len(truth):
            self.rows.append(self._summarise(samples, truth))

    def compute(self) -> Tensor:
        return self._sorted().mean()

    def _summarise(self, samples: Tensor, truth: Tensor) -> Tensor:
        raise NotImplementedError


class CRPS(_ConditionalMetric):
    """`crps`."""

    higher_is_better = False
    _summarise = staticmethod(scores.row_crps)


class EnergyScore(_ConditionalMetric):
    """`energy_score`."""

    higher_is_better = False
    _summarise = staticmethod(scores.row_energy_score)


class SpreadErrorRatio(_ConditionalMetric):
    """`spread_error_ratio`."""

    _summarise = staticmethod(scores.row_spread_and_error)

    def compute(self) -> Tensor:
        return scores.pooled_spread_ratio(self._sorted())


class IntervalCoverage(_ConditionalMetric):
    """`interval_coverage`."""

    def __init__(self, level: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.level = level

    def _summarise(self, samples: Tensor, truth: Tensor) -> Tensor:
        return calibration.row_coverage(samples, truth, self.level)


class _RandomisedMetric(_ConditionalMetric):
    """Keeps the draws themselves, as each row's random numbers must wait for the sorted order."""

    def __init__(self, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed

    def _summarise(self, samples: Tensor, truth: Tensor) -> Tensor:
        samples, truth = as_draws(samples, truth)
        return torch.cat([truth[:, None].cpu().double(), samples.cpu().double()], dim=1)

    def _samples_and_truth(self) -> tuple[Tensor, Tensor]:
        rows = self._sorted()
        return rows[:, 1:], rows[:, 0]


class CalibrationRanks(_RandomisedMetric):
    """`calibration_ranks`, for a histogram: its rows are not in the order of arrival."""

    def compute(self) -> Tensor:
        return calibration.calibration_ranks(*self._samples_and_truth(), self.seed)


class TARP(_RandomisedMetric):
    """`tarp`."""

    higher_is_better = False

    def compute(self) -> Tensor:
        return calibration.tarp(*self._samples_and_truth(), self.seed)


def _gather(rows: Tensor, group: Any = None) -> list[Tensor]:
    """The stock gather needs one dtype and one number of axes, which an empty share lacks."""
    shares: list[Any] = [None] * torch.distributed.get_world_size(group)
    torch.distributed.all_gather_object(shares, rows.cpu(), group)
    return shares
