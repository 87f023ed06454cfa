"""Turns the contents of a format-1 model file or checkpoint into today's.

Format 1 kept what training had learned from the data in a dict of "facts", and one optimiser for
each part. Its recipe is chosen again from those facts.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lgan import recipes
from lgan.encoding import restore_encoding
from lgan.errors import InputError
from lgan.recipes import Ensemble, ParticlePlan, Recipe, Setting

LATENT_KINDS = {"FixedLatent": "fixed", "ConditionalParticles": "mixture_density"}
RENAMED = {
    "likelihood.simulator.": "surrogate.",
    "features.": "objective.cost.network.",
    "critic.": "objective.critic.",
    "critic_encoder.": "objective.encoder.",
}


def upgrade(contents: dict[str, Any]) -> dict[str, Any]:
    model, training = contents["lgan"], contents.get("lgan_training")
    model |= {"format": 2} | {name: model.get(name) for name in ("condition_encoder", "problem")}
    origin = model["origin"]
    if (facts := origin.pop("facts", None)) is None:  # It was put together by hand.
        return contents
    facts |= training["facts"] if training else {}  # Some were found after the origin was noted.
    recipe = _recipe(model, facts, training)
    origin["recipe"] = recipe.to_dict()
    if "operator_signature" in facts:
        found = {"signature": facts["operator_signature"], "noisy_pairs": facts.get("noisy_pairs")}
        origin["operator"] = found
    if training is not None:
        contents["state_dict"] = _weights(contents["state_dict"], facts, recipe)
        contents["lgan_training"] = {"rows": training["rows"], "schedule": training["course"]}
        if "optimizer_states" in contents:
            optimizers = contents["optimizer_states"]
            if facts.get("stand_in") and not recipe.surrogate:
                del optimizers[2]  # With no held-out rows, it was idle.
            contents["optimizer_states"] = _optimizers(optimizers, recipe)
            _count_steps(contents["loops"]["fit_loop"], recipe)
    return contents


def _recipe(model: dict[str, Any], facts: dict[str, Any], training: Any) -> Recipe:
    options, latent = model["origin"]["hyperparameters"], model["latent"]["config"]
    kind: Any = "mixture" if facts["from_data"] else "particles"
    kind = LATENT_KINDS.get(model["latent"]["class"], kind)
    plan = None
    if training and training["particle_plan"]:
        plan = ParticlePlan(**training["particle_plan"])
    elif kind != "fixed":
        plan = ParticlePlan(start="data" if facts["from_data"] else "random")
    held_out = min(int(facts["rows"] * options["validation_fraction"]), 2_000)
    y = model["y_encoding"]
    setting = Setting(
        options["seed"],
        facts["rows"],
        held_out if held_out >= 3 else 0,
        restore_encoding(model["x_encoding"]).shape,
        y and restore_encoding(y).shape,
        plan and replace(plan, start="data" if facts["from_data"] else "random"),
        fresh=facts["fresh"],
        assignable=not facts["fresh"],
        variance=facts.get("variance", 1.0),
        bandwidth=facts.get("bandwidth"),
        spread=facts.get("spread", 1.0),
        continuous_y=facts.get("stand_in", False),
    )
    # A subclass may have any name, so its base is known by its options.
    choose = recipes.kernel_score_recipe
    if "objective" in facts:
        choose, options = recipes.cloud_recipe, options | {"objective": facts["objective"]}
    elif "stand_in" not in facts:
        choose = recipes.image_recipe
    elif "critic_steps" in options:
        choose = recipes.wasserstein_recipe
    try:
        recipe = choose(options | {"latent_dim": latent["dim"]}, setting)
    except InputError:  # A U-Net refuses a depth, which a generator of the user's could take.
        recipe = choose(options | {"latent_dim": latent["dim"], "depth": None}, setting)
    if options.get("warp") and "noisy_pairs" not in facts:
        recipe = recipes.with_warping(recipe)
    ensemble = None
    if kind == "mixture_density":
        ensemble = Ensemble(*(latent[k] for k in ("count", "folds", "repeats", "width", "depth")))
    offsets = latent.get("framed", False)
    own = None if model["generator"] else model["origin"]["class"]
    return replace(
        recipe,
        latent_kind=kind,
        particles=plan,
        offsets=offsets,
        ensemble=ensemble,
        own_generator=own,
    )


def _weights(old: dict[str, Tensor], facts: dict[str, Any], recipe: Recipe) -> dict[str, Tensor]:
    new = {}
    for key, value in old.items():
        prefix = next((prefix for prefix in RENAMED if key.startswith(prefix)), None)
        # A subclass of another module may have had a network of its own under such a name.
        is_lgans = prefix and (prefix != "features." or "labels" in facts)
        new[RENAMED[prefix] + key.removeprefix(prefix) if prefix and is_lgans else key] = value
    if not recipe.surrogate:
        new = {key: value for key, value in new.items() if not key.startswith("surrogate.")}
    nothing = torch.empty(0)
    if recipe.objective == "sinkhorn":
        new["objective.warm_start"] = facts.get("warm_start", nothing)
    elif "labels" in facts:
        new |= {
            "objective.assignments": facts.get("owners", facts["labels"][:, None]),
            "objective.axes": nothing,
            "objective.embedding": nothing,
        }
        if facts["from_data"]:
            new |= {"codes.centre": facts["centre"], "codes.axes": facts["axes"]}
    elif recipe.objective == "local":
        names = {"assignments": "owners", "axes": "axes", "embedding": "embedding"}
        new |= {f"objective.{name}": facts[fact] for name, fact in names.items()}
    return new


def _optimizers(old: list[dict[str, Any]], recipe: Recipe) -> list[dict[str, Any]]:
    """The parts' optimisers as the groups of one, in the same order. A critic keeps its own."""
    players = [old[:-1], old[-1:]] if recipe.objective == "wasserstein" else [old]
    merged = []
    for optimizers in players:
        state: dict[int, Any] = {}
        groups, count = [], 0
        for optimizer in optimizers:
            (group,) = optimizer["param_groups"]
            state |= {count + at: values for at, values in optimizer["state"].items()}
            group |= {"params": [count + at for at in group["params"]]}
            groups.append(group | {"first_lr": group["lr"], "factor": 1.0})
            count += len(group["params"])
        merged.append({"state": state, "param_groups": groups})
    return merged


def _count_steps(loop: dict[str, Any], recipe: Recipe) -> None:
    """Lightning counts the steps of automatic and of manual optimisation apart."""
    if recipe.objective != "wasserstein":
        automatic = loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]
        automatic["step"] = loop["epoch_loop.manual_optimization.optim_step_progress"]
