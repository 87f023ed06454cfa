"""Makes a Trainer read and write its checkpoints as lgan does."""

from os import PathLike
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lgan.errors import InputError
from lgan.model.storage import read_file, write_file


class SafeCheckpointIO(TorchCheckpointIO):
    """Writes atomically, and reads only primitives and tensors, with errors of one line.

    lgan's modules put it in place of the stock plugin, so a Trainer needn't be given it.
    """

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | PathLike[str], storage_options: Any = None
    ) -> None:
        if storage_options is not None:
            raise InputError("Checkpoints are local files, which take no storage_options.")
        write_file(checkpoint, path)

    def load_checkpoint(
        self, path: str | PathLike[str], map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        checkpoint = read_file(path)
        if "lgan_training" not in checkpoint:
            raise InputError(
                f"{path} is a model file, with no training state. Open it with lgan.load, or give "
                "a run's checkpoints/last.ckpt."
            )
        return checkpoint


def use_safe_checkpoint_io(trainer: Trainer) -> None:
    """Replace the stock plugin. One that the user chose stays."""
    if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
        trainer.strategy.checkpoint_io = SafeCheckpointIO()
