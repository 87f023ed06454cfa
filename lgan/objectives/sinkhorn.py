"""Divergences between a whole batch of samples and one of rows."""

import math
from typing import Literal

import torch
from torch import Tensor

from lgan.objectives.base import Objective
from lgan.transport import Transport, solve
from lgan.transport.clouds import exact_arithmetic
from lgan.transport.protocol import KernelFactory
from lgan.transport.sharded import sharded_kernel

# The last batch's share in the warm start. Averaging takes out the noise of each batch's sample.
NEWEST = 0.3


class Sinkhorn(Objective):
    """The Sinkhorn divergence S_eps(mu, rho_n), solved to convergence.

    Its gradient at a sample x_j is that of the optimal potential u*, as in Algorithm 1 of Luise et
    al. (2020), so backpropagation gives that algorithm's two updates.

    Args:
        eps: The regularisation, in squared encoded units.
        rho: Makes transport unbalanced, with this weight on the marginals.
        kernel: The solver's kernel operator.
        same_rows: Whether every call has the same real rows, so that one solve can start the next.
    """

    eps: float
    warm_start: Tensor

    def __init__(
        self,
        eps: float,
        rho: float | None = None,
        kernel: KernelFactory = sharded_kernel,
        same_rows: bool = False,
    ) -> None:
        super().__init__()
        self.eps, self.rho, self.kernel, self.same_rows = eps, rho, kernel, same_rows
        self.register_buffer("warm_start", torch.empty(0))
        self._last: Transport | None = None  # It has the data's own term, while that holds.

    def loss(self, generated: Tensor, real: Tensor) -> Tensor:
        guess = self.warm_start if self.warm_start.shape[-1] == len(real) else None
        result = solve(
            generated.flatten(1),
            real.flatten(1),
            self.eps,
            rho=self.rho,
            warm_start=guess,
            cache=self._last,
            kernel=self.kernel,
        )
        value, self._last = result.checked_value(), result.detach()
        if self.same_rows and self.training:
            new = result.y_guess
            self.warm_start = new if guess is None else guess.to(new).lerp(new, NEWEST)
        return value


class Geomloss(Objective):
    """geomloss's Sinkhorn divergence or an MMD, scaled so that eps means what it does in lgan."""

    def __init__(
        self,
        name: Literal["geomloss", "energy", "gaussian", "laplacian"],
        eps: float | None,
        p: int = 2,
        rho: float | None = None,
    ) -> None:
        super().__init__()
        self.name, self.eps, self.p, self.rho = name, eps, p, rho

    def loss(self, generated: Tensor, real: Tensor) -> Tensor:
        from geomloss import SamplesLoss

        if self.name == "geomloss":
            # geomloss's cost is |x - y|^p / p, and its blur and reach are lengths.
            blur, reach = (v and (v / self.p) ** (1 / self.p) for v in (self.eps, self.rho))
            loss = SamplesLoss("sinkhorn", p=self.p, blur=blur, reach=reach, backend="tensorized")
        else:
            loss = SamplesLoss(self.name, blur=math.sqrt((self.eps or 0) / 2), backend="tensorized")
        differentiate = torch.is_grad_enabled()
        # The outer context also restores the grad mode, which geomloss leaves switched on.
        with exact_arithmetic(generated.device), torch.set_grad_enabled(differentiate):
            centre = real.flatten(1).mean(0)
            value = loss(generated.flatten(1) - centre, real.flatten(1) - centre)
            value = value * (self.p if self.name == "geomloss" else 1)
        return value if differentiate else value.detach()
