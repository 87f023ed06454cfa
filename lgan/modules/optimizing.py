"""A module's optimisers: lgan's own, those that the user passes, and LightningCLI's."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lgan.errors import InputError
from lgan.modules.options import changed_options, refuse_unused
from lgan.training.optimizers import default_optimizer

if TYPE_CHECKING:
    from lgan.modules.base import BaseGAN

Group = dict[str, Any]
MIXTURE_DENSITY_DECAY = 0.01


def generator_groups(
    module: "BaseGAN", *more: Group, without: nn.Module | None = None
) -> list[Group]:
    """The generator's, the latent's and `more` parameter groups, and one of all the others."""
    recipe, model = module.recipe, module.model
    latent: list[nn.Module] = [model.latent]
    if recipe.ensemble and model.condition_encoder is not None:  # The likelihood trains it.
        latent.append(model.condition_encoder)
    particles = _parameters(*latent)
    is_sgd = recipe.particles is not None and recipe.particles.optimizer == "sgd"
    groups = [
        {
            "name": "generator",
            "params": _except(model.parameters(), particles),
            "lr": recipe.lr,
            "weight_decay": recipe.weight_decay,
            "method": "muon" if recipe.muon else "adamw",
        },
        {
            "name": "particles",
            "params": particles,
            "lr": recipe.latent_lr,
            "weight_decay": MIXTURE_DENSITY_DECAY if recipe.ensemble else 0.0,
            "method": "sgd" if is_sgd else "adamw",
        },
        *more,
    ]
    taken = [p for group in groups for p in group["params"]] + _parameters(without)
    others = _except((p for p in module.parameters() if p.requires_grad), taken)
    outside = _except(others, _parameters(module.objective))
    if outside and model.consistency is not None and model.consistency.__name__ != "project":
        raise InputError(
            f"{type(module).__name__} has parameters outside its networks, which a model file "
            "would lose to enforce_consistency. Put them in the generator, or freeze them."
        )
    groups.append({"name": "other", "params": others, "lr": recipe.lr})
    return [group for group in groups if group["params"]]


def _parameters(*networks: nn.Module | None) -> list[nn.Parameter]:
    return list(nn.ModuleList(n for n in networks if n is not None).parameters())


def _except(parameters: Iterable[nn.Parameter], others: list[nn.Parameter]) -> list[nn.Parameter]:
    unwanted = set(map(id, others))
    return [parameter for parameter in parameters if id(parameter) not in unwanted]


def configure(module: "BaseGAN", groups: list[Group], asked: dict[str, float | None]) -> Any:
    """One player's optimiser and any scheduler. `asked` has the user's rates, by group."""
    module.used_parts |= {"optimizer", "lr_scheduler"}
    if (factory := module.parts.get("optimizer")) is None:
        trainer = module.attached_trainer
        # Lightning won't clip for a fused optimiser under autocast.
        is_clipped = trainer and trainer.gradient_clip_val and trainer.precision == "bf16-mixed"
        optimizer = default_optimizer(groups, module.adam_betas, fused=not is_clipped)
    else:
        _refuse_replaced_options(module)
        apart = [
            {"params": g["params"], "lr": asked[g["name"]]} for g in groups if asked.get(g["name"])
        ]
        rest = [p for group in groups if not asked.get(group["name"]) for p in group["params"]]
        optimizer = factory([{"params": rest}] * bool(rest) + apart if apart else rest)
    if "lr_scheduler" not in module.parts:
        return {"optimizer": optimizer}
    scheduler = module.parts["lr_scheduler"](optimizer)
    if not isinstance(scheduler, ReduceLROnPlateau):
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }
    return {
        "optimizer": optimizer,
        "lr_scheduler": {"scheduler": scheduler, "monitor": "val/score"},
    }


def _refuse_replaced_options(module: "BaseGAN") -> None:
    refuse_unused(module, ["lr"], "your optimiser has a rate of its own")
    if (plan := module.recipe.particles) and plan.optimizer != "adam":
        raise InputError("Your optimiser moves the particles too: leave ParticleLatent's out.")


def check_optimizers(module: "BaseGAN") -> None:
    """Fill in an optimiser that was made before the networks, and refuse a wrong number of them."""
    optimizers = module.trainer.optimizers
    if len(optimizers) != module.players:
        which = "one optimiser" if module.players == 1 else "the generator's, then the critic's"
        raise InputError(
            f"{type(module).__name__} needs {which}, but got {len(optimizers)} optimiser(s). "
            "Its argument optimizer (--model.optimizer) serves each player."
        )
    for group in optimizers[0].param_groups:
        if any(parameter is module.placeholders[0] for parameter in group["params"]):
            _refuse_replaced_options(module)
            plan = module.recipe.particles
            if module.parts.keys() & {"optimizer", "lr_scheduler"} or (plan and plan.lr):
                raise InputError(
                    "--optimizer replaces the module's optimizer and lr_scheduler, and the "
                    "particles' lr. Leave those out, or use --model.optimizer in its place."
                )
            group["params"][:] = module.parameters()
    schedulers = [config.scheduler for config in module.trainer.lr_scheduler_configs]
    if module.players > 1 and any(isinstance(each, ReduceLROnPlateau) for each in schedulers):
        raise InputError("ReduceLROnPlateau needs a module with one player. Use another scheduler.")
    if "optimizer" not in module.used_parts:
        _check_override(module)


def _check_override(module: "BaseGAN") -> None:
    """The user's configure_optimizers must train what the phases train, and drop no option."""
    optimizers, model, plan = module.trainer.optimizers, module.model, module.recipe.particles
    for name in module.parts.keys() & {"optimizer", "lr_scheduler"}:
        raise InputError(f"{name} would have no effect, as configure_optimizers is overridden.")
    held = [{p for group in each.param_groups for p in group["params"]} for each in optimizers]
    if len(held) > 1 and held[1] & set(model.generator.parameters()):
        raise InputError("configure_optimizers must give the generator's optimiser first.")
    if module.recipe.phases[0].name == "particles" and not held[0] & set(model.latent.parameters()):
        raise InputError(
            "The optimiser lacks the latent, which this model fits first. Give it "
            "self.parameters(), or use particles=False."
        )
    groups = [group for each in optimizers for group in each.param_groups]
    rates = {group.get(key) for group in groups for key in ("lr", "initial_lr", "max_lr")}
    asked = {name: module.hparams[name] for name in changed_options(module, "lr", "critic_lr")}
    for name, rate in (asked | {"The particles' lr": plan and plan.lr}).items():
        if rate and rate not in rates:  # It may have been scaled on purpose.
            warnings.warn(
                f"{name} is {rate}, but configure_optimizers uses no such rate.", stacklevel=1
            )
