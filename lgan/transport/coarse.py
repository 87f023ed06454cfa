"""Coarse spaces: a few functions on the columns, which span the Hessian's slow modes."""

from typing import Any

import torch
from torch import Tensor

from lgan.transport.protocol import Kernel, squared_norms


class Bumps:
    """A smooth partition of unity around evenly strided points. It serves in any dimension."""

    def __init__(self, kernel: Kernel, points: Tensor, count: int) -> None:
        self._kernel = kernel
        chosen = torch.linspace(0, points.shape[1] - 1, count, device=points.device).long()
        landmarks = points[:, chosen]
        distances = torch.baddbmm(squared_norms(landmarks).mT, landmarks, points.mT, alpha=-2)
        distances -= distances.amin(1, keepdim=True)
        # The gap to the next landmark sets the overlap. It holds in any dimension, unlike the
        # distance to the nearest, which concentrates.
        gap = distances.masked_fill(distances == 0, torch.inf).amin(1, keepdim=True)
        width = gap.nan_to_num(posinf=0).mean(-1, keepdim=True).clamp(min=1e-30)
        bumps = distances.mul_(-1.5 / width).clamp_(min=-25).exp2_()
        self._basis = bumps.div_(bumps.sum(1, keepdim=True))

    def restrict(self, vector: Tensor) -> Tensor:
        return torch.bmm(vector, self._basis.mT)

    def prolong(self, coefficients: Tensor) -> Tensor:
        return torch.bmm(coefficients, self._basis)

    def hessian_terms(
        self, diagonal: Tensor, scaling: Tensor, row_scale: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The Hessian in this space is the first less the second."""
        first = torch.bmm(self._basis * diagonal, self._basis.mT)
        return first, self._kernel.gram(row_scale, self._basis * scaling)


class Clusters:
    """The indicators of a truncated kernel's clusters. Thousands take one label for each point."""

    def __init__(self, kernel: Any, count: int) -> None:
        self._kernel, self._labels = kernel, kernel.clusters(count)
        self._count = int(self._labels.max()) + 1

    def restrict(self, vector: Tensor) -> Tensor:
        # Running sums in float32 would lose the digits that the slowest modes rest on.
        sums = vector.new_zeros(len(vector), 1, self._count, dtype=torch.float64)
        return sums.scatter_add_(2, self._labels, vector.double()).to(vector.dtype)

    def prolong(self, coefficients: Tensor) -> Tensor:
        return coefficients.gather(2, self._labels)

    def hessian_terms(
        self, diagonal: Tensor, scaling: Tensor, row_scale: Tensor
    ) -> tuple[Tensor, Tensor]:
        masses = self.restrict(diagonal)[:, 0]
        # A cloud of the batch may have fewer clusters than the others.
        first = masses.masked_fill_(masses == 0, 1).diag_embed()
        return first, self._kernel.cluster_gram(row_scale, scaling, self._labels)
