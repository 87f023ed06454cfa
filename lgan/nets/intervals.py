"""Indicators of the few intervals of a condition in which x departs from a smooth trend.

A network learns smooth functions first, and overfits before it finds a jump, such as a tax
threshold or a code among amounts. Trees find those at once, and so does this search.
"""

import math

import torch
from torch import Tensor, nn

SEARCHED_ROWS, SEARCHED_COLUMNS, KNOTS = 30_000, 200, 128
FEWEST_ROWS, RIDGE = 5, 1e-3
# Over the squared z-score that the best of all the candidates has by chance.
MARGIN = 2.0


class Intervals(nn.Module):
    """Maps y (rows, y_dim) to `count` centred indicators. Those that aren't found stay zero."""

    columns: Tensor
    ends: Tensor
    shares: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("columns", torch.zeros(count, dtype=torch.int64))
        self.register_buffer("ends", torch.zeros(2, count))
        self.register_buffer("shares", torch.zeros(count))

    def forward(self, y: Tensor) -> Tensor:
        values = y.index_select(1, self.columns)
        return ((self.ends[0] < values) & (values <= self.ends[1])).to(y) - self.shares

    def fit(self, x: Tensor, y: Tensor) -> None:
        """Matching pursuit on the residuals of x (rows, outputs), while an interval is clear."""
        x, y = x[:SEARCHED_ROWS].double(), y[:SEARCHED_ROWS]
        knots = {at: found for at, own in enumerate(y.T) if len(found := _knots(own)) > 3}
        knots = dict(list(knots.items())[:SEARCHED_COLUMNS])
        if not knots:
            return
        residuals = _residuals(x, y.double(), list(knots))
        bins = {at: torch.bucketize(y[:, at].contiguous(), own) for at, own in knots.items()}
        least = 2 * math.log(x.shape[1] * sum(len(own) ** 2 / 4 for own in knots.values())) + MARGIN
        for place in range(len(self.columns)):
            runs = ((*_best_run(residuals, bins[at], len(knots[at])), at) for at in knots)
            score, low, high, at = max(runs)
            if score < least:
                return
            inside = (low < bins[at]) & (bins[at] <= high)
            residuals[inside] -= residuals[inside].mean(0)
            residuals -= residuals.mean(0)
            self.columns[place], self.ends[:, place] = at, knots[at][[low, high]]
            self.shares[place] = inside.double().mean()


def _knots(values: Tensor) -> Tensor:
    """Between values, so that none is stored. A repeated value gets a bin to itself."""
    distinct, counts = values.unique(return_counts=True)
    weights = counts.double().sqrt().cumsum(0)[:-1]
    is_last = (weights * KNOTS // weights[-1:]).diff(
        prepend=weights.new_zeros(1)[: len(weights)]
    ) > 0
    below = counts.cumsum(0)[:-1]
    is_inner = (below >= FEWEST_ROWS) & (below <= len(values) - FEWEST_ROWS)
    between = ((distinct[:-1] + distinct[1:]) / 2)[is_last & is_inner]
    return torch.cat([between.new_tensor([-math.inf]), between, between.new_tensor([math.inf])])


def _residuals(x: Tensor, y: Tensor, numbers: list[int]) -> Tensor:
    """Of a ridge regression on y and on smooth bends of its numbers, with unit variance."""
    bent = y[:, numbers].tanh()
    design = torch.cat([y.asinh(), bent**2, bent**3], 1)
    design, x = design - design.mean(0), x - x.mean(0)
    ridge = RIDGE * len(x) * torch.eye(design.shape[1], dtype=design.dtype)
    residuals = x - design @ torch.linalg.solve(design.T @ design + ridge, design.T @ x)
    return residuals / residuals.std(0).clamp(min=1e-9)


def _best_run(residuals: Tensor, bins: Tensor, count: int) -> tuple[float, int, int]:
    """The run of bins, past the first number and up to the second, with the clearest mean."""
    parts = torch.cat([torch.ones_like(residuals[:, :1]), residuals], 1)
    sums = parts.new_zeros(count, parts.shape[1]).index_add_(0, bins, parts).cumsum(0)
    inside = sums - sums[:, None]
    rows = inside[..., 0]
    is_usable = (rows >= FEWEST_ROWS) & (rows <= len(bins) - FEWEST_ROWS)
    scores = inside[..., 1:].square().amax(-1) / (rows * (1 - rows / len(bins)))
    best = scores.where(is_usable, 0).flatten().max(0)
    return float(best.values), *divmod(int(best.indices), count)
