"""A latent is a differentiable function of plain random numbers, which are drawn apart from it."""

import inspect
import math
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lgan.errors import InputError

# Steps of a Kronecker sequence, whose every run of points is spread evenly over the unit cube.
EVEN_STEPS = (0.6180339887498949, 0.4142135623730951, 0.7320508075688772)
SOBOL_DIMENSIONS = 32


class Draws(NamedTuple):
    """Uniform numbers (rows, count, 2) for discrete choices, and normal ones (rows, count, dim)."""

    uniforms: Tensor
    normals: Tensor

    def to(self, like: Tensor) -> "Draws":
        return Draws(self.uniforms.to(like), self.normals.to(like))

    def repeated(self, rows: int) -> "Draws":
        return Draws(*(part.expand(rows, -1, -1) for part in self))

    def take(self, rows: Tensor) -> "Draws":
        return Draws(self.uniforms[rows], self.normals[rows])


def pick(weights: Tensor, uniforms: Tensor) -> Tensor:
    """The index that each uniform number selects, by the inverse distribution function."""
    bounds = weights.cumsum(-1)
    chosen = torch.searchsorted(bounds, (uniforms * bounds[..., -1:]).contiguous(), right=True)
    return chosen.clamp(max=weights.shape[-1] - 1)


class Latent(nn.Module):
    """Maps draws, and a condition where it uses one, to z (rows, count, dim).

    Attributes:
        config: The constructor's arguments.
        output_dim: The size of what the generator gets. Its first `dim` entries are z.
        temperature: Multiplies the noise. Calibration on held-out rows sets it.
    """

    temperature: Tensor

    def __init__(self, dim: int, **config: Any) -> None:
        super().__init__()
        self.output_dim = dim
        self.dim, self.config = dim, {"dim": dim, **config}
        self.register_buffer("temperature", torch.ones(()))

    def draw(self, rows: int, count: int, generator: torch.Generator | None = None) -> Draws:
        """Independent draws, made on the CPU so that every device gets the same."""
        return self._cpu_draws(rows, count, generator).to(self.temperature)

    def _cpu_draws(self, rows: int, count: int, generator: torch.Generator | None) -> Draws:
        options: dict[str, Any] = {"dtype": torch.float32, "device": "cpu"}
        if generator is not None:  # torch.export can't trace dynamic sizes with generator=None.
            options["generator"] = generator
        uniforms = torch.rand(rows, count, 2, **options)
        return Draws(uniforms, torch.randn(rows, count, self.dim, **options))

    def draw_stratified(self, rows: int, generator: torch.Generator | None = None) -> Draws:
        """One draw a row, in random order. Each has the right law, and together they spread evenly.

        The first uniform, which picks the particle, and the three leading noise coordinates form a
        randomly shifted lattice.
        """
        draws, even = self._cpu_draws(rows, 1, generator), min(self.dim, len(EVEN_STEPS))
        shift = torch.rand(even + 1, 1, generator=generator, dtype=torch.float64, device="cpu")
        order = torch.randperm(rows, generator=generator, device="cpu")
        # A NumPy call costs a fraction of torch's, and calls are most of a small batch's time.
        lattice = np.multiply.outer((1 / rows, *EVEN_STEPS[:even]), order.numpy()) + shift.numpy()
        lattice = (lattice - np.floor(lattice)).astype(np.float32)
        lattice = np.minimum(np.maximum(lattice, 1e-7), 1 - 1e-7)
        quantiles = torch.from_numpy(2 * lattice[1:] - 1).erfinv_().numpy()
        draws.uniforms.numpy()[:, 0, 0] = lattice[0]
        draws.normals.numpy()[:, 0, :even] = quantiles.T * math.sqrt(2)
        return draws.to(self.temperature)

    def draw_evenly(self, count: int, generator: torch.Generator | None = None) -> Draws:
        """One row of draws for means and quantiles: a scrambled Sobol sequence.

        Each coordinate is moved to the middle of its stratum, so no far draw rules a mean.
        """
        draws = self._cpu_draws(1, count, generator)
        uniforms = draws.uniforms.shape[-1]
        numbers, seed = torch.cat(draws, -1)[0], int(torch.randint(2**31, (), generator=generator))
        even = min(numbers.shape[1], SOBOL_DIMENSIONS)
        numbers[:, :even] = torch.quasirandom.SobolEngine(even, True, seed).draw(count)
        middles = (numbers.argsort(0).argsort(0)[None] + 0.5) / count
        normals = torch.special.ndtri(middles[..., uniforms:])
        return Draws(middles[..., :uniforms], normals).to(self.temperature)

    def forward(self, draws: Draws, y: Tensor | None = None) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must override forward.")

    def assigned(self, draws: Draws, y: Tensor | None, assignments: Tensor) -> Tensor:
        """As `forward`, from the part of the latent that each row is assigned to."""
        return self(draws, y)

    def confine(self) -> None:
        """Called after each update, to bring the parameters back inside their set."""


class FixedLatent(Latent):
    """A Gaussian of unit variance, or a uniform on a cube of side 2, centred at `mean`."""

    def __init__(
        self, dim: int, kind: Literal["gaussian", "uniform"] = "gaussian", mean: float = 0.0
    ) -> None:
        super().__init__(dim, kind=kind, mean=mean)
        self.kind, self.mean = kind, mean

    def forward(self, draws: Draws, y: Tensor | None = None) -> Tensor:
        z = draws.normals if self.kind == "gaussian" else torch.erf(draws.normals / math.sqrt(2))
        return z * self.temperature + self.mean


class NetworkLatent(Latent):
    """z = network(noise), or network(noise, y) if it takes y, for standard normal noise."""

    def __init__(self, network: nn.Module, dim: int) -> None:
        super().__init__(dim)
        self.network = network
        self._takes_y = len(inspect.signature(network.forward).parameters) > 1

    def forward(self, draws: Draws, y: Tensor | None = None) -> Tensor:
        noise = (draws.normals * self.temperature).flatten(0, 1)
        count = draws.normals.shape[1]
        given = (y.repeat_interleave(count, 0),) if y is not None and self._takes_y else ()
        z = self.network(noise, *given)
        if z.shape != noise.shape:
            raise InputError(
                f"The latent must map noise (rows, {self.dim}) to z of that shape, but gave "
                f"{tuple(z.shape)}. Set latent_dim to the size of z."
            )
        return z.view_as(draws.normals)
