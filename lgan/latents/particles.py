"""The learned latent of Luise et al. (2020): particles, each with Gaussian noise around it."""

import torch
from torch import Tensor, nn

from lgan.latents.base import Draws, Latent, pick
from lgan.latents.mixture import Mixture

# Gathering a noise matrix for each draw beats a loop over particles below this many entries each.
GATHERED_ENTRIES = 8192
# Only a diverging optimiser widens a particle so much, and its noise would soon be infinite.
LARGEST_LOG_SCALE = 5.0


class Particles(Latent):
    """z = position_i + noise, for a particle i picked by its weight.

    Args:
        dim: The dimension of z.
        count: The number of particles.
        noise: The standard deviation of the noise. None gives each particle its own axes, along
            which its scales are learned.
        radius: Particles stay in the ball of this radius about the origin.
        framed: Follow z by its noise, in units of the particle's size. Bending a particle to fit a
            curve is a smooth function of the two together, but a rapid ripple in z alone.
    """

    weights: Tensor
    units: Tensor
    axes: Tensor

    def __init__(
        self, dim: int, count: int, noise: float | None, radius: float, framed: bool = False
    ) -> None:
        super().__init__(dim, count=count, noise=noise, radius=radius, framed=framed)
        self.count, self.noise, self.radius, self.framed = count, noise, radius, framed
        self.output_dim = 2 * dim if framed else dim
        # Each position is stored in its own unit, so that one rate suits narrow and wide modes.
        self.coordinates = nn.Parameter(torch.zeros(count, dim))
        self.register_buffer("units", torch.ones(count, 1))
        self.register_buffer("weights", torch.full((count,), 1 / count))
        if noise is None:
            self.log_scales = nn.Parameter(torch.zeros(count, dim))
            self.register_buffer("axes", torch.eye(dim).repeat(count, 1, 1))

    @classmethod
    @torch.no_grad()
    def from_mixture(
        cls, mixture: Mixture, noise: float | None, radius: float, framed: bool
    ) -> "Particles":
        count, dim = mixture.means.shape
        particles = cls(dim, count, noise, radius, framed)
        particles.weights.copy_(mixture.weights)
        particles.units.copy_(mixture.covariances.diagonal(dim1=1, dim2=2).mean(1, True).sqrt())
        particles.coordinates.copy_(mixture.means / particles.units)
        if noise is None:
            particles.axes.copy_(mixture.axes())
        particles.confine()
        return particles

    @property
    def positions(self) -> Tensor:
        return self.coordinates * self.units

    def as_mixture(self) -> Mixture:
        """The law of z. With one fixed noise, each particle has the width of its rows instead."""
        factors = (
            self.axes * self.log_scales.exp()[..., None]
            if self.noise is None
            else self.units[..., None] * torch.eye(self.dim).to(self.units)
        )
        parts = self.weights, self.positions, factors.double().mT @ factors.double()
        return Mixture(*(part.detach().cpu().double() for part in parts))

    def assigned(self, draws: Draws, y: Tensor | None, assignments: Tensor) -> Tensor:
        return self._around(assignments, draws.normals)

    def _around(self, chosen: Tensor, normals: Tensor) -> Tensor:
        if self.noise is not None:
            return self._placed(chosen, normals * self.noise)
        # index_select's gradient adds in a fixed order on the CPU. That of indexing does not.
        scales = self.log_scales.index_select(0, chosen).exp()[:, None]
        return self._placed(chosen, (normals * scales) @ self.axes.index_select(0, chosen))

    def _placed(self, chosen: Tensor, noise: Tensor) -> Tensor:
        noise = noise * self.temperature
        z = self.positions.index_select(0, chosen)[:, None] + noise
        if not self.framed:
            return z
        return torch.cat([z, noise / (2 * self.units.index_select(0, chosen)[:, None])], -1)

    def forward(self, draws: Draws, y: Tensor | None = None) -> Tensor:
        chosen = pick(self.weights, draws.uniforms[..., 0].flatten())
        normals = draws.normals.flatten(0, 1)
        if (
            self.noise is not None
            or torch.compiler.is_exporting()
            or len(chosen) * self.dim**2 <= GATHERED_ENTRIES * self.count
        ):
            z = self._around(chosen, normals[:, None])
        else:
            order = chosen.argsort(stable=True)
            groups = normals[order].split(chosen.bincount(minlength=self.count).tolist())
            factors = self.axes * self.log_scales.exp()[..., None]
            noise = torch.cat(list(map(torch.mm, groups, factors)))
            z = self._placed(chosen, torch.empty_like(noise).index_copy(0, order, noise)[:, None])
        return z.view(*draws.normals.shape[:2], self.output_dim)

    @torch.no_grad()
    def confine(self) -> None:
        excess = self.positions.norm(dim=1, keepdim=True) / self.radius
        self.coordinates.div_(excess.clamp_(min=1))
        if self.noise is None:
            self.log_scales.clamp_(max=LARGEST_LOG_SCALE)
