"""DataModules, and the distributions and simulators behind them."""

from lgan.data.base import STEPS_PER_EPOCH, DataModule, Rows
from lgan.data.simulators import SbibmDataModule, SimulatorDataModule

__all__ = ["STEPS_PER_EPOCH", "DataModule", "Rows", "SbibmDataModule", "SimulatorDataModule"]
