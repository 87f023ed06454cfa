"""The divergence and the metrics, as functions and as torchmetrics classes, beside their peers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from geomloss import SamplesLoss
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier
from torch import Tensor
from transport import gradient_of

from lgan import metrics, sinkhorn_divergence
from lgan.data.distributions import Spiral
from suite.measuring import Row, beside

EPS = 0.005


class Function(NamedTuple):
    own: Callable[..., Any]
    metric: type | None
    peer: Callable[..., Any]
    peer_name: str
    inputs: Callable[[int], tuple[Tensor, ...]]
    rows: int


def _clouds(rows: int) -> tuple[Tensor, Tensor]:
    return Spiral().sample(rows, 1), Spiral().sample(rows, 2)


def _draws(rows: int) -> tuple[Tensor, Tensor]:
    return torch.randn(rows, 100, 4), torch.randn(rows, 4)


def _gradient(x: Tensor, y: Tensor) -> Tensor:
    return gradient_of(lambda p, q: sinkhorn_divergence(p, q, eps=EPS), x, y)


def _geomloss(x: Tensor, y: Tensor) -> Tensor:
    return gradient_of(SamplesLoss(blur=(EPS / 2) ** 0.5, backend="tensorized"), x, y)


def _crps(samples: Tensor, truth: Tensor) -> Tensor:
    count = samples.shape[1]
    weights = (2 * torch.arange(count) - count + 1) / (count * (count - 1))
    return (samples - truth[:, None]).abs().mean() - (samples.sort(1)[0].mT @ weights).mean()


def _energy_score(samples: Tensor, truth: Tensor) -> Tensor:
    count = samples.shape[1]
    between = torch.cdist(samples, samples).mean() * count / (count - 1)
    return (samples - truth[:, None]).norm(dim=2).mean() - between / 2


def _precision_recall(samples: Tensor, real: Tensor) -> list[float]:
    def share_inside(queries: np.ndarray, points: np.ndarray) -> float:
        radii = NearestNeighbors(n_neighbors=3).fit(points).kneighbors()[0][:, -1]
        return (pairwise_distances(queries, points) <= radii).any(1).mean()

    return [share_inside(a.numpy(), b.numpy()) for a, b in ((samples, real), (real, samples))]


def _c2st(samples: Tensor, real: Tensor) -> float:
    """With sbibm's classifier."""
    rows = torch.cat([samples, real]).numpy()
    classifier = MLPClassifier([10 * rows.shape[1]] * 2, max_iter=10_000, random_state=0)
    return cross_val_score(classifier, rows, np.arange(len(rows)) < len(samples)).mean()


FUNCTIONS = {
    "divergence": Function(_gradient, None, _geomloss, "geomloss", _clouds, 400),
    "crps": Function(metrics.crps, metrics.CRPS, _crps, "torch", _draws, 1_000),
    "energy_score": Function(
        metrics.energy_score, metrics.EnergyScore, _energy_score, "torch", _draws, 1_000
    ),
    "precision_recall": Function(
        metrics.precision_recall,
        metrics.PrecisionRecall,
        _precision_recall,
        "scikit-learn",
        _clouds,
        1_000,
    ),
    "c2st": Function(metrics.c2st, metrics.C2ST, _c2st, "scikit-learn", _clouds, 1_000),
}


def measure(name: str, rows: int, interface: str) -> Row:
    function = FUNCTIONS[name]
    inputs = function.inputs(rows)

    def through_class() -> Any:
        metric = function.metric()
        metric.update(*inputs)
        return metric.compute()

    own = through_class if interface == "class" else lambda: function.own(*inputs)
    return {"peer": function.peer_name} | beside(own, lambda: function.peer(*inputs))
