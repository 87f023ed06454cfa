"""The first layer of every module: its networks, built from the data, and its random streams."""

import sys
from contextlib import AbstractContextManager
from numbers import Integral
from typing import Any, Literal, NamedTuple, Self, get_args

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.parsing import collect_init_args
from torch import Tensor, nn
from torch.optim import Optimizer

from lgan.data import DataModule
from lgan.encoding import Encoding, restore_encoding
from lgan.errors import InputError
from lgan.latents import Draws, FixedLatent, Latent
from lgan.model import Model
from lgan.model.parts import restore_part
from lgan.modules.descent import LeanAdamW, Ranks
from lgan.modules.particle_plan import DATA_START_RATE, RANDOM_START_RATE, ParticlePlan
from lgan.randomness import random_stream, seeded_globally, stream_seed

LatentKind = Literal["gaussian", "uniform"]
MOST_HELD_OUT = 2_000
FEWEST_HELD_OUT = 3
COUNTS = ("batch_size", "data_batch_size", "latent_dim", "width", "depth", "critic_steps", "draws")
# The hooks that only some modules call.
OPTIONAL_HOOKS = (
    "build_condition_encoder",
    "build_critic",
    "build_features",
    "extra_loss",
    "enforce_consistency",
)


class Group(NamedTuple):
    """What one optimiser moves, and how."""

    parameters: list[nn.Parameter]
    rate: float
    weight_decay: float = 0.0
    optimizer: type[LeanAdamW] = LeanAdamW


def check_choice(name: str, value: object, choices: Any) -> None:
    """Refuse a value that the Literal type `choices` doesn't list."""
    if value not in get_args(choices):
        raise InputError(
            f"{name} must be one of {', '.join(map(str, get_args(choices)))}, but got {value!r}."
        )


def own_hyperparameters(hyperparameters: dict[str, Any]) -> dict[str, Any]:
    """Without LightningCLI's `_instantiator` and `_class_path`, which name things to import."""
    return {name: value for name, value in hyperparameters.items() if not name.startswith("_")}


