"""Gives a module its recipe and networks: from the data, from a trained model, or from a file."""

import copy
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch.utilities import rank_zero_warn
from torch import nn

from lgan.data import DataModule
from lgan.data.loaders import LoaderRows
from lgan.encoding.identifiers import recurring_in_words
from lgan.errors import InputError
from lgan.latents import ConditionalParticles, FixedLatent, Latent
from lgan.latents.start import random_particles
from lgan.model import Model
from lgan.model.files import as_latent, matching, saved_encodings, saved_part
from lgan.model.parts import restore_part
from lgan.model.storage import read_file
from lgan.modules import options
from lgan.nets import CellGenerator, ConditionalGenerator, MLPGenerator, UNetGenerator
from lgan.nets.rows import in_eval_mode
from lgan.recipes import ParticlePlan, Recipe, Setting
from lgan.training.source import (
    LoaderBatches,
    Source,
    refuse_lost_rows,
    training_data,
)

if TYPE_CHECKING:
    from lgan.modules.base import BaseGAN

HOOKS = (
    *("build_condition_encoder", "build_critic", "build_features"),
    *("extra_loss", "enforce_consistency", "row_scores"),
)


def default_generator(recipe: Recipe, x_shape: Any, feature_shape: Any) -> nn.Module:
    dim, width = recipe.latent_dim, recipe.width or 0
    if recipe.generator == "cells":
        return CellGenerator(dim, width, 2)
    if recipe.generator == "unet":
        return UNetGenerator(dim, x_shape, feature_shape, width, rescaled=recipe.rescale_x)
    if recipe.generator == "film":
        features = torch.Size(feature_shape).numel()
        return ConditionalGenerator(dim, x_shape, features, width, recipe.depth or 0)
    residual = recipe.latent_kind == "mixture" or recipe.rescale_x
    inputs = 2 * dim if recipe.offsets else dim
    return MLPGenerator(inputs, x_shape, recipe.widths or [], recipe.activations, residual)


def prepare_fit(module: "BaseGAN", plan: ParticlePlan | None) -> None:
    """Build the module for the fit's data, unless it goes on with the rows that it has."""
    trainer, hparams = module.trainer, module.hparams
    for hook in HOOKS:
        if hasattr(module, hook) and hook not in module.hooks:
            raise InputError(
                f"{type(module).__name__} defines {hook}, which its base never calls. Remove it, "
                "or subclass a module that has it: see docs/extending.md."
            )
    if not hasattr(module, "model"):
        _refuse_attributes(module)
    seed = options.resolved_seed(hparams.seed)
    data = training_data(trainer, seed, hparams.validation_fraction > 0, module.measure is not None)
    fingerprint = None if isinstance(data, LoaderRows) else _shared_fingerprint(module, data)
    if module.is_built:
        refuse_missing_parts(module, module.recipe)
    is_same = fingerprint == module.progress.fingerprint and (fingerprint or trainer.global_step)
    use_data(module, data)
    if module.is_built and is_same:
        take_recipe(module, options.adjusted(module.recipe, hparams, plan))
        return
    trained = module.model if module.is_built else module.init
    try:
        _start(module, data, seed, plan, trained)
    except BaseException:
        if trained is module.init:  # Or the next fit would take the module for trained.
            module.is_built = False
        raise
    module.progress = type(module.progress)(fingerprint)
    if module.ranks.count > 1:  # Ranks with more threads round differently, and may size it so.
        module.load_state_dict(trainer.strategy.broadcast(module.state_dict()))


def _refuse_attributes(module: "BaseGAN") -> None:
    """A part that a subclass only keeps as an attribute would never be used."""
    held = vars(module) | dict(module.named_children())
    for name in ("generator", "latent", "objective", *["critic"] * (module.players == 2)):
        hook = getattr(module, f"build_{name}", module.build_model)
        is_used = name in module.parts or not hook.__module__.startswith("lgan.")
        if callable(held.get(name)) and not is_used:
            raise InputError(
                f"{type(module).__name__} sets self.{name}, which would not be used. Pass it on "
                f"instead: super().__init__({name}=...)."
            )


def use_data(module: "BaseGAN", data: DataModule | None) -> None:
    module.given_data = data
    forget_source(module)


def forget_source(module: "BaseGAN") -> None:
    vars(module).pop("source", None)


def _shared_fingerprint(module: "BaseGAN", data: DataModule) -> str:
    fingerprint, strategy = data.fingerprint(), module.trainer.strategy
    if not strategy.reduce_boolean_decision(strategy.broadcast(fingerprint) == fingerprint):
        raise InputError(
            "The processes have different rows. Each runs your whole script, so seed whatever "
            "makes the data. lgan seeds a simulator's global NumPy, torch and random draws."
        )
    return fingerprint


