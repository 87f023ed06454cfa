"""What all modules share: they wire a latent, a generator and an objective into Lightning."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from os import PathLike
from types import FrameType
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.parsing import collect_init_args
from torch import Tensor, nn

from lgan.data import DataModule, Rows
from lgan.data.measured import Measure
from lgan.data.splitting import Encodings
from lgan.encoding import Encoding
from lgan.errors import InputError
from lgan.latents import Latent
from lgan.model import Model
from lgan.model.context import BatchContext
from lgan.model.files import as_network, feature_shape
from lgan.modules import building, evaluating, optimizing, options, saving
from lgan.modules.preparation import attach_callbacks
from lgan.modules.steps import after_pretraining, scored, taking_rows
from lgan.randomness import random_stream, seeded_globally, stream_seed
from lgan.ranks import Ranks
from lgan.recipes import ParticlePlan, Phase, Recipe, Setting
from lgan.training.progress import FitProgress
from lgan.training.schedule import Schedule, Task
from lgan.training.source import LoaderBatches, Source
from lgan.training.validation import energy_scores


class BaseGAN(LightningModule):
    """The base of every lgan module. Its networks are built when a fit begins, to suit the data.

    Any Lightning hook may be overridden. `training_step` and `validation_step` get a batch as
    encoded `Rows`, whichever loader it came from.

    Attributes:
        recipe: All that was chosen from the data.
        model: The `Model` in training. After `fit` it has the weights that held-out rows chose.
        objective: The loss between generated and real rows.
        x_shape, y_shape, latent_dim, feature_shape: Of one encoded row, of z, and of what the
            generator sees of y. They are set before the `build_` hooks that need them.
    """

    conditional: bool | None = False
    """Whether the data must have conditions. None takes either."""
    wants_particles = True
    """Whether `lgan.fit` and the command line add a ParticleLatent."""
    adjustable: tuple[str, ...] = options.ADJUSTABLE
    """The hyperparameters that may differ from those of a checkpoint."""
    hooks: tuple[str, ...] = ()
    players, most_held_out = 1, 2_000
    adam_betas = (0.9, 0.99)
    measure: Measure | None = None
    findings: Any = None
    default_generator: nn.Module | None = None
    hparams: Any
    recipe: Recipe
    model: Model
    objective: Any
    x_shape: tuple[int, ...]
    y_shape: tuple[int, ...] | None
    latent_dim: int
    loader_batches: LoaderBatches

    def __init_subclass__(cls) -> None:
        # Lightning's hooks for this would warn beside any DataModule, and yield to its own.
        for name, wrap in (("training_step", after_pretraining), ("validation_step", taking_rows)):
            owner = next(base for base in cls.__mro__ if name in vars(base))
            if owner is cls or not issubclass(owner, LightningModule):  # Or a mixin's.
                setattr(cls, name, wrap(vars(owner)[name]))

    def __init__(self, init: Any = None, **parts: Any) -> None:
        super().__init__()
        self.init, self.parts = init, options.checked_parts(parts)
        self.used_parts: set[str] = set()
        self.particles: ParticlePlan | None = None
        self.is_built, self.ranks, self.progress = False, Ranks(), FitProgress()
        self.given_data: DataModule | None = None
        # LightningCLI's --optimizer is made before the networks, and refuses an empty module.
        self.placeholder = nn.Parameter(torch.empty(0))
        self.placeholders = [self.placeholder]
        self.register_load_state_dict_pre_hook(saving.build_for_state)

    def save_hyperparameters(
        self, *names: Any, ignore: Any = None, frame: FrameType | None = None, logger: bool = True
    ) -> None:
        """Leaves out the user's objects, which no file can hold. All are logged with the recipe."""
        frame = frame or getattr(inspect.currentframe(), "f_back", None)
        assert frame is not None
        # What the outermost `__init__` got. It may not take the rest of `hparams`.
        arguments = collect_init_args(frame, [], classes=(type(self),))[-1]
        self.argument_names = list(arguments)
        ignore = options.unsaved(arguments, self.parts, ignore)
        super().save_hyperparameters(*names, ignore=ignore, frame=frame, logger=False)

    # What a kind of module supplies

    def encodings_for(self, data: DataModule) -> Encodings | None:
        """Those of a new model, if they are not the DataModule's own."""
        return None

    def describe_rows(self, setting: Setting) -> Setting:
        """The setting, with whatever `choose_recipe` needs to know of the rows in `source`."""
        return setting

    def choose_recipe(self, setting: Setting) -> Recipe:
        """Every choice that depends on the data. Override it to change one."""
        raise NotImplementedError

    def build_generator(self) -> nn.Module:
        """A network from z (rows, latent_dim), and any condition's features, to encoded x."""
        if "generator" in self.parts:
            return self.part("generator", self.latent_dim, self.x_shape, self.feature_shape)
        generator = building.default_generator(self.recipe, self.x_shape, self.feature_shape)
        vars(self)["default_generator"] = generator  # Not a submodule: the model has it.
        return generator

    def build_model(self, latent: Latent, x: Encoding, y: Encoding | None) -> Model:
        """The networks that sampling needs. It has no data, since loading calls it too."""
        self.feature_shape = feature_shape(None, y)
        return Model(latent, self.build_generator(), x, y)

    def build_training_parts(self) -> None:
        """Set `objective`, and any other network that only training needs. It has no data."""
        raise NotImplementedError

    def start(self, from_scratch: bool) -> None:
        """Fit to the rows whatever starts from them: particles, assignments, a regression."""

    def task(self, phase: Phase) -> Task:
        """What trains in a phase: the module itself, unless the phase comes before its own."""
        return self

    @property
    def trained_part(self) -> nn.Module:
        return self.model

    def parameter_groups(self) -> list[dict[str, Any]]:
        return optimizing.generator_groups(self)

    def draw_rows(self) -> Tensor:
        """The numbers of the training rows in the next batch."""
        return self.source.split.draw(self.recipe.batch_size, self.random("rows"))

    def batch_context(self, batch: Any) -> BatchContext:
        count = self.recipe.draws if self.model.conditional else self.recipe.batch_size
        return BatchContext(self.random("latent"), self.ranks, count=count)

    def augment(self, rows: Rows) -> Rows:
        """The training batch that a step gets, from the one that was drawn."""
        return rows

    def held_out_scores(self) -> Tensor:
        """A proper score for each held-out row, which chooses the weights. Lower is better."""
        return energy_scores(self.model, self.held_out_rows(), self.random("validation", 0))

    def calibrate(self) -> None:
        """Correct the spread of the chosen weights, on held-out rows."""

    @scored
    def pretraining_step(self, batch: Rows) -> Tensor:
        """The step of a phase that comes before the generator's, in place of `training_step`."""
        return self.pretraining.loss(batch)

    # Lightning's hooks

    def configure_optimizers(self) -> Any:
        asked = {"particles": plan.lr} if (plan := self.recipe.particles) else {}
        return optimizing.configure(self, self.parameter_groups(), asked)

    @taking_rows
    def validation_step(self, batch: Rows, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Logs "val/score", the energy score of the weights chosen so far."""
        return evaluating.log_score(self, "val/score", batch, batch_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        """Logs the metrics of an lgan DataModule's test rows, or a loader's "test/score"."""
        evaluating.test(self, batch, batch_idx)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Any:
        """One sample for each row of the batch, in the user's units, at the row's condition."""
        return evaluating.predict(self, batch, f"predict {batch_idx} {dataloader_idx}")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saving.save(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saving.load(self, checkpoint)

    def get_extra_state(self) -> Tensor:
        return saving.description(self)

    def set_extra_state(self, state: Tensor) -> None:
        """`saving.build_for_state` has used it, since weights need their networks first."""

    @property
    def trainer(self) -> Trainer:
        return super().trainer

    @trainer.setter
    def trainer(self, trainer: Trainer | None) -> None:
        self._trainer = trainer
        if trainer is not None:
            attach_callbacks(trainer)
            # Held-out rows end training. After this point, Lightning would put 1,000 for None.
            if trainer.max_epochs is None:
                trainer.fit_loop.max_epochs = -1

    @property
    def attached_trainer(self) -> Trainer | None:
        return self._trainer

    # For a step to use

    def rows(self, batch: Any) -> Rows:
        """Any batch as encoded rows. In training, a loader's are joined over all ranks."""
        if isinstance(batch, Rows):
            return batch
        if not self.training:
            return self.loader_batches(batch, Ranks(), self.random("batch", 0))
        return self.augment(self.loader_batches(batch, self.ranks, self.random("batch")))

    def random(self, stream: str, step: int | None = None) -> torch.Generator:
        """The generator of a named stream, for this batch by default. All ranks agree."""
        return random_stream(self.recipe.seed, self._tick if step is None else step, stream)

    def seeded(self, stream: str, step: int | None = None) -> AbstractContextManager[None]:
        """Seed the global generators for a while: torch's layers and dropout draw from them."""
        seed = stream_seed(self.recipe.seed, self._tick if step is None else step, stream)
        return seeded_globally(seed, self.device)

    @property
    def _tick(self) -> int:
        """The step, made distinct for each batch that it accumulates."""
        return self.global_step + (self.progress.accumulated << 40)

    @property
    def schedule(self) -> Schedule:
        assert self.progress.schedule is not None
        return self.progress.schedule

    @property
    def pretraining(self) -> Any:
        """The task of this phase, if it is one that comes before the generator's own."""
        schedule = self.progress.schedule
        return None if schedule is None or schedule.task is self else schedule.task

    @property
    def is_logging(self) -> bool:
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        return every > 0 and (self.progress.step + 1) % every == 0

    def record(self, name: str, value: Tensor | float) -> None:
        """Log "train/NAME" at the end of this step."""
        self.progress.metrics[f"train/{name}"] = float(torch.as_tensor(value).detach())

    # The rows

    @functools.cached_property
    def source(self) -> Source:
        if self.given_data is None:
            raise InputError("This needs the rows of an lgan DataModule, and the module has none.")
        data = self.given_data.seen_by(self.model)
        return Source(data, self.recipe.seed, self.recipe.held_out, self.ranks.count)

    @property
    def data(self) -> DataModule:
        """The DataModule, as the model sees it."""
        return self.source.data

    def next_batch(self) -> Rows:
        return self.augment(self.data.batch(self._tick, self.schedule.task.draw_rows()))

    def held_out_rows(self) -> Rows:
        return self.source.held_out_rows(self.model.latent.temperature)

    def evaluate(self, scores: Callable[[], Tensor]) -> Tensor:
        """Held-out scores, as rank 0 finds them, so that all ranks decide alike."""
        with evaluating.for_scoring(self):
            return self.trainer.strategy.broadcast(scores().cpu())

    # Building and loading

    def part(self, name: str, *shapes: Any) -> nn.Module:
        """The network that the user passed as this argument, or that their factory makes."""
        self.used_parts.add(name)
        return as_network(self.parts[name], *shapes)

    @classmethod
    def from_origin(cls, origin: dict[str, Any], **changes: Any) -> Self:
        """A module made as a saved one was, with no networks yet."""
        return options.made_again(cls, origin, changes)

    @classmethod
    def rebuild(cls, contents: dict[str, Any], **changes: Any) -> Self:
        """A module with a saved model, and none of what only training needs."""
        return building.with_model(cls.from_origin(contents["origin"], **changes), contents)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | PathLike[str],
        map_location: Any = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **changes: Any,
    ) -> Self:
        """The module with its chosen weights, on the CPU or the device `map_location`.

        It builds this class, whichever one the file names, and reads only primitives and tensors.
        Pass again any generator or latent of your own, and to train on, any critic or objective.
        """
        module = saving.open_checkpoint(cls, checkpoint_path, strict, changes)
        return module if map_location is None else module.to(map_location)

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a module has its networks, and neither its data nor its fit."""
        state = super().__getstate__() | {"given_data": None, "progress": FitProgress()}
        return {name: value for name, value in state.items() if name != "source"}

    # The trained model

    def require_model(self) -> None:
        if not self.is_built:
            raise InputError("This module is not trained. Fit it, or give the Trainer a ckpt_path.")

    @contextmanager
    def chosen_weights(self) -> Iterator[Model]:
        """The model with the best weights so far, in place of those in training."""
        self.require_model()
        with self.schedule.chosen_weights() if self.progress.is_training else nullcontext():
            yield self.model

    def stop_early(self) -> None:
        """Choose and calibrate the model of a fit that is cut short. All ranks must call it."""
        if self.progress.is_training:
            with torch.inference_mode(False), self.seeded("stop", 0):
                self.progress.cut_short(self)

    def sample(self, n: int, given: Any = None, seed: int | None = None, **more: Any) -> Any:
        """Samples in the user's units: see `Model.sample`."""
        with self.chosen_weights() as model:
            return model.sample(n, given, seed, **more)
