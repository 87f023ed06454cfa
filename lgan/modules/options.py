"""A module's options: their types, their checks, and how they stand to a saved model's."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, fields, replace
from functools import partial
from numbers import Integral
from typing import Any, Literal, get_args

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lgan.errors import InputError
from lgan.latents import Latent
from lgan.recipes import ParticlePlan, Recipe
from lgan.recipes.recipe import ARCHITECTURE

# The command line reads these types, to build a user's parts from a class_path.
LatentLaw = Literal["gaussian", "uniform"]
Network = nn.Module | Callable[..., nn.Module] | None
Loss = nn.Module | Callable[[Tensor, Tensor], Any]
OptimizerFactory = Callable[[Iterable], Optimizer] | None
SchedulerFactory = Callable[[Optimizer], LRScheduler] | None

COUNTS = ("batch_size", "data_batch_size", "latent_dim", "width", "depth", "critic_steps", "draws")
# Options that may change on resuming. The rest shaped the networks, the split or the scores.
ADJUSTABLE = (
    *("lr", "critic_lr", "batch_size", "data_batch_size", "draws", "critic_steps"),
    *("eps", "penalty", "y_penalty", "score_weight", "kernel"),
)
ADJUSTABLE_PARTICLES = ("lr",)
LEFT_OUT, MOST_LOGGED_ITEMS, MOST_LOGGED_KEYS = "(left out)", 12, 100


def check_choice(name: str, value: object, choices: Any) -> None:
    """Refuse a value that the Literal type `choices` doesn't list."""
    if value not in get_args(choices):
        raise InputError(
            f"{name} must be one of {', '.join(map(str, get_args(choices)))}, but got {value!r}."
        )


def check_options(options: Mapping[str, Any], *positive: str) -> None:
    for name in ("lr", "batch_size", "latent_dim", *positive):
        if (value := options.get(name)) is not None and not 0 < value < float("inf"):
            raise InputError(f"{name} must be positive, but got {value}.")
        if name in COUNTS and not isinstance(value, Integral | None):
            raise InputError(f"{name} must be an integer, but got {value}.")
    if not 0 <= (fraction := options["validation_fraction"]) <= 0.5:
        raise InputError(f"validation_fraction must be from 0 to 0.5, but got {fraction}.")
    check_choice("latent", options.get("latent", "gaussian"), LatentLaw)