def _start(
    module: "BaseGAN", data: DataModule, seed: int, plan: ParticlePlan | None, trained: Any
) -> None:
    earlier = encodings = None
    if trained is not None:
        earlier = options.adjusted(_take_model(module, trained), {}, plan)
        plan, encodings = earlier.particles, (module.model.x_encoding, module.model.y_encoding)
    data = data.view(encodings or module.encodings_for(data), module.measure)
    if module.conditional not in (None, data.y_encoding is not None):
        need = "needs conditions" if module.conditional else "takes no conditions"
        raise InputError(f"{type(module).__name__} {need} (given, or a target), unlike this data.")
    held_out = _held_out_count(module, data)
    if encodings:
        refuse_lost_rows(data)
    if earlier and earlier.ensemble:  # Each fold of the ensemble needs rows to hold out.
        held_out = min(held_out, len(data.train.x) // earlier.ensemble.folds)
        if earlier.ensemble.folds > 1 and data.train_validation is not None:
            raise InputError(
                "init is an ensemble whose members hold out different rows, so it can't take "
                "validation. Leave that out, or give it to the first fit too."
            )
    module.source = source = Source(data, seed, held_out, module.ranks.count)
    if source.loader_rows:
        _refuse_batch_options(module, source.loader_rows)
    parts = {name: options.name_of(part) for name, part in module.parts.items()}
    setting = Setting(
        seed,
        len(source.x),
        source.split.held_out,
        data.x_encoding.shape,
        None if data.y_encoding is None else data.y_encoding.shape,
        plan and ParticlePlan(**asdict(plan)),
        parts,
        earlier.own_generator if earlier else parts.get("generator"),
        loader_rows=source.loader_rows,
        fresh=data.fresh,
        assignable=not (data.fresh or source.loader_rows),
        own_validation=data.train_validation is not None,
        trained=earlier,
    )
    setting = module.describe_rows(setting)
    module.recipe = module.choose_recipe(setting)
    with module.seeded("start", 0):
        if earlier is None:
            _new_model(module, setting, data)
        module.build_training_parts()
        module.start(from_scratch=earlier is None)
    for name in module.parts.keys() & {"generator", "critic", "cost"} - module.used_parts:
        raise InputError(f"{type(module).__name__}'s own build_ hook ignores the argument {name}.")
    take_recipe(module, module.recipe)


def _held_out_count(module: "BaseGAN", data: DataModule) -> int:
    if data.train_validation is None:
        if names := data.unstated_groups():
            rank_zero_warn(recurring_in_words(names))
        count = int(len(data.train.x) * module.hparams.validation_fraction)
    else:
        options.refuse_unused(module, ["validation_fraction"], "validation names the rows")
        count = int(data.train_validation.sum())
    return min(count, module.most_held_out)


def _new_model(module: "BaseGAN", setting: Setting, data: DataModule) -> None:
    """The hooks build the networks, and the recipe then takes account of what they gave."""
    latent: Latent = FixedLatent(module.recipe.latent_dim)
    if "latent" in module.parts:
        latent = as_latent(module.parts["latent"], module.recipe.latent_dim)
    _assemble(module, latent, data.x_encoding, data.y_encoding)
    model, own = module.model, setting.own_generator
    if not any(part is module.default_generator for part in model.generator.modules()):
        own = own or options.name_of(model.generator)
    encoder = model.condition_encoder
    is_learned = encoder is not None and next(encoder.parameters(), None) is not None
    setting = replace(setting, own_generator=own, learned_encoder=is_learned)
    module.recipe = recipe = module.choose_recipe(setting)
    if recipe.ensemble is not None:
        features = torch.Size(module.feature_shape or ()).numel()
        model.latent = ConditionalParticles(recipe.latent_dim, features, **asdict(recipe.ensemble))
    elif recipe.latent_kind in ("fixed", "particles"):
        mean = module.hparams.get("latent_mean", 0.0)
        model.latent = fixed = FixedLatent(recipe.latent_dim, module.hparams.latent, mean)
        if recipe.latent_kind == "particles" and recipe.particles:
            model.latent = random_particles(fixed, recipe.particles, module.random("particles", 0))
    if own:
        _try_generator(model, module.latent_dim)


@torch.no_grad()
def _try_generator(model: Model, dim: int) -> None:
    y = None if model.y_encoding is None else torch.zeros(2, *model.y_encoding.shape)
    like = next(model.generator.parameters(), model.latent.temperature)
    try:
        with in_eval_mode(model):
            model.generate(like.new_zeros(2, 1, dim), y if y is None else y.to(like))
    except (RuntimeError, TypeError) as error:
        inputs = f"z (rows, {dim})" + " and y's features" * model.conditional
        fix = "latent_dim sets the size of z"
        if isinstance(error, TypeError) and model.conditional:
            fix = "Its forward must take both: (z, features)"
        raise InputError(f"The generator failed on {inputs}: {error}. {fix}.") from error


def _assemble(module: "BaseGAN", latent: Latent, x: Any, y: Any) -> None:
    module.x_shape, module.y_shape = x.shape, y and y.shape
    module.latent_dim = latent.dim if module.recipe.offsets else latent.output_dim
    module.model = module.build_model(latent, x, y)
    module.is_built = True
    if hasattr(module, "placeholder"):
        del module.placeholder


def _refuse_batch_options(module: "BaseGAN", rows: int) -> None:
    if module.hparams.validation_fraction:
        options.refuse_unused(module, ["validation_fraction"], "a validation loader holds rows out")
    # Where there is a data_batch_size, batch_size counts samples.
    name = "data_batch_size" if "data_batch_size" in module.hparams else "batch_size"
    if module.hparams[name] not in (rows, rows // module.ranks.count):
        options.refuse_unused(module, [name], f"the loader's batches have {rows} rows")


def _take_model(module: "BaseGAN", trained: Any) -> Recipe:
    """Give the module a copy of a trained model, and return its recipe."""
    if module.is_built and trained is module.model:
        return module.recipe
    if isinstance(trained, nn.Module) and hasattr(trained, "require_model"):
        trained.require_model()  # type: ignore[operator]
        trained = trained.model
    contents = trained.contents() if isinstance(trained, Model) else read_file(trained)["lgan"]
    if "recipe" not in contents["origin"]:
        raise InputError("init must be a model that an lgan module has trained.")
    recipe = Recipe.from_dict(contents["origin"]["recipe"])
    options.refuse_other_architecture(module, recipe)
    for name in "generator", "latent":
        if name in module.parts and name not in recipe.parts:
            raise InputError(f"init has lgan's default {name}, so leave {name} out.")
        if name in recipe.parts and isinstance(trained, Model):
            own = getattr(trained, name)
            if module.parts.get(name) in (None, own, getattr(own, "network", None)):
                module.parts[name] = copy.deepcopy(own).train()
    with matching("init", type(module)):
        restore(module, contents, whole=False)
        module.model.load_state_dict(contents["weights"])
    return recipe


def with_model(module: Any, contents: dict[str, Any]) -> Any:
    """The module, given a saved model and none of what only training needs."""
    restore(module, contents, whole=False)
    module.to(contents["weights"]["latent.temperature"].dtype)
    module.model.load_state_dict(contents["weights"])
    return module


def refuse_missing_parts(module: "BaseGAN", recipe: Recipe) -> None:
    for name in recipe.parts.keys() - module.parts.keys():
        raise InputError(
            f"The model was trained with your own {name}, {recipe.parts[name]}, which no file "
            f"holds. Give it to the module again, as {name}=..."
        )


def restore(module: "BaseGAN", contents: dict[str, Any], whole: bool = True) -> None:
    """Build the networks that a saved model describes. Without `whole`, only the model's."""
    module.recipe = recipe = Recipe.from_dict(contents["origin"]["recipe"])
    for name in recipe.parts.keys() & {"generator", "latent"}:
        module.parts[name] = saved_part(name, contents, module.parts)
    if whole:
        refuse_missing_parts(module, replace(recipe, parts=_training_networks(recipe)))
    module.findings = contents["origin"].get("operator")
    with module.seeded("start", 0):
        latent = module.parts.get("latent") or restore_part(contents["latent"])
        _assemble(module, as_latent(latent, recipe.latent_dim), *saved_encodings(contents))
        if whole:
            module.build_training_parts()
    take_recipe(module, recipe)


def take_recipe(module: "BaseGAN", recipe: Recipe) -> None:
    """Hand the recipe to the parts that were built from it."""
    module.recipe, module.loader_batches = recipe, LoaderBatches(module.model, module.measure)
    if hasattr(module, "objective"):
        module.objective.ranks = module.ranks
        if recipe.eps is not None:
            module.objective.eps = recipe.eps
    module.model.origin = {
        "class": options.name_of(module),
        "hyperparameters": options.own_hyperparameters(module.hparams),
        "arguments": module.argument_names,
        "recipe": recipe.to_dict(),
        "operator": module.findings,
    }


def _training_networks(recipe: Recipe) -> dict[str, str]:
    return {k: v for k, v in recipe.parts.items() if k not in ("optimizer", "lr_scheduler")}


def has_training_parts(module: "BaseGAN", recipe: Recipe) -> bool:
    """Whether the module has been given all that the saved one needed for training."""
    return _training_networks(recipe).keys() - {"generator", "latent"} <= module.parts.keys()
