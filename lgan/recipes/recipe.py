"""What a recipe is chosen from, and what it holds. All of it is plain data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from lgan.errors import InputError
from lgan.recipes.particles import ParticlePlan

Options = Mapping[str, Any]
LatentKind = Literal["fixed", "particles", "mixture", "mixture_density", "cells", "own"]
# Particles from the data start close to their best places, and mostly overfit if they move fast.
LATENT_RATES = {"particles": 3e-2, "mixture": 5e-4, "mixture_density": 3e-3}
# What a trained model has settled, and more training can't change.
ARCHITECTURE = (
    *("latent_kind", "latent", "latent_dim", "offsets", "ensemble", "rescale_x", "rescale_y"),
    *("generator", "own_generator", "widths", "activations", "width", "depth"),
)


@dataclass(frozen=True)
class Phase:
    """A stretch of training with one loss. Held-out rows choose its weights, and when it ends.

    Attributes:
        name: What it trains. Its held-out score is logged as "val/NAME".
        steps: The most steps that it takes, unless the Trainer sets a number.
        share: Its part of a set number of steps, relative to the other phases.
        rate: A factor on the learning rates.
        clip: The largest gradient norm, unless the Trainer has a `gradient_clip_val`.
        check_every: The steps between two held-out scores.
        tolerance: How many standard errors worse than the best the kept weights may score. Above 0
            it favours later weights, and below 0 it demands proof of a gain. None scores nothing,
            and keeps the last weights.
        patience: How many checks may pass with no clear gain before the learning rate decays.
        min_delta: A smaller fall of the mean score is no clear gain, however certain.
        calibrates: Whether it ends by calibrating what it trained.
    """

    name: str
    steps: int
    share: float = 1.0
    rate: float = 1.0
    clip: float | None = None
    check_every: int = 100
    tolerance: float | None = 0.0
    patience: int = 8
    min_delta: float = 0.0
    calibrates: bool = False


@dataclass(frozen=True)
class Ensemble:
    """The sizes of mixture density networks: `repeats` of them for each of `folds` folds."""

    count: int
    folds: int
    repeats: int
    width: int
    depth: int


@dataclass(frozen=True)
class Setting:
    """All that a recipe depends on, besides the module's options.

    Attributes:
        rows, held_out: The rows that training has, and how many of them choose its weights.
        particles: What a ParticleLatent asks for, if there is one.
        parts: The class or function behind each argument that is an object of the user's.
        own_generator: The generator's class, if it isn't lgan's default.
        learned_encoder: Whether the condition passes through a network that trains.
        loader_rows: The rows in a batch of the user's loader. None for an lgan DataModule.
        fresh: Whether every step has new rows.
        assignable: Whether each row can be given to a particle once and for all.
        own_validation: Whether the user chose the held-out rows, so that no network may see them.
        rescale_x, rescale_y: Whether the rows are in units of their own, far from unit scale.
        rank, variance: The directions in which x varies, and its total variance.
        bandwidth, spread: The finest detail of x given y, and its standard deviation.
        continuous_y: Whether no column of y is discrete.
        trained: The recipe of the model that training starts from.
    """

    seed: int
    rows: int
    held_out: int
    x_shape: tuple[int, ...]
    y_shape: tuple[int, ...] | None = None
    particles: ParticlePlan | None = None
    parts: dict[str, str] = field(default_factory=dict)
    own_generator: str | None = None
    learned_encoder: bool = False
    loader_rows: int | None = None
    fresh: bool = False
    assignable: bool = True
    own_validation: bool = False
    rescale_x: bool = False
    rescale_y: bool = False
    rank: int = 1
    variance: float = 1.0
    bandwidth: float | None = None
    spread: float = 1.0
    continuous_y: bool = False
    trained: "Recipe | None" = None


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What a module builds and how it trains. It is printed, logged and saved with the model.

    A field that is named like a module's option holds that option's value, or its default.

    Attributes:
        latent_kind: The "fixed" latent, "particles" drawn from it, a "mixture" of particles fitted
            to the rows, a "mixture_density" network of y, a table's "cells", or the user's "own".
        offsets: Whether the generator also gets each z's offset from its particle.
        ensemble, surrogate: The mixture density networks of x given y, and of y given x.
        generator: The default generator: an "mlp", a "film" MLP that y modulates, a "unet", or
            one that stays inside a table's "cells".
        objective: The name of the generator's loss.
        group_size: The samples, and the rows, in one neighbourhood of the "local" objective.
        muon: Whether Muon trains the generator's matrices, in place of AdamW.
    """

    seed: int
    rows: int
    held_out: int
    parts: dict[str, str]
    latent_kind: LatentKind
    latent: str
    latent_dim: int
    particles: ParticlePlan | None
    offsets: bool = False
    ensemble: Ensemble | None = None
    surrogate: Ensemble | None = None
    generator: Literal["mlp", "film", "unet", "cells"]
    own_generator: str | None
    widths: list[int] | None = None
    activations: str | list[str] = "silu"
    width: int | None = None
    depth: int | None = None
    rescale_x: bool = False
    rescale_y: bool = False
    objective: str
    eps: float | None = None
    group_size: int | None = None
    bandwidth: float | None = None
    spread: float = 1.0
    draws: int = 1
    batch_size: int
    lr: float
    weight_decay: float = 0.0
    dropout: float = 0.0
    muon: bool = False
    phases: tuple[Phase, ...]

    @property
    def latent_lr(self) -> float:
        asked = self.particles and self.particles.lr
        return asked or LATENT_RATES.get(self.latent_kind, self.lr)

    def __str__(self) -> str:
        latent = self.latent if self.latent_kind == "fixed" else self.latent_kind
        sizes = self.widths if self.generator == "mlp" else f"of width {self.width}"
        scales = {"eps": self.eps, "bandwidth": self.objective == "kernel_score" and self.bandwidth}
        return "; ".join(
            [
                f"latent {self.parts.get('latent', latent)} in {self.latent_dim}-D",
                f"generator {self.own_generator or f'{self.generator} {sizes}'}",
                f"objective {self.objective}"
                + "".join(f", {name} {value:.3g}" for name, value in scales.items() if value),
                f"batch {self.batch_size}",
                f"phases {', '.join(phase.name for phase in self.phases)}",
                f"{self.held_out:,} of {self.rows:,} rows held out",
                f"seed {self.seed}",
            ]
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"phases": list(map(asdict, self.phases))}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Recipe":
        kinds = {"particles": ParticlePlan, "ensemble": Ensemble, "surrogate": Ensemble}
        nested = {name: values[name] and kind(**values[name]) for name, kind in kinds.items()}
        nested["phases"] = tuple(Phase(**phase) for phase in values["phases"])
        return cls(**values | nested)