class BuiltModule(LightningModule):
    """Builds the networks in `setup`, to suit the data, or from a saved model."""

    conditional: bool | None = False
    """Whether the data must have conditions. None takes either."""
    wants_particles = True
    """Whether `lgan.fit` and the command line add a ParticleLatent."""
    adam_betas = (0.9, 0.99)
    model: Model
    hparams: Any

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.argument_names = list(
            collect_init_args(sys._getframe(), [], classes=(type(self),))[-1]
        )
        """What the outermost `__init__` got. It may not take the rest of `hparams`."""
        self.particle_plan: ParticlePlan | None = None
        self.ranks = Ranks()
        self.facts: dict[str, Any] = {}
        """What `start` learned from the data and training needs. It is saved in checkpoints."""

    def check_hyperparameters(self, *positive: str) -> None:
        for name in ("lr", "batch_size", "latent_dim", *positive):
            if (value := self.hparams[name]) is not None and not 0 < value < float("inf"):
                raise InputError(f"{name} must be positive, but got {value}.")
            if name in COUNTS and not isinstance(value, Integral | None):
                raise InputError(f"{name} must be an integer, but got {value}.")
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

    def parameter_groups(self) -> dict[str, Group]:
        """One group for each optimiser, by name."""
        particles = list(self.model.latent.parameters())
        rest = [p for name, p in self.model.named_parameters() if not name.startswith("latent.")]
        rate = DATA_START_RATE if self.facts.get("from_data") else RANDOM_START_RATE
        rate = (self.particle_plan and self.particle_plan.lr) or rate
        return {"generator": Group(rest, self.hparams.lr), "particles": Group(particles, rate)}

    # Building

    @property
    def data(self) -> DataModule:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, DataModule):
            raise InputError("lgan's modules need an lgan DataModule, such as ArrayDataModule(x).")
        return data

    def setup(self, stage: str) -> None:
        trainer, data = self.trainer, self.data
        if self.conditional not in (None, data.y_encoding is not None):
            need = "needs conditions" if self.conditional else "takes no conditions"
            raise InputError(
                f"{type(self).__name__} {need} (given, or a target), unlike this data."
            )
        self._check_hooks()
        self.ranks = Ranks(trainer.global_rank, trainer.world_size)
        if self.facts:
            self._adopt_encodings()
        elif stage == "fit":
            self.facts = {"rows": len(data.train.x), "fresh": data.fresh}
            try:
                with self.seeded("start"):
                    self.start()
            except BaseException:
                self.facts = {}  # Or the next fit would take the module for built.
                raise
            if self.ranks.count > 1:
                self._share_start()

    def _check_hooks(self) -> None:
        """Refuse a hook that would never run. A class with its own stages may call any."""
        base = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("lgan."))
        unused = [hook for hook in OPTIONAL_HOOKS if hasattr(self, hook) != hasattr(base, hook)]
        if unused and not any(map(self.overrides, ("plan_stages", "build_model"))):
            raise InputError(
                f"{type(self).__name__} defines {unused[0]}, which {base.__name__} never calls. "
                "Remove it, or subclass a module that has it: see docs/subclassing.md."
            )

    def _share_start(self) -> None:
        """Take rank 0's start. Ranks with more threads round differently, and may size it so."""
        own = self.model.contents(), self.facts, self.state_dict()
        contents, facts, state = self.trainer.strategy.broadcast(own)
        self._restore(contents, facts)
        self.load_state_dict(state)

    def assemble(self, latent: Latent, x: Encoding, y: Encoding | None) -> None:
        self.x_shape, self.y_shape = x.shape, y.shape if y else None
        self.latent_dim = latent.output_dim
        self.model = self.build_model(latent, x, y)
        self.model.origin = {
            "class": f"{type(self).__module__}.{type(self).__qualname__}",
            "hyperparameters": own_hyperparameters(self.hparams),
            "arguments": self.argument_names,
            "facts": {k: v for k, v in self.facts.items() if not isinstance(v, Tensor)},
        }

    def plain_latent(self, dim: int, mean: float = 0.0) -> Latent:
        """The fixed latent, or particles drawn from it if a ParticleLatent asks for them."""
        fixed = FixedLatent(dim, self.hparams.latent, mean)
        if self.particle_plan is None:
            return fixed
        return self.particle_plan.random_particles(fixed, self.random("particles", 0))

    def refuse_fixed_latent_options(self) -> None:
        """For particles that start from the data, which owe nothing to the fixed latent."""
        if self.hparams.latent != "gaussian" or self.hparams.get("latent_mean"):
            raise InputError(
                "latent and latent_mean set the fixed latent, which particles from the data "
                "replace. Use particles=False (--particles null), or start them at random."
            )

    def overrides(self, hook: str) -> bool:
        """Whether a class outside lgan defines this hook."""
        return not getattr(type(self), hook).__module__.startswith("lgan.modules.")

    @classmethod
    def _construct(cls, origin: dict[str, Any], **changes: Any) -> Self:
        """A module made as a saved one was, with no networks yet."""
        saved = own_hyperparameters(origin["hyperparameters"])
        names = origin["arguments"]
        module = cls(**{name: saved[name] for name in saved if name in names} | changes)
        module.hparams.update(saved | changes)
        return module

    @classmethod
    def rebuild(cls, contents: dict[str, Any], **changes: Any) -> Self:
        """A module with the networks of a saved model."""
        module = cls._construct(contents["origin"], **changes)
        module._restore(contents, contents["origin"]["facts"])
        return module

    def _restore(self, contents: dict[str, Any], facts: dict[str, Any]) -> None:
        self.facts = facts
        y_encoding = contents["y_encoding"] and restore_encoding(contents["y_encoding"])
        with self.seeded("start"):
            latent = restore_part(contents["latent"])
            self.assemble(latent, restore_encoding(contents["x_encoding"]), y_encoding)
        self.to(self.device, contents["weights"]["latent.temperature"].dtype)
        self.model.load_state_dict(contents["weights"])

    def _adopt_encodings(self) -> None:
        x, y = self.model.x_encoding, self.model.y_encoding
        self.data.adopt_encodings(
            restore_encoding(x.describe()), y and restore_encoding(y.describe())
        )

    def configure_optimizers(self) -> list[Optimizer]:
        self._optimizers: dict[str, Optimizer] = {}
        self._rates: dict[str, float] = {}
        groups = self.parameter_groups()
        trained = {id(parameter) for group in groups.values() for parameter in group.parameters}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad and id(parameter) not in trained:
                raise InputError(
                    f"{type(self).__name__}'s {name} would never train. Put it in a network that "
                    "a build_ hook returns, or freeze it with requires_grad_(False)."
                )
        for name, (parameters, rate, decay, kind) in groups.items():
            if not parameters:
                continue
            plain = (
                name == "particles" and self.particle_plan and self.particle_plan.optimizer == "sgd"
            )
            self._optimizers[name] = (
                torch.optim.SGD(parameters, rate)
                if plain
                else kind(parameters, rate, self.adam_betas, weight_decay=decay, fused=True)
            )
            self._rates[name] = rate
        return list(self._optimizers.values())

    # Randomness and held-out rows

    def random(self, stream: str, step: int | None = None) -> torch.Generator:
        """The generator of a named stream, at the current step by default. All ranks agree."""
        return random_stream(self.hparams.seed, self.global_step if step is None else step, stream)

    def seeded(self, stream: str, step: int = 0) -> AbstractContextManager[None]:
        """Seed the global generators for a while: torch's layers and dropout draw from them."""
        return seeded_globally(stream_seed(self.hparams.seed, step, stream), self.device)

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
