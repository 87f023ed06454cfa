"""The learned latent of Luise et al. (2020): particles, each with Gaussian noise around it."""

import torch
from torch import Tensor, nn

from lgan.latents.base import Draws, Latent, pick
from lgan.latents.mixture import Mixture

# Gathering a noise matrix for each draw beats a loop over particles below this many entries each.
GATHERED_ENTRIES = 8192


class Particles(Latent):
    """z = position_i + noise, for a particle i picked by its weight.

    Args:
        dim: The dimension of z.
        count: The number of particles.
        noise: The standard deviation of the noise. None gives each particle its own axes, along
            which its scales are learned.
        radius: Particles stay in the ball of this radius about the origin.
    """

    weights: Tensor
    units: Tensor
    axes: Tensor

    def __init__(self, dim: int, count: int, noise: float | None, radius: float) -> None:
        super().__init__(dim, count=count, noise=noise, radius=radius)
        self.count, self.noise, self.radius = count, noise, radius
        # Each position is stored in its own unit, so that one rate suits narrow and wide modes.
        self.coordinates = nn.Parameter(torch.zeros(count, dim))
        self.register_buffer("units", torch.ones(count, 1))
        self.register_buffer("weights", torch.full((count,), 1 / count))
        if noise is None:
            self.log_scales = nn.Parameter(torch.zeros(count, dim))
            self.register_buffer("axes", torch.eye(dim).repeat(count, 1, 1))

    @classmethod
    @torch.no_grad()
    def from_mixture(cls, mixture: Mixture, noise: float | None, radius: float) -> "Particles":
        count, dim = mixture.means.shape
        particles = cls(dim, count, noise, radius)
        variances, directions = torch.linalg.eigh(mixture.covariances)
        particles.weights.copy_(mixture.weights)
        particles.units.copy_(variances.mean(1, keepdim=True).sqrt())
        particles.coordinates.copy_(mixture.means / particles.units)
        if noise is None:
            # The widest axes come first, where stratified draws are the most even.
            particles.axes.copy_((directions * variances.sqrt()[:, None]).mT.flip(1))
        particles.confine()
        return particles

    @property
    def positions(self) -> Tensor:
        return self.coordinates * self.units

    def around(self, chosen: Tensor, normals: Tensor) -> Tensor:
        """Draws (len(chosen), count, dim) around the chosen particles."""
        # index_select's gradient adds in a fixed order on the CPU. That of indexing does not.
        centres = self.positions.index_select(0, chosen)[:, None]
        if self.noise is not None:
            return centres + normals * (self.noise * self.temperature)
        scales = self.log_scales.index_select(0, chosen).exp()[:, None] * self.temperature
        return torch.baddbmm(centres, normals * scales, self.axes.index_select(0, chosen))

    def forward(self, draws: Draws, y: Tensor | None = None) -> Tensor:
        chosen = pick(self.weights, draws.uniforms[..., 0].flatten())
        normals = draws.normals.flatten(0, 1)
        if (
            self.noise is not None
            or torch.compiler.is_exporting()
            or len(chosen) * self.dim**2 <= GATHERED_ENTRIES * self.count
        ):
            return self.around(chosen, normals[:, None]).view_as(draws.normals)
        # The normals are independent of the choice, but each must stay with its own draw.
        order = chosen.argsort(stable=True)
        groups = normals[order].split(chosen.bincount(minlength=self.count).tolist())
        factors = self.axes * (self.log_scales.exp() * self.temperature)[..., None]
        z = torch.cat(list(map(torch.addmm, self.positions, groups, factors)))
        return torch.empty_like(z).index_copy(0, order, z).view_as(draws.normals)

    @torch.no_grad()
    def confine(self) -> None:
        self.coordinates /= (self.positions.norm(dim=1, keepdim=True) / self.radius).clamp_(min=1)
