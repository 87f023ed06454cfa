"""DataModules over the synthetic distributions."""

from torch import Tensor

from lgan.data.base import DataModule
from lgan.data.distributions import (
    Distribution,
    GaussianMixture,
    Helix,
    Spiral,
    SpreadKind,
    SwissRoll,
)
from lgan.data.layouts import Layout, mode_centres, unequal_masses
from lgan.data.splitting import MAX_TEST_ROWS
from lgan.errors import InputError

MIN_TEST_ROWS = 1_000


class DistributionDataModule(DataModule):
    """`size` independent points that all train, and a fresh low-noise sample to test on.

    Without `standardize` the points stay in their own units, and so does an eps chosen for them.
    """

    def __init__(
        self, distribution: Distribution, size: int = 1000, standardize: bool = True, seed: int = 0
    ) -> None:
        super().__init__(seed=seed, standardize=standardize)
        if size < 2:
            raise InputError(f"size must be at least 2, but got {size}.")
        self.distribution = distribution
        self.size = size

    def load_rows(self) -> tuple[Tensor, None]:
        return self.distribution.sample(self.size, self.seed), None

    def load_test_rows(self) -> tuple[Tensor, None]:
        rows = min(max(self.size, MIN_TEST_ROWS), MAX_TEST_ROWS)
        return self.distribution.reference(rows, self.seed), None


class SpiralDataModule(DistributionDataModule):
    """Three modes along a spiral in the plane.

    Args:
        size: The number of training points.
        noise: The standard deviation of the noise added to each coordinate.
        ambient_dim: Rotate the points into this many dimensions.
        spread: The width of the modes along the curve.
        spread_is: Whether `spread` is a standard deviation or a variance.
        standardize: Centre and scale each coordinate. Without it, eps is in the data's units.
        seed: Seeds the points and the rotation.
    """

    def __init__(
        self,
        size: int = 1000,
        noise: float = 0.0,
        ambient_dim: int | None = None,
        spread: float = 0.1,
        spread_is: SpreadKind = "sd",
        standardize: bool = True,
        seed: int = 0,
    ) -> None:
        spiral = Spiral(spread, spread_is, noise, ambient_dim, seed)
        super().__init__(spiral, size, standardize, seed)


class SwissRollDataModule(DistributionDataModule):
    """Three modes on a rolled sheet in 3-D. Its options are those of `SpiralDataModule`."""

    def __init__(
        self,
        size: int = 1000,
        noise: float = 0.0,
        ambient_dim: int | None = None,
        spread: float = 0.15,
        spread_is: SpreadKind = "sd",
        standardize: bool = True,
        seed: int = 0,
    ) -> None:
        roll = SwissRoll(spread, spread_is, noise, ambient_dim, seed)
        super().__init__(roll, size, standardize, seed)


class HelixDataModule(DistributionDataModule):
    """Two even turns of a helix in 3-D. Its options are as for `SpiralDataModule`."""

    def __init__(
        self,
        size: int = 1000,
        noise: float = 0.0,
        ambient_dim: int | None = None,
        standardize: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(Helix(noise, ambient_dim, seed), size, standardize, seed)


class MixtureDataModule(DistributionDataModule):
    """A mixture of round Gaussians. Its other options are as for `SpiralDataModule`.

    Args:
        layout: line (1-D, 3 modes), four, ring (8 modes) or grid (5 x 5).
        side: The number of modes on the line, around the ring, or along a side of the grid.
        spacing: The distance between neighbouring modes.
        spread: The width of each mode.
        smallest_mass: Make the masses unequal, rising evenly from this one.
    """

    def __init__(
        self,
        layout: Layout = "grid",
        size: int = 1000,
        side: int | None = None,
        spacing: float = 1.0,
        spread: float = 0.05,
        spread_is: SpreadKind = "sd",
        smallest_mass: float | None = None,
        noise: float = 0.0,
        ambient_dim: int | None = None,
        standardize: bool = True,
        seed: int = 0,
    ) -> None:
        centres, masses = mode_centres(layout, side, spacing), None
        if smallest_mass is not None:
            masses = unequal_masses(len(centres), smallest_mass, seed)
        mixture = GaussianMixture(centres, spread, spread_is, masses, noise, ambient_dim, seed)
        super().__init__(mixture, size, standardize, seed)
