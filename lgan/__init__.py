"""Optimal-transport GANs on PyTorch Lightning.

Every name loads on first use, so that `import lgan` needs neither torch nor Lightning.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lgan.api import fit as fit
    from lgan.callbacks import EpsSchedule as EpsSchedule
    from lgan.callbacks import ParticleLatent as ParticleLatent
    from lgan.data import ArrayDataModule as ArrayDataModule
    from lgan.data import DataModule as DataModule
    from lgan.data import FileDataModule as FileDataModule
    from lgan.data import ImageDataModule as ImageDataModule
    from lgan.data import SimulatorDataModule as SimulatorDataModule
    from lgan.errors import ConvergenceError as ConvergenceError
    from lgan.errors import ExtrapolationWarning as ExtrapolationWarning
    from lgan.errors import InputError as InputError
    from lgan.errors import LganError as LganError
    from lgan.errors import TrainingError as TrainingError
    from lgan.model import Model as Model
    from lgan.model import load as load
    from lgan.modules import ConditionalWGAN as ConditionalWGAN
    from lgan.modules import ImageGAN as ImageGAN
    from lgan.modules import InverseGAN as InverseGAN
    from lgan.modules import InverseWGAN as InverseWGAN
    from lgan.modules import KernelScoreGAN as KernelScoreGAN
    from lgan.modules import SinkhornGAN as SinkhornGAN
    from lgan.modules import TableGAN as TableGAN
    from lgan.tables import ReadOptions as ReadOptions
    from lgan.transport import sinkhorn_divergence as sinkhorn_divergence

__version__ = "0.1.0"

_EXPORTS = {
    "api": "fit",
    "callbacks": "EpsSchedule ParticleLatent",
    "data": "ArrayDataModule DataModule FileDataModule ImageDataModule SimulatorDataModule",
    "errors": "ConvergenceError ExtrapolationWarning InputError LganError TrainingError",
    "model": "Model load",
    "modules": "ConditionalWGAN ImageGAN InverseGAN InverseWGAN KernelScoreGAN SinkhornGAN "
    "TableGAN",
    "tables": "ReadOptions",
    "transport": "sinkhorn_divergence",
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(import_module(f"lgan.{_HOMES[name]}"), name)
        return globals()[name]
    if name.isidentifier() and not name.startswith("_") and find_spec(f"lgan.{name}"):
        return import_module(f"lgan.{name}")
    raise AttributeError(f"module 'lgan' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
