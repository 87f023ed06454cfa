"""Robust regressions of a table's columns on each other, for those that others nearly determine.

A network's outputs are too noisy to place such a column, so they only correct its regression, in
units of the residual.
"""

import torch
from torch import Tensor, nn

# A regression is used if its residual is this small a part of the column's own spread.
LARGEST_RESIDUAL, SMALLEST_RESIDUAL = 0.5, 0.01
ROWS_PER_SLOPE, REWEIGHTINGS, RIDGE = 10, 4, 1e-2


class CellRegression(nn.Module):
    """Of each drawn column: in mode 0 on the earlier columns, and in mode 1 on all the others."""

    slopes: Tensor
    intercepts: Tensor
    residuals: Tensor

    def __init__(self, drawn: int, columns: int) -> None:
        super().__init__()
        self.register_buffer("slopes", torch.zeros(2, drawn, columns))
        self.register_buffer("intercepts", torch.zeros(2, drawn, 1))
        self.register_buffer("residuals", torch.ones(2, drawn, 1))

    def fit(self, values: Tensor, is_ordered: Tensor) -> None:
        """Both are (columns, rows). A column is fitted on the rows where its cell is ordered."""
        columns = torch.arange(len(values))
        for at in range(self.slopes.shape[1]):
            own = values[:, is_ordered[at]].double()
            for mode, is_used in enumerate([columns < at, columns != at]):
                if own.shape[1] > ROWS_PER_SLOPE * (1 + is_used.sum()):
                    weights, residual = _robust_fit(own[is_used].T, own[at])
                    if residual < LARGEST_RESIDUAL * own[at].std():
                        self.slopes[mode, at, is_used] = weights[1:].to(self.slopes)
                        self.intercepts[mode, at] = weights[0]
                        self.residuals[mode, at] = residual.clamp(min=SMALLEST_RESIDUAL)

    def forward(
        self, values: Tensor, unknown: Tensor | None, columns: slice
    ) -> tuple[Tensor, Tensor]:
        """Each column's mean and spread, from `values` (columns, rows).

        `unknown` marks the columns that are not given, whose values count only if they are earlier.
        """
        slopes, intercepts, residuals = (
            part[:, columns] for part in (self.slopes, self.intercepts, self.residuals)
        )
        mean, spread = torch.addmm(intercepts[0], slopes[0], values), residuals[0]
        if unknown is None:
            return mean, spread
        later = self.slopes[1].triu(1)[columns]
        wider = (residuals[1].square() + later.square() @ unknown).sqrt()
        other = torch.addmm(intercepts[1], slopes[1], values) - later @ (values * unknown)
        return torch.where(wider < spread, other, mean), torch.minimum(wider, spread)


def _robust_fit(inputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The intercept and slopes under a Cauchy loss, by reweighting, and a typical residual."""
    design, trust = nn.functional.pad(inputs, (1, 0), value=1.0), torch.ones_like(target)
    ridge = RIDGE * torch.eye(design.shape[1], dtype=design.dtype)
    for _ in range(REWEIGHTINGS):
        weighted = design.T * trust
        weights = torch.linalg.solve(weighted @ design + ridge, weighted @ target)
        errors = (target - design @ weights).abs()
        typical = errors.quantile(0.8).clamp(min=1e-6)
        trust = 1 / (1 + (errors / (2 * typical)).square())
    return weights, typical
