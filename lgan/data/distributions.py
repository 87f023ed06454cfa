"""Synthetic distributions whose truth is known: three manifolds, and Gaussian mixtures.

The spiral and the swiss roll follow Appendix F of Luise, Pontil and Ciliberto, "Generalization
Properties of Optimal Transport GANs with Latent Distribution Learning". Every distribution is a
map from the unit cube, so that one piece of code gives both random and quasi-random samples.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from lgan.errors import InputError
from lgan.randomness import random_stream, stream_seed

SpreadKind = Literal["sd", "variance"]

MAX_AMBIENT_DIM = 20_000  # Sobol sequences end at 21,201 dimensions.
CURVE_SEGMENTS = 2048
DISTANCES_PER_CHUNK = 2**20


class Distribution(ABC):
    """A shape, rotated into `ambient_dim` dimensions, plus Gaussian noise of sd `noise` in each.

    `seed` chooses the rotation. Samples have seeds of their own.
    """

    def __init__(
        self, latent_dim: int, native_dim: int, noise: float, ambient_dim: int | None, seed: int
    ) -> None:
        self.latent_dim = latent_dim
        self.dim = native_dim if ambient_dim is None else ambient_dim
        self.noise = noise
        if not 0 <= noise < math.inf:
            raise InputError(f"noise is a standard deviation of 0 or more, but got {noise}.")
        if not native_dim <= self.dim <= MAX_AMBIENT_DIM:
            raise InputError(
                f"ambient_dim must be from {native_dim} to {MAX_AMBIENT_DIM}, but got {self.dim}."
            )
        self._basis = torch.eye(self.dim, native_dim, dtype=torch.float64)
        if self.dim > native_dim:
            self._basis.normal_(generator=random_stream(seed, 0, "embedding"))
            self._basis = torch.linalg.qr(self._basis).Q

    @abstractmethod
    def _from_cube(self, uniforms: Tensor) -> Tensor:
        """Points in native coordinates, from `latent_dim` uniform numbers each."""

    @abstractmethod
    def _squared_distance(self, points: Tensor) -> Tensor:
        """`distance` squared, in native coordinates."""

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """`n` independent points."""
        generator = random_stream(seed, 0, "distribution sample")
        latent = torch.rand(n, self.latent_dim, generator=generator, dtype=torch.float64)
        jitter = torch.rand(n, self._noise_dim, generator=generator, dtype=torch.float64)
        return self._points(torch.cat([latent, jitter], dim=1))

    def reference(self, n: int, seed: int = 0) -> Tensor:
        """`n` points with far less sampling noise than `sample`, in random order.

        The first uniform number picks the mode, and is stratified, so that every mode gets its
        share to within two points. The others are a scrambled Sobol sequence.
        """
        generator = random_stream(seed, 0, "distribution reference")
        columns = [(torch.arange(n) + torch.rand(n, generator=generator).double())[:, None] / n]
        if others := self.latent_dim + self._noise_dim - 1:
            sobol = torch.quasirandom.SobolEngine(others, True, stream_seed(seed, 0, "sobol"))
            columns.append(sobol.draw(n, dtype=torch.float64))
        return self._points(torch.cat(columns, dim=1)[torch.randperm(n, generator=generator)])

    def distance(self, points: Tensor) -> Tensor:
        """Each point's distance to the noiseless manifold, or to the nearest mode's centre."""
        points = torch.as_tensor(points).detach().cpu().double()
        if points.ndim != 2 or points.shape[1] != self.dim:
            raise InputError(f"points must have shape (n, {self.dim}), not {tuple(points.shape)}.")
        native = points @ self._basis
        outside = (points - native @ self._basis.T).square().sum(dim=1)
        chunks = native.split(DISTANCES_PER_CHUNK // CURVE_SEGMENTS)
        inside = torch.cat([self._squared_distance(chunk) for chunk in chunks])
        return (inside + outside).sqrt().float()

    @property
    def _noise_dim(self) -> int:
        return self.dim if self.noise else 0

    def _points(self, uniforms: Tensor) -> Tensor:
        points = self._from_cube(uniforms[:, : self.latent_dim]) @ self._basis.T
        if self.noise:
            points += self.noise * _normal_quantile(uniforms[:, self.latent_dim :])
        return points.float()


class Spiral(Distribution):
    """(t sin 2 pi t, t cos 2 pi t), where t mixes three Gaussians at 0.1, 0.7 and 0.9."""

    def __init__(
        self,
        spread: float = 0.1,
        spread_is: SpreadKind = "sd",
        noise: float = 0.0,
        ambient_dim: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(1, 2, noise, ambient_dim, seed)
        self.sd = _standard_deviation(spread, spread_is)
        self._means = torch.tensor([0.1, 0.7, 0.9], dtype=torch.float64)

    @staticmethod
    def _curve(t: Tensor) -> Tensor:
        return torch.stack([t * torch.sin(math.tau * t), t * torch.cos(math.tau * t)], dim=1)

    def _from_cube(self, uniforms: Tensor) -> Tensor:
        mode, uniforms = _pick_mode(uniforms, torch.ones_like(self._means))
        return self._curve(self._means[mode] + self.sd * _normal_quantile(uniforms[:, 0]))

    def _squared_distance(self, points: Tensor) -> Tensor:
        # The curve has no end. Cut it where fewer than one point in a million lies beyond.
        reach = 5 * self.sd
        start, end = float(self._means[0]) - reach, float(self._means[-1]) + reach
        return _squared_distance_to_curve(points, self._curve, start, end)


class SwissRoll(Distribution):
    """(u cos 2 pi u, v, u sin 2 pi u), where (u, v) mixes three Gaussians cut to [0, 1]^2."""

    def __init__(
        self,
        spread: float = 0.15,
        spread_is: SpreadKind = "sd",
        noise: float = 0.0,
        ambient_dim: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(2, 3, noise, ambient_dim, seed)
        self.sd = _standard_deviation(spread, spread_is)
        self._means = torch.tensor([[0.4, 0.4], [0.2, 0.8], [0.8, 0.5]], dtype=torch.float64)

    @staticmethod
    def _section(u: Tensor) -> Tensor:
        return torch.stack([u * torch.cos(math.tau * u), u * torch.sin(math.tau * u)], dim=1)

    def _from_cube(self, uniforms: Tensor) -> Tensor:
        below = torch.special.ndtr(-self._means / self.sd)
        inside = torch.special.ndtr((1 - self._means) / self.sd) - below
        # The mixture is cut as a whole, so a mode weighs what it keeps inside the square.
        mode, uniforms = _pick_mode(uniforms, inside.prod(dim=1))
        offsets = _normal_quantile(below[mode] + inside[mode] * uniforms)
        u, v = (self._means[mode] + self.sd * offsets).unbind(dim=1)
        section = self._section(u)
        return torch.stack([section[:, 0], v, section[:, 1]], dim=1)

    def _squared_distance(self, points: Tensor) -> Tensor:
        past_edge = points[:, 1] - points[:, 1].clamp(0, 1)
        return _squared_distance_to_curve(points[:, ::2], self._section, 0, 1) + past_edge**2


class Helix(Distribution):
    """(cos 4 pi t, sin 4 pi t, 2 t - 1) for t uniform on [0, 1]: two turns that fill [-1, 1]^3.

    The paper gives no formula for its helix, so this one is lgan's choice.
    """

    def __init__(self, noise: float = 0.0, ambient_dim: int | None = None, seed: int = 0) -> None:
        super().__init__(1, 3, noise, ambient_dim, seed)

    @staticmethod
    def _curve(t: Tensor) -> Tensor:
        angle = 2 * math.tau * t
        return torch.stack([angle.cos(), angle.sin(), 2 * t - 1], dim=1)

    def _from_cube(self, uniforms: Tensor) -> Tensor:
        return self._curve(uniforms[:, 0])

    def _squared_distance(self, points: Tensor) -> Tensor:
        return _squared_distance_to_curve(points, self._curve, 0, 1)


class GaussianMixture(Distribution):
    """Round Gaussians of one width. `masses` are equal unless given, and need not sum to 1."""

    def __init__(
        self,
        centres: Tensor | Sequence[Sequence[float]],
        spread: float = 0.05,
        spread_is: SpreadKind = "sd",
        masses: Tensor | Sequence[float] | None = None,
        noise: float = 0.0,
        ambient_dim: int | None = None,
        seed: int = 0,
    ) -> None:
        self._means = torch.as_tensor(centres, dtype=torch.float64)
        if self._means.ndim != 2 or not self._means.numel():
            raise InputError(f"centres must be (modes, dims), not {tuple(self._means.shape)}.")
        modes, dim = self._means.shape
        super().__init__(dim, dim, noise, ambient_dim, seed)
        weights = torch.as_tensor([1] * modes if masses is None else masses, dtype=torch.float64)
        if weights.shape != (modes,) or not (weights.isfinite() & (weights > 0)).all():
            raise InputError(f"masses must be {modes} positive numbers, one for each mode.")
        self.sd = _standard_deviation(spread, spread_is)
        self.masses = weights / weights.sum()
        self.centres = (self._means @ self._basis.T).float()

    def _from_cube(self, uniforms: Tensor) -> Tensor:
        mode, uniforms = _pick_mode(uniforms, self.masses)
        return self._means[mode] + self.sd * _normal_quantile(uniforms)

    def _squared_distance(self, points: Tensor) -> Tensor:
        return torch.cdist(points, self._means).amin(dim=1).square()


def _standard_deviation(spread: float, spread_is: SpreadKind) -> float:
    if spread_is not in ("sd", "variance"):
        raise InputError(f"spread_is must be 'sd' or 'variance', but got {spread_is!r}.")
    if not 0 < spread < math.inf:
        raise InputError(f"spread must be positive, but got {spread}.")
    return spread if spread_is == "sd" else math.sqrt(spread)


def _normal_quantile(uniforms: Tensor) -> Tensor:
    return torch.special.ndtri(uniforms.clamp(1e-12, 1 - 1e-12))


def _pick_mode(uniforms: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Choose modes by the first column, and stretch what is left of it back to [0, 1]."""
    masses = weights / weights.sum()
    starts = masses.cumsum(dim=0) - masses
    mode = torch.searchsorted(starts[1:], uniforms[:, 0].contiguous(), right=True)
    within = (uniforms[:, 0] - starts[mode]) / masses[mode]
    return mode, torch.cat([within[:, None], uniforms[:, 1:]], dim=1)


def _squared_distance_to_curve(
    points: Tensor, curve: Callable[[Tensor], Tensor], start: float, end: float
) -> Tensor:
    """Measured to a fine polyline, whose error falls with the square of the segments' length."""
    corners = curve(torch.linspace(start, end, CURVE_SEGMENTS + 1, dtype=torch.float64))
    tails, edges = corners[:-1], corners.diff(dim=0)
    lengths = edges.square().sum(dim=1)
    along = points @ edges.T - (tails * edges).sum(dim=1)
    share = (along / lengths).clamp(0, 1)
    squared = torch.cdist(points, tails).square() - share * (2 * along - share * lengths)
    return squared.amin(dim=1).clamp_min(0)
