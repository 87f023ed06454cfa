"""`lgan.fit`: from data to a trained model in one call."""

import inspect
import sys
import warnings
from os import PathLike
from typing import Any

from lightning.pytorch import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from lgan.callbacks import ParticleLatent
from lgan.data import ArrayDataModule, DataModule, FileDataModule, ImageDataModule
from lgan.data.groups import is_name
from lgan.data.images import holds_images
from lgan.deadline import timed_from_now
from lgan.encoding import Tabular
from lgan.errors import InputError
from lgan.model import Model
from lgan.modules import BaseGAN
from lgan.modules.options import check_choice, resolved_seed
from lgan.runs.assembly import assemble, default_module, has_particles, module_of, summary
from lgan.runs.config import describe_run
from lgan.runs.folder import RunFolder
from lgan.runs.hints import did_you_mean, module_options
from lgan.runs.tracking import WandbMode
from lgan.runs.trainers import build_trainer, contained_lightning
from lgan.runs.training import Run

RUN_TEST_FRACTION = 0.1
FEW_ROWS = 10
UNWATCHED = {"max_steps", "max_time", "enable_progress_bar", "accelerator", "devices", "precision"}


@timed_from_now()
def fit(
    x: Any,
    given: Any = None,
    *,
    target: Any = None,
    model: type[BaseGAN] | BaseGAN | None = None,
    init: Model | str | PathLike[str] | None = None,
    seed: int | None = None,
    run_dir: str | PathLike[str] | None = None,
    particles: ParticleLatent | bool | None = None,
    kinds: dict[str, str] | None = None,
    bounds: Any = None,
    groups: Any = None,
    validation: Any = None,
    rules: list[str] | bool | None = None,
    size: int | tuple[int, int] | None = None,
    labels: bool | None = None,
    standardize: bool | None = None,
    test_fraction: float | None = None,
    wandb: WandbMode = "offline",
    wandb_data: bool = False,
    **trainer_options: Any,
) -> Model:
    """Train a model of x, or of x given a condition. Held-out rows decide when training ends.

    Args:
        x: An array, a tensor, a DataFrame, a file's path or a DataModule. Images are an array
            (N, C, H, W), a folder's path or a torch Dataset. A DataLoader is used as it is.
        given: The condition of each row of x.
        target: Generate these columns of x, given the others.
        model: A module, or its class. By default a table gets TableGAN, a point cloud
            SinkhornGAN, numbers with conditions KernelScoreGAN, and images ImageGAN.
        init: A trained model, or its file, to go on from. It is copied, and keeps its encodings.
        seed: Seeds the module and the data. By default that of `seed_everything`, or else 0. A
            DataModule keeps its own seed, and so does a module that was given one.
        run_dir: Make this a run folder, which the `lgan` commands open. Data from memory is copied
            into it. Without it nothing is written.
        particles: A ParticleLatent, True for the default one, or False for a fixed latent. By
            default the module chooses.
        kinds: Column name to real, integer, category, date, duration, identifier or ignore.
        bounds: Column name to the (low, high) that samples never leave, or one pair for an array.
        groups: A column's name, or an array, that says which rows belong together, as one
            patient's do. It is never a feature. By default a repeated identifier does.
        validation: The rows that stop and calibrate training, and that the test takes its own
            from: a mask, positions, more rows, or a column of times. See `ArrayDataModule`.
        rules: Rules of a table to keep or remove: see `ArrayDataModule`.
        size: Resize and crop images to this side, or to (height, width).
        labels: False ignores the classes that come with images, such as sub-folders.
        standardize: False keeps an array in its own units, as a sphere or a point set needs.
        test_fraction: The share of rows kept for `lgan test`: 0.1 with a run_dir, and else 0.
        wandb: How a run folder logs to W&B. Unless it is "off", an active `wandb.run` is used.
        wandb_data: Also give W&B what shows your rows: pictures, point clouds and the model.
        trainer_options: For Lightning's Trainer. `max_steps` runs exactly that many steps.
            `max_time`, in seconds or in Lightning's forms, counts from the start of this call.
            `devices=N` starts N copies of your script. A notebook forks, and then takes no run_dir.

    Returns:
        The trained model, on the CPU and in eval mode.
    """
    _refuse_unknown(trainer_options)
    if trainer_options.get("max_steps") is None:  # Lightning takes None for its other limits only.
        trainer_options.pop("max_steps", None)
    check_choice("wandb", wandb, WandbMode)
    if (wandb == "online" or wandb_data) and run_dir is None:
        raise InputError('wandb="online" and wandb_data need a run_dir. Or pass your own logger.')
    options = {"target": target, "kinds": kinds, "bounds": bounds, "size": size, "labels": labels}
    options |= {"given": given, "standardize": standardize, "test_fraction": test_fraction}
    options |= {"groups": groups, "validation": validation, "rules": rules}
    stated = {name: value for name, value in options.items() if value is not None}
    data = _data(x, stated, resolved_seed(seed), run_dir is not None)
    callbacks, found_labels = trainer_options.get("callbacks"), data is not x and labels is None
    module = _module(model, data, init, seed, particles is not None or has_particles(callbacks))
    latent = assemble(module, data, callbacks, particles, may_drop_labels=found_labels)
    if isinstance(data, DataModule):
        data.setup()
        _warn_if_transposed(data)
    with contained_lightning():
        if run_dir is None:
            # Lightning's validation loop only logs. The phases score held-out rows themselves.
            is_stock = type(module).__module__.startswith("lgan.") and not module.parts
            is_unread = is_stock and trainer_options.keys() <= UNWATCHED
            trainer = build_trainer(
                {"limit_val_batches": 0 if is_unread else None} | trainer_options, latent
            )
            _show_columns(module, data, trainer.is_global_zero, trainer_options)
            trainer.fit(module, data)
        else:
            folder = RunFolder(run_dir)
            config = describe_run(module, data, latent, trainer_options, folder)
            config |= {"wandb": wandb, "wandb_data": wandb_data}
            run = Run(folder, config, module, data, latent, trainer_options)
            with run.opened(from_python=True):
                _show_columns(module, data, run.trainer.is_global_zero, trainer_options)
                run.fit()
    return module.model.cpu().eval()