def checked_parts(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of the arguments that are objects of the user's, and not a name or None."""
    parts = {}
    for name, value in arguments.items():
        if value is None or (isinstance(value, str) and name in ("latent", "objective", "cost")):
            continue
        if name in ("latent", "cost") and not isinstance(value, nn.Module):
            raise InputError(f"{name} must be a name or an nn.Module, but got {value!r}.")
        if not callable(value):
            what = {"optimizer": "parameters", "lr_scheduler": "an optimiser"}.get(name)
            kind = f"a function of {what}" if what else "an nn.Module or a function"
            raise InputError(f"{name} must be {kind}, but got a {type(value).__name__}.")
        if name == "objective" and isinstance(value, type):
            raise InputError(f"objective is a class. Pass an instance: {value.__name__}().")
        parts[name] = value
    return parts


def unsaved(arguments: Mapping[str, Any], parts: Mapping[str, Any], ignore: Any) -> list[str]:
    """The arguments that the user ignores, that are networks, or that are passed on as parts."""
    ids = set(map(id, parts.values()))
    objects = [k for k, v in arguments.items() if isinstance(v, nn.Module) or id(v) in ids]
    return [*([ignore] if isinstance(ignore, str) else ignore or ()), *parts, "init", *objects]


def made_again(kind: Any, origin: Mapping[str, Any], changes: dict[str, Any]) -> Any:
    saved = own_hyperparameters(origin["hyperparameters"])
    module = kind(**{k: v for k, v in saved.items() if k in origin["arguments"]} | changes)
    fixed = {k: v for k, v in saved.items() if k not in changes and k not in module.parts}
    module.hparams.update(fixed)
    return module


def with_latent_dim(module: Any) -> dict[str, Any]:
    """The module's options, where a `Latent` of the user's brings its own dimension."""
    own = module.parts.get("latent")
    return {**module.hparams, **({"latent_dim": own.dim} if isinstance(own, Latent) else {})}


def name_of(part: Any) -> str:
    """The import path of a function or a class, or of an object's class."""
    if isinstance(part, partial):  # jsonargparse's has the class as its last argument.
        part = part.args[-1] if part.args and isinstance(part.args[-1], type) else part.func
    named = part if inspect.isroutine(part) or isinstance(part, type) else type(part)
    return f"{named.__module__}.{named.__qualname__}"


def own_hyperparameters(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    """Without LightningCLI's `_instantiator` and `_class_path`, which name things to import."""
    return {name: value for name, value in hyperparameters.items() if not name.startswith("_")}


def without_rows(value: Any) -> Any:
    """Options for a logger. Arrays, tables and long or nested lists may be data, and stay here."""
    if isinstance(value, Mapping):
        is_bulk = len(value) > MOST_LOGGED_KEYS
        return LEFT_OUT if is_bulk else {key: without_rows(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        is_table = any(isinstance(v, list | tuple | Mapping) and not _is_class(v) for v in value)
        is_bulk = is_table or len(value) > MOST_LOGGED_ITEMS
        return LEFT_OUT if is_bulk else [without_rows(item) for item in value]
    return LEFT_OUT if getattr(value, "ndim", 0) else value


def _is_class(value: Any) -> bool:
    return isinstance(value, Mapping) and "class_path" in value


def resolved_seed(seed: int | None) -> int:
    """The seed that was given, or else that of `seed_everything`, or else 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed


def _defaults(kind: type) -> dict[str, Any]:
    own = (vars(base) for base in reversed(kind.__mro__) if base.__module__.startswith("lgan."))
    signatures = (inspect.signature(base["__init__"]) for base in own if "__init__" in base)
    return {name: p.default for found in signatures for name, p in found.parameters.items()}


def changed_options(module: Any, *names: str) -> list[str]:
    """Those of these options that the module was given another value for than lgan's default."""
    defaults, given = _defaults(type(module)), module.hparams
    return [name for name in names if name in given and given[name] != defaults.get(name)]


def refuse_unused(module: Any, names: Iterable[str], reason: str) -> None:
    for name in changed_options(module, *names):
        raise InputError(f"{name} would have no effect, as {reason}. Leave it out.")


def refuse_changes(
    given: Mapping[str, Any], saved: Mapping[str, Any], adjustable: Iterable[str] = ()
) -> None:
    def plain(value: Any) -> Any:  # A YAML file gives a list for a tuple.
        return list(value) if isinstance(value, tuple) else value

    for name, value in given.items():
        is_open = name in adjustable or (value is None and name in ("seed", "pairs"))
        if name in saved and not is_open and plain(value) != plain(saved[name]):
            raise InputError(
                f"{name} is {value!r}, but the model was trained with {saved[name]!r}, and it "
                "can't change. Keep that value, or start a new run."
            )


def refuse_other_architecture(module: Any, recipe: Recipe) -> None:
    given = {name: module.hparams[name] for name in changed_options(module, *ARCHITECTURE)}
    refuse_changes(given, vars(recipe))


def adjusted(recipe: Recipe, options: Mapping[str, Any], plan: ParticlePlan | None) -> Recipe:
    """A trained model's recipe, with the present values of the options that may change."""
    names = {field.name for field in fields(Recipe)}.intersection(ADJUSTABLE)
    changes = {name: options[name] for name in names if options.get(name) is not None}
    if recipe.eps is None:  # The objective has none, or is the user's.
        changes.pop("eps", None)
    if plan is not None:
        if recipe.particles is None:
            raise InputError("The trained model has no particles: leave ParticleLatent out.")
        if plan != ParticlePlan():
            refuse_changes(asdict(plan), asdict(recipe.particles), ADJUSTABLE_PARTICLES)
        changes["particles"] = replace(recipe.particles, lr=plan.lr)
    return replace(recipe, **changes)
