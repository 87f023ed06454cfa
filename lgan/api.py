"""`lgan.fit`: from data to a trained model in one call."""

import sys
from os import PathLike
from typing import Any

from lgan.callbacks import ParticleLatent
from lgan.data import ArrayDataModule, DataModule, FileDataModule
from lgan.encoding import TableEncoding
from lgan.errors import InputError
from lgan.model import Model
from lgan.modules import BaseGAN
from lgan.runs.config import describe_run
from lgan.runs.folder import RunFolder
from lgan.runs.tracking import WandbMode
from lgan.runs.trainers import build_trainer, choose_particles, contained_lightning, default_module
from lgan.runs.training import Run

RUN_TEST_FRACTION = 0.1


def fit(
    x: Any,
    given: Any = None,
    *,
    target: Any = None,
    model: type[BaseGAN] | BaseGAN | None = None,
    seed: int = 0,
    run_dir: str | PathLike[str] | None = None,
    particles: ParticleLatent | bool | None = None,
    kinds: dict[str, str] | None = None,
    bounds: Any = None,
    test_fraction: float | None = None,
    wandb: WandbMode = "offline",
    **trainer_options: Any,
) -> Model:
    """Train a model of x, or of x given a condition. Held-out rows decide when training ends.

    Args:
        x: An array, a tensor, a DataFrame, a file's path or a DataModule.
        given: The condition of each row of x.
        target: Generate these columns of x, given the others.
        model: A module, or its class. By default SinkhornGAN, or KernelScoreGAN with conditions.
        seed: Seeds the module and the data. A DataModule keeps its own seed, and so does a module
            that was given one.
        run_dir: Make this a run folder, which the `lgan` commands open. Data from memory is copied
            into it. Without it nothing is written.
        particles: A ParticleLatent, True for the default one, or False for a fixed latent. By
            default the module chooses.
        kinds: Column name to real, integer, category, date or ignore, where the guess is wrong.
        bounds: Column name to the (low, high) that samples never leave, or one pair for an array.
        test_fraction: The share of rows kept for `lgan test`: 0.1 with a run_dir, and else 0.
        wandb: How a run folder logs to W&B.
        trainer_options: For Lightning's Trainer. `max_steps` runs exactly that many steps.
            `devices=N` starts N copies of your script. A notebook forks, and then takes no run_dir.

    Returns:
        The trained model, on the CPU and in eval mode.
    """
    if wandb == "online" and run_dir is None:
        raise InputError('wandb="online" needs a run_dir, or pass your own logger.')
    columns = {"target": target, "kinds": kinds, "bounds": bounds, "test_fraction": test_fraction}
    data = _data_module(x, given, columns, seed, run_dir is not None)
    data.setup()
    module = _module(default_module(data.y_encoding is not None) if model is None else model, seed)
    latent = choose_particles(module, trainer_options.get("callbacks"), particles)
    with contained_lightning():
        if run_dir is None:
            trainer = build_trainer(trainer_options, latent)
            _show_columns(data, trainer.is_global_zero, trainer_options)
            trainer.fit(module, datamodule=data)
        else:
            folder = RunFolder(run_dir)
            config = describe_run(module, data, latent, trainer_options, folder) | {"wandb": wandb}
            run = Run(folder, config, module, data, latent, trainer_options)
            with run.opened(keep_rows=type(data) is not FileDataModule):
                _show_columns(data, run.trainer.is_global_zero, trainer_options)
                run.fit()
    # A time limit or a callback may have stopped training on weights that were not the best.
    with module.chosen_weights() as chosen:
        weights = {name: value.clone() for name, value in chosen.state_dict().items()}
    module.model.load_state_dict(weights)
    return module.model.cpu().eval()


def _data_module(
    x: Any, given: Any, columns: dict[str, Any], seed: int, has_folder: bool
) -> DataModule:
    if isinstance(x, DataModule):
        for name, value in {"given": given, **columns}.items():
            if value is not None:
                raise InputError(f"x is a DataModule, so give {name} to it and not to fit.")
        return x
    if columns["test_fraction"] is None:
        columns = columns | {"test_fraction": RUN_TEST_FRACTION if has_folder else 0.0}
    if not isinstance(x, str | PathLike):
        return ArrayDataModule(x, given, seed=seed, **columns)
    if given is not None:
        raise InputError("A file takes no given: name the columns to generate as target.")
    return FileDataModule(str(x), seed=seed, **columns)


def _module(model: Any, seed: int) -> BaseGAN:
    module = model() if isinstance(model, type) and issubclass(model, BaseGAN) else model
    if not isinstance(module, BaseGAN):
        raise InputError(
            f"model must be an lgan module or its class, such as lgan.SinkhornGAN, not {model!r}."
        )
    module.hparams.seed = module.hparams.seed or seed
    return module


def _show_columns(data: DataModule, is_first_rank: bool, options: dict[str, Any]) -> None:
    """A table's columns are guessed at, and some are left out, which must not pass unseen."""
    is_table = any(isinstance(e, TableEncoding) for e in (data.x_encoding, data.y_encoding))
    if is_table and is_first_rank and options.get("enable_progress_bar") is not False:
        print(*data.summary(), sep="\n", file=sys.stderr)
