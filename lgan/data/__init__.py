"""DataModules, and the distributions and simulators behind them."""

from lgan.data.arrays import ArrayDataModule, FileDataModule
from lgan.data.base import STEPS_PER_EPOCH, DataModule, Rows
from lgan.data.distributions import GaussianMixture, Helix, Spiral, SwissRoll
from lgan.data.images import ImageDataModule
from lgan.data.layouts import mode_centres, unequal_masses
from lgan.data.sbibm import SBIBM_TASKS
from lgan.data.simulators import SbibmDataModule, SimulatorDataModule
from lgan.data.synthetic import (
    DistributionDataModule,
    HelixDataModule,
    MixtureDataModule,
    SpiralDataModule,
    SwissRollDataModule,
)

__all__ = [
    "SBIBM_TASKS",
    "STEPS_PER_EPOCH",
    "ArrayDataModule",
    "DataModule",
    "DistributionDataModule",
    "FileDataModule",
    "GaussianMixture",
    "Helix",
    "HelixDataModule",
    "ImageDataModule",
    "MixtureDataModule",
    "Rows",
    "SbibmDataModule",
    "SimulatorDataModule",
    "Spiral",
    "SpiralDataModule",
    "SwissRoll",
    "SwissRollDataModule",
    "mode_centres",
    "unequal_masses",
]