def _refuse_unknown(trainer_options: dict[str, Any]) -> None:
    known = {*inspect.signature(Trainer).parameters, *inspect.signature(fit).parameters}
    for name in trainer_options.keys() - known:
        if name in module_options():
            raise InputError(f"{name} is a module's option: pass model=lgan.MODULE({name}=...).")
        hint = did_you_mean("given" if name == "y" else name, known)
        raise InputError(f"Neither fit nor Lightning's Trainer has the option {name}.{hint}")


def _warn_if_transposed(data: DataModule) -> None:
    rows, *row_shape = data.train.x.shape
    if rows < FEW_ROWS and len(row_shape) == 1 and row_shape[0] > FEW_ROWS * rows:
        warnings.warn(
            f"x has only {rows} rows to train on, of {row_shape[0]:,} values each. "
            "If its columns are the examples, transpose it.",
            stacklevel=3,
        )


def _data(x: Any, stated: dict[str, Any], seed: int, has_folder: bool) -> Any:
    if isinstance(x, LightningDataModule | DataLoader):
        for name in stated:
            raise InputError(f"x is a {type(x).__name__}, which settles {name}. Leave it out.")
        if has_folder and not isinstance(x, DataModule):
            raise InputError("A run folder needs rows that it can read again, not a loader's.")
        return x
    if inspect.isroutine(x):
        raise InputError("x is a function. For a simulator, pass lgan.SimulatorDataModule(x).")
    if isinstance(x, tuple) and len(x) == 2:
        raise InputError("x is a pair, which would train as two rows. Call fit(x, given=y).")
    held_out = RUN_TEST_FRACTION if has_folder else 0.0
    options: dict[str, Any] = {"test_fraction": held_out, "seed": seed, **stated}
    if stated.keys() & {"size", "labels"} or holds_images(x):
        for name in stated.keys() & {"target", "kinds", "groups", "rules"}:
            raise InputError(f"Images have no columns, so leave {name} out.")
        if "validation" in stated:
            raise InputError("For a split of your own, give images a DataModule with two loaders.")
        return ImageDataModule(x, **options)
    if not isinstance(x, str | PathLike):
        return ArrayDataModule(x, **options)
    groups = stated.get("groups", "")
    if not (is_name(groups) or (isinstance(groups, list) and all(map(is_name, groups)))):
        raise InputError("For a file, groups is the name of one of its columns, or a list of them.")
    if not isinstance(stated.get("validation", ""), str | PathLike):
        raise InputError(
            "For a file, validation is the name of one of its columns, or another file."
        )
    if "given" in stated:
        raise InputError("A file takes no given: name the columns to generate as target.")
    return FileDataModule(str(x), **options)


def _module(model: Any, data: Any, init: Any, seed: int | None, wants_particles: bool) -> BaseGAN:
    if model is None:
        model = default_module(data, wants_particles) if init is None else module_of(init)
    module = model() if isinstance(model, type) and issubclass(model, BaseGAN) else model
    if not isinstance(module, BaseGAN):
        raise InputError(
            f"model must be an lgan module or its class, such as lgan.SinkhornGAN, not {model!r}."
        )
    if init is not None:
        if module.init is not None or module.is_built:
            raise InputError("The module has a model to start from already, so leave init out.")
        module.init = init
    if module.hparams.seed is None:
        module.hparams.seed = seed
    return module


def _show_columns(module: BaseGAN, data: Any, is_first_rank: bool, options: dict[str, Any]) -> None:
    """Columns and classes are guessed at, and some files left out, which must not pass unseen."""
    if not isinstance(data, DataModule):
        return
    is_table = any(isinstance(e, Tabular) for e in (data.x_encoding, data.y_encoding))
    is_guessed = (
        is_table or data.found_labels or (isinstance(data, ImageDataModule) and data.paths())
    )
    if is_guessed and is_first_rank and options.get("enable_progress_bar") is not False:
        print(*summary(module, data), sep="\n", file=sys.stderr)