def choose_latent(options: Options, setting: Setting, from_data: LatentKind | None) -> LatentKind:
    """The kind of latent, where `from_data` is the kind that particles from the data would be."""
    if setting.trained:
        return setting.trained.latent_kind
    if "latent" in setting.parts:
        if setting.particles or options.get("latent_mean"):
            raise InputError("You passed a latent, so leave ParticleLatent and latent_mean out.")
        return "own"
    if setting.particles is None or from_data is None:
        return "particles" if setting.particles else "fixed"
    if options["latent"] != "gaussian" or options.get("latent_mean"):
        raise InputError(
            "latent and latent_mean set the fixed latent, which particles from the data "
            "replace. Use particles=False (--particles null), or start them at random."
        )
    return from_data


def make_recipe(options: Options, setting: Setting, **choices: Any) -> Recipe:
    """A recipe of these choices, and of what every kind of module takes straight from its input."""
    names = "seed", "rows", "held_out", "parts", "particles", "own_generator"
    copied = {name: getattr(setting, name) for name in names}
    recipe = Recipe(latent=options.get("latent", "gaussian"), **copied, **choices)
    if "objective" in setting.parts:
        # Held-out scores would undo a loss that means to do something else than fit the rows.
        last = replace(recipe.phases[-1], tolerance=None, calibrates=False)
        name, phases = setting.parts["objective"], (*recipe.phases[:-1], last)
        recipe = replace(recipe, objective=name, eps=None, phases=phases)
    if setting.trained:
        recipe = replace(recipe, **{name: getattr(setting.trained, name) for name in ARCHITECTURE})
    return recipe
