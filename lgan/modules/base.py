"""What all modules share: building, seeding, stepping, logging and checkpointing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from typing import Any, Literal, Self, get_args

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from lgan.data import DataModule, Rows
from lgan.data.base import STEPS_PER_EPOCH
from lgan.encoding import Encoding, restore_encoding
from lgan.errors import InputError
from lgan.latents import Draws, FixedLatent, Latent
from lgan.model import Model
from lgan.model.parts import restore_part
from lgan.modules.descent import Descent, Ranks
from lgan.modules.particle_plan import DATA_START_RATE, RANDOM_START_RATE, ParticlePlan
from lgan.modules.stages import Course, Stage
from lgan.randomness import random_stream, stream_seed

LatentKind = Literal["gaussian", "uniform"]
PRECISIONS = ("32-true", "64-true", "bf16-mixed")
MOST_HELD_OUT = 2_000
FEWEST_HELD_OUT = 3


def check_choice(name: str, value: object, choices: Any) -> None:
    """Refuse a value that the Literal type `choices` doesn't list."""
    if value not in get_args(choices):
        raise InputError(
            f"{name} must be one of {', '.join(map(str, get_args(choices)))}, but got {value!r}."
        )


class BaseGAN(LightningModule):
    """The base of every lgan module. The networks are built in `setup`, to suit the data.

    A batch and its noise are functions of (seed, step) alone. They are drawn for the global batch,
    and each rank works on its share.

    Attributes:
        model: The `Model` in training. After `fit` it has the weights that held-out rows chose.
        x_shape, y_shape, latent_dim: Of one encoded row. They are set before any `build_` hook.
    """

    conditional = False
    wants_particles = True
    """Whether `lgan.fit` and the command line add a ParticleLatent."""
    adam_betas = (0.9, 0.99)
    model: Model
    course: Course
    hparams: Any

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.particle_plan: ParticlePlan | None = None
        self.ranks = Ranks()
        self.facts: dict[str, Any] = {}
        """What `start` learned from the data and training needs. It is saved in checkpoints."""
        self._saved_course: dict[str, Any] | None = None
        self._mixed = False

    def check_hyperparameters(self, *positive: str) -> None:
        for name in ("lr", "batch_size", "latent_dim", *positive):
            if (value := self.hparams[name]) is not None and not 0 < value < float("inf"):
                raise InputError(f"{name} must be positive, but got {value}.")
        if not 0 <= self.hparams.validation_fraction <= 0.5:
            fraction = self.hparams.validation_fraction
            raise InputError(f"validation_fraction must be from 0 to 0.5, but got {fraction}.")
        check_choice("latent", self.hparams.latent, LatentKind)

    # What a kind of module supplies

    def start(self) -> None:
        """Make the latent from the data, call `assemble`, and fit whatever starts from the data."""
        raise NotImplementedError

    def build_model(self, latent: Latent, x: Encoding, y: Encoding | None) -> Model:
        """Build all networks. It has no data, since loading a checkpoint calls it too."""
        raise NotImplementedError

    def plan_stages(self) -> list[Stage]:
        raise NotImplementedError

    def parameter_groups(self) -> dict[str, tuple[list[nn.Parameter], float]]:
        """The parameters and learning rate of each optimiser."""
        particles = list(self.model.latent.parameters())
        rest = [p for name, p in self.model.named_parameters() if not name.startswith("latent.")]
        rate = DATA_START_RATE if self.facts.get("from_data") else RANDOM_START_RATE
        rate = (self.particle_plan and self.particle_plan.lr) or rate
        return {"generator": (rest, self.hparams.lr), "particles": (particles, rate)}

    # Building

    @property
    def data(self) -> DataModule:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, DataModule):
            raise InputError("lgan's modules need an lgan DataModule, such as ArrayDataModule(x).")
        return data

    def setup(self, stage: str) -> None:
        trainer, data = self.trainer, self.data
        if trainer.precision not in PRECISIONS:
            raise InputError(
                f"Precision {trainer.precision} can't give right transport plans or slopes. "
                f"Use one of {', '.join(PRECISIONS)}."
            )
        if self.conditional != (data.y_encoding is not None):
            need = "needs conditions" if self.conditional else "takes no conditions"
            raise InputError(
                f"{type(self).__name__} {need} (given, or a target), unlike this data."
            )
        self.ranks = Ranks(trainer.global_rank, trainer.world_size)
        if stage == "fit" and not self.facts:
            self.facts = {"rows": len(data.train.x), "fresh": data.fresh}
            with self.seeded("start"):
                self.start()
            if self.ranks.count > 1:
                # Ranks on unlike processors round differently, and must still share one start.
                self._restore(*trainer.strategy.broadcast((self.model.contents(), self.facts)))
        elif self.facts:
            self._adopt_encodings()

    def assemble(self, latent: Latent, x: Encoding, y: Encoding | None) -> None:
        self.x_shape, self.y_shape = x.shape, y.shape if y else None
        self.latent_dim = latent.dim
        self.model = self.build_model(latent, x, y)
        hyperparameters = {k: v for k, v in self.hparams.items() if not k.startswith("_")}
        self.model.origin = {
            "class": f"{type(self).__module__}.{type(self).__qualname__}",
            "hyperparameters": hyperparameters,
            "facts": {k: v for k, v in self.facts.items() if not isinstance(v, Tensor)},
        }

    def plain_latent(self, dim: int, mean: float = 0.0) -> Latent:
        """The fixed latent, or particles drawn from it if a ParticleLatent asks for them."""
        fixed = FixedLatent(dim, self.hparams.latent, mean)
        if self.particle_plan is None:
            return fixed
        return self.particle_plan.random_particles(fixed, self.random("particles", 0))

    def overrides(self, hook: str) -> bool:
        """Whether a class outside lgan defines this hook."""
        return not getattr(type(self), hook).__module__.startswith("lgan.modules.")

    @classmethod
    def rebuild(cls, contents: dict[str, Any]) -> Self:
        """A module with the networks of a saved model."""
        module = cls(**contents["origin"]["hyperparameters"])
        module._restore(contents, contents["origin"]["facts"])
        return module

    def _restore(self, contents: dict[str, Any], facts: dict[str, Any]) -> None:
        self.facts = facts
        y_encoding = contents["y_encoding"] and restore_encoding(contents["y_encoding"])
        with self.seeded("start"):
            latent = restore_part(contents["latent"])
            self.assemble(latent, restore_encoding(contents["x_encoding"]), y_encoding)
        self.model.load_state_dict(contents["weights"], assign=True)

    def _adopt_encodings(self) -> None:
        self.data.adopt_encodings(
            *(
                e and restore_encoding(e.describe())
                for e in (self.model.x_encoding, self.model.y_encoding)
            )
        )

    def configure_optimizers(self) -> list[Optimizer]:
        self._optimizers: dict[str, Optimizer] = {}
        self._rates: dict[str, float] = {}
        for name, (parameters, rate) in self.parameter_groups().items():
            if not parameters:
                continue
            plain = (
                name == "particles" and self.particle_plan and self.particle_plan.optimizer == "sgd"
            )
            self._optimizers[name] = (
                torch.optim.SGD(parameters, rate)
                if plain
                else torch.optim.Adam(parameters, rate, betas=self.adam_betas, fused=True)
            )
            self._rates[name] = rate
        return list(self._optimizers.values())

    # Randomness and held-out rows

    def random(self, stream: str, step: int | None = None) -> torch.Generator:
        """The generator of a named stream, at the current step by default. All ranks agree."""
        return random_stream(self.hparams.seed, self.global_step if step is None else step, stream)

    @contextmanager
    def seeded(self, stream: str) -> Iterator[None]:
        """Seed the global generator for a while: torch's layers draw their weights from it."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(stream_seed(self.hparams.seed, 0, stream))
            yield

    def own_draws(self, rows: int, count: int, stream: str) -> Draws:
        """This rank's share of the latent's draws for a global batch of `rows`."""
        draws = self.model.latent.draw(rows, count, self.random(stream))
        return Draws(*map(self.ranks.share, draws))

    def split_rows(self) -> tuple[Tensor, int]:
        """The training rows in a random order, and how many of the first are held out."""
        rows = len(self.data.train.x)
        held_out = min(int(rows * self.hparams.validation_fraction), MOST_HELD_OUT)
        order = torch.randperm(rows, generator=self.random("validation split", 0))
        return order, held_out if held_out >= FEWEST_HELD_OUT else 0

    def placed(self, values: Tensor) -> Tensor:
        """On the networks' device, and in their precision."""
        return values.to(self.model.latent.temperature)

    def evaluate(self, scores: Callable[[], Tensor]) -> Tensor:
        """Held-out scores, as rank 0 finds them, so that all ranks decide alike."""
        training = self.training
        try:
            with torch.no_grad():
                self.eval()
                result = scores()
        finally:
            self.train(training)
        return self.ranks.total(result * (self.ranks.rank == 0)).cpu()

    # Stepping

    def on_train_start(self) -> None:
        trainer = self.trainer
        total = trainer.max_steps if trainer.max_steps > 0 else None
        # Lightning sets max_epochs to 1000 when it is given no limit.
        if trainer.max_epochs is not None and 0 < trainer.max_epochs != 1000:
            batches = int(min(trainer.num_training_batches, STEPS_PER_EPOCH))
            total = min(total or 2**62, trainer.max_epochs * batches)
        self.train()
        self.descent = Descent(self.ranks)
        self.course = Course(self.plan_stages(), total, self.hparams.settle, self.evaluate)
        if self._saved_course is not None:
            self.course.load_state_dict(self._saved_course, self.global_step)
            self._saved_course = None
        trainer.should_stop = self.course.finished
        self.data.choose_rows = lambda step: self.course.stage.rows(step)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        return -1 if self.course.finished else None

    def training_step(self, batch: Rows, batch_idx: int) -> None:
        step, self._metrics = self.global_step, {}
        if len(batch.x) < self.ranks.count:
            raise InputError(
                f"The batch is too small for {self.ranks.count} processes: raise batch_size."
            )
        # Dropout and the like draw from the global generator, and must repeat after a resume.
        seed = stream_seed(self.hparams.seed, step, f"rank {self.ranks.rank}")
        (torch.default_generator if self.device.type == "cpu" else torch).manual_seed(seed)
        self._mixed = torch.is_autocast_enabled(self.device.type)
        with torch.autocast(self.device.type, enabled=False) if self._mixed else nullcontext():
            stage = self.course.stage
            stage.train(batch)
            self._count_step()
            self.model.latent.confine()
            if (score := self.course.advance(step + 1)) is not None:
                self._metrics[f"val/{stage.name}"] = score
        if self._metrics:
            self.log_dict(self._metrics, logger=False, batch_size=1)
            for logger in self.loggers:
                logger.log_metrics(self._metrics, step + 1)
        if self.course.finished:
            self.trainer.should_stop = True

    def _count_step(self) -> None:
        """One training step is one `global_step`, however many optimisers it moved."""
        progress = self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        progress.increment_ready()
        progress.increment_completed()

    def mixed_precision(self) -> Any:
        """Autocast, if the trainer asks for it. It is for networks, and off everywhere else."""
        return torch.autocast(self.device.type, torch.bfloat16) if self._mixed else nullcontext()

    def generate(self, z: Tensor, y: Tensor | None = None) -> Tensor:
        with self.mixed_precision():
            return self.model.generate(z, y)

    def descend(self, loss: Tensor, *names: str, clip: float | None = None) -> None:
        """Update the named parts. The loss summed over all ranks' rows is what is minimised."""
        names = tuple(name for name in names if name in self._optimizers)
        optimizers = [self._optimizers[name] for name in names]
        if not self.descent.set_gradients(loss, optimizers, clip):
            return
        rate = self.course.run.rate(self.global_step)
        for name, optimizer in zip(names, optimizers, strict=True):
            optimizer.param_groups[0]["lr"] = self._rates[name] * rate
            self.on_before_optimizer_step(optimizer)
            optimizer.step()

    def moving(self) -> tuple[str, ...]:
        """The parts of the model that this step updates."""
        return self.particle_plan.moving(self.global_step) if self.particle_plan else ("generator",)

    @property
    def is_logging(self) -> bool:
        every = self.trainer.log_every_n_steps
        return every > 0 and (self.global_step + 1) % every == 0

    def record(self, name: str, share: Tensor | float) -> None:
        """Log the sum of all ranks' `share`, on the steps that the trainer logs."""
        if self.is_logging:
            share = torch.as_tensor(share, device=self.device)
            self._metrics[f"train/{name}"] = float(self.ranks.total(share))

    # Checkpoints and tests

    @contextmanager
    def chosen_weights(self) -> Iterator[Model]:
        """The model with the best weights so far, in place of those in training."""
        under_way = hasattr(self, "course") and not self.course.finished
        with self.course.run.using(self.course.run.chosen) if under_way else nullcontext():
            yield self.model

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        with self.chosen_weights() as model:
            checkpoint["lgan"] = model.contents()
        checkpoint["lgan_training"] = {
            "facts": self.facts,
            "particle_plan": self.particle_plan and asdict(self.particle_plan),
            "course": self.course.state_dict() if hasattr(self, "course") else self._saved_course,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint["lgan_training"]
        if self.particle_plan is None and saved["particle_plan"]:
            self.particle_plan = ParticlePlan(**saved["particle_plan"])
        self._restore(checkpoint["lgan"], saved["facts"])
        self._saved_course = saved["course"]
        if self._trainer is None or self._trainer.state.fn != "fit":
            # Only a resumed fit wants the weights in training. All else wants the chosen ones.
            chosen = {f"model.{key}": value for key, value in checkpoint["lgan"]["weights"].items()}
            checkpoint["state_dict"] = {**checkpoint["state_dict"], **chosen}
        if self._trainer is not None:
            self._adopt_encodings()

    def test_metrics(self, test: Rows) -> dict[str, float]:
        raise NotImplementedError

    def test_step(self, batch: Rows, batch_idx: int) -> None:
        # Every rank evaluates all the rows with the same draws, so no row counts twice.
        with torch.autocast(self.device.type, enabled=False), self.chosen_weights():
            results = self.test_metrics(batch)
        self.log_dict(
            {f"test/{k}": v for k, v in results.items()},
            batch_size=1,
            sync_dist=True,
            reduce_fx="max",
        )

    def sample(self, n: int, given: Any = None, seed: int | None = None) -> Any:
        """Samples in the user's units: see `Model.sample`."""
        with self.chosen_weights() as model:
            return model.sample(n, given, seed)
