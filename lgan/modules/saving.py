"""What a checkpoint and a state dict hold, and when a run may resume from one.

A checkpoint has the chosen model under "lgan", and the weights in training as its state dict.
"""

import json
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lgan.errors import InputError, TrainingError
from lgan.model.files import matching
from lgan.modules import building, options
from lgan.recipes import Recipe
from lgan.training.checkpoint_io import SafeCheckpointIO
from lgan.training.progress import FitProgress

if TYPE_CHECKING:
    from lgan.modules.base import BaseGAN

DESCRIPTION = "_extra_state"


def description(module: "BaseGAN") -> Tensor:
    """What builds the module's networks, as bytes of JSON, so that a state dict is all tensors."""
    contents = {}
    if module.is_built:
        origin = {name: module.model.origin.get(name) for name in ("recipe", "operator")}
        contents = module.model.describe() | {"origin": origin}
    text = json.dumps(contents, default=lambda value: value.tolist())
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


def build_for_state(module: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Before weights are loaded, build the networks that they belong in."""
    saved = state.get(prefix + DESCRIPTION)
    if saved is None or saved.cpu().byte().equal(description(module)):
        return
    if contents := json.loads(saved.cpu().byte().numpy().tobytes()):
        options.refuse_other_architecture(module, Recipe.from_dict(contents["origin"]["recipe"]))
        building.restore(module, contents)
        module.to(module.device, state[f"{prefix}model.latent.temperature"].dtype)
        if module.attached_trainer is None or module.trainer.state.status != "running":
            module.progress = FitProgress()


def save(module: "BaseGAN", checkpoint: dict[str, Any]) -> None:
    if "lgan" in checkpoint:
        return
    if module.trainer.should_stop:
        module.stop_early()
    progress = module.progress
    checkpoint["state_dict"] = progress.set_aside or checkpoint["state_dict"]
    for name, values in checkpoint["state_dict"].items():
        if isinstance(values, Tensor) and values.isnan().any():
            raise TrainingError(
                f"{name} holds NaN at step {module.global_step}, so nothing was saved. Check "
                "your own networks and callbacks, and resume from the last checkpoint."
            )
    with module.chosen_weights() as model:
        checkpoint["lgan"] = model.contents()
    training = {"rows": progress.fingerprint, "schedule": progress.schedule_state()}
    checkpoint["lgan_training"] = training


def load(module: "BaseGAN", checkpoint: dict[str, Any]) -> None:
    """Build the checkpoint's networks, and leave it with the state dict that they should get."""
    if checkpoint.get("lgan_loaded") is module:
        return
    contents, training = checkpoint["lgan"], checkpoint["lgan_training"]
    saved = options.own_hyperparameters(contents["origin"]["hyperparameters"])
    given, trainer = options.own_hyperparameters(module.hparams), module.attached_trainer
    recipe, state = Recipe.from_dict(contents["origin"]["recipe"]), checkpoint["state_dict"]
    resuming = trainer is not None and trainer.state.fn == "fit"
    if resuming:
        _check_resume(module, checkpoint, recipe)
    if trainer is None or resuming:
        options.refuse_changes(given, saved | {"seed": recipe.seed}, module.adjustable)
        recipe = options.adjusted(recipe, given, module.particles)
    else:  # A test may draw from a seed of its own.
        module.hparams.update({k: v for k, v in saved.items() if k in given and k != "seed"})
    if not resuming:  # Only a resumed fit wants the weights in training.
        state = state | {f"model.{key}": value for key, value in contents["weights"].items()}
    whole = resuming or building.has_training_parts(module, recipe)
    with matching("The checkpoint", type(module)):
        origin = contents["origin"] | {"recipe": recipe.to_dict()}
        building.restore(module, contents | {"origin": origin}, whole)
        module.to(module.device, state["model.latent.temperature"].dtype)
        own = module.state_dict()
        state = state if whole else {key: state[key] for key in state if key in own}
        checkpoint["state_dict"] = state | {DESCRIPTION: own[DESCRIPTION]}
        module.load_state_dict(checkpoint["state_dict"], strict=module.strict_loading)
    module.progress = FitProgress(training["rows"], saved_schedule=training["schedule"])
    building.forget_source(module)
    checkpoint["lgan_loaded"] = module


def open_checkpoint(
    kind: Any, path: str | PathLike[str], strict: bool | None, changes: dict[str, Any]
) -> Any:
    checkpoint = SafeCheckpointIO().load_checkpoint(path)
    with matching(path, kind):
        module = kind.from_origin(checkpoint["lgan"]["origin"], **changes)
    if strict is not None:
        module.strict_loading = strict
    load(module, checkpoint)
    module.on_load_checkpoint(checkpoint)  # A subclass's may read what it added.
    return module


def _check_resume(module: "BaseGAN", checkpoint: dict[str, Any], recipe: Recipe) -> None:
    training, step = checkpoint["lgan_training"], checkpoint["global_step"]
    trained = checkpoint["lgan"]["origin"]["class"].rpartition(".")[2]
    if trained != type(module).__name__:
        raise InputError(f"The checkpoint is of a {trained}, not a {type(module).__name__}.")
    if "optimizer_states" not in checkpoint:
        raise InputError("The checkpoint was saved with weights only, so it can't resume.")
    if training["rows"] != module.progress.fingerprint:
        raise InputError(
            "The checkpoint was trained on other rows. Resume with the same data, test_fraction "
            "and seed, or fine-tune its model on these with init."
        )
    known = {name for name in ("generator", "latent") if checkpoint["lgan"][name]}
    needed = {name: kind for name, kind in recipe.parts.items() if name not in known}
    building.refuse_missing_parts(module, replace(recipe, parts=needed))
    for name in module.parts.keys() - recipe.parts.keys():
        raise InputError(f"The checkpoint was trained with the default {name}, so leave it out.")
    for name, part in module.parts.items():
        # A script's own module is __main__ in one run, and has its name in the next.
        names = [full.rpartition(".")[2] for full in (recipe.parts[name], options.name_of(part))]
        if names[0] != names[1] and name not in known:
            raise InputError(
                f"The checkpoint's {name} is {names[0]}, not {names[1]}. To go on with another, "
                "give the checkpoint to a new fit as init."
            )
    earliest_end = step + (not (training["schedule"] or {}).get("finished"))
    if 0 <= module.trainer.max_steps < earliest_end:
        raise InputError(
            f"The checkpoint is at step {step}, so max_steps={module.trainer.max_steps} leaves "
            "nothing to train. Raise it, or use the checkpoint as it is."
        )
