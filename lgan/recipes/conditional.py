"""The defaults of the conditional modules."""

import math
from dataclasses import replace
from typing import Any

from lgan.errors import InputError
from lgan.nets import is_image, noise_size
from lgan.recipes.recipe import (
    Ensemble,
    LatentKind,
    Options,
    Phase,
    Recipe,
    Setting,
    choose_latent,
    make_recipe,
)
from lgan.recipes.sizes import image_batch_size, image_steps

LARGEST_LATENT = 128
LARGEST_MIXTURE_DIM, LARGEST_SURROGATE_DIM = 64, 32
# Small data needs an ensemble most: its members have about this many rows in all.
ENSEMBLE_ROWS, MOST_MEMBERS = 16_000, 20
# A member's outputs for one condition. Fewer particles fit in them as the dimension grows.
OUTPUTS = 360
# How many rows a source of endless new ones counts as.
FRESH_ROWS = 100_000
# In nats. Progress slower than this isn't worth the wait.
LEAST_GAIN = 0.03


def kernel_score_recipe(options: Options, setting: Setting) -> Recipe:
    """A mixture density network where one suits, and then the generator on a proper score."""
    images = is_image(setting.x_shape)
    return _conditional_recipe(
        options,
        setting,
        _choose_latent(options, setting, by_default=True),
        Phase("generator", 10_000),
        objective="patch_score" if images and not options["bandwidth"] else "kernel_score",
        draws=options["draws"] or (3 if images else 8),
        lr=options["lr"] or (5e-3 if images else 2e-3),
        weight_decay=0.3 if images else 0.0,
        muon=images,
    )


def wasserstein_recipe(options: Options, setting: Setting) -> Recipe:
    """Objective (4) of Martin (2021), from a fixed latent unless particles are asked for."""
    return _conditional_recipe(
        options,
        setting,
        _choose_latent(options, setting, by_default=False),
        # Adversarial training gets worse before it gets better, so it is given more patience.
        Phase("generator", 7_500, patience=30, check_every=200),
        objective="wasserstein",
        draws=4 if options["score_weight"] else 2,
        lr=options["lr"],
        # Without it both networks fit the noise of single rows, as the freedom in y allows.
        weight_decay=0.1,
    )


def with_warping(recipe: Recipe) -> Recipe:
    """Train on warped images first. True ones then take out what distortion taught wrongly."""
    (phase,) = recipe.phases
    # True images are soon memorised, so the held-out ones are consulted often.
    last = replace(phase, steps=round(phase.steps / 4), share=0.25, rate=0.3, check_every=50)
    return replace(recipe, phases=(replace(phase, name="warped", calibrates=False), last))


def _choose_latent(options: Options, setting: Setting, by_default: bool) -> LatentKind:
    plan, size = setting.particles, math.prod(setting.x_shape)
    if plan is None or setting.trained:
        return choose_latent(options, setting, None)
    has_images = is_image(setting.x_shape) or is_image(setting.y_shape)
    possible = not has_images and (options["latent_dim"] or size) == size <= LARGEST_MIXTURE_DIM
    if plan.start == "data" and not possible:
        raise InputError(
            f"Conditional particles start from the data only for x of up to {LARGEST_MIXTURE_DIM} "
            "values, with the default latent_dim and no images."
        )
    # Such a z is already a sample of x, which only lgan's own generator knows to pass on.
    suits = by_default and possible and not setting.own_generator
    if not (plan.start == "data" or (plan.start == "auto" and suits)):
        return choose_latent(options, setting, None)
    if plan.noise is not None or plan.alternate or plan.radius:
        raise InputError(
            "Particles that start from the data learn their noise, before the generator: "
            'noise, radius and alternate need start="random".'
        )
    return choose_latent(options, setting, "mixture_density")


def _conditional_recipe(
    options: Options, setting: Setting, latent: LatentKind, phase: Phase, **choices: Any
) -> Recipe:
    size, images = math.prod(setting.x_shape), is_image(setting.x_shape)
    if images and options["depth"] is not None:
        raise InputError("A U-Net's depth follows from the images' size. Set only width.")
    has_maps = images and "generator" not in setting.parts
    dim = noise_size(setting.x_shape) if has_maps else min(size, LARGEST_LATENT)
    phase = replace(phase, clip=10.0, calibrates=latent != "mixture_density")
    if images:
        phase = replace(phase, steps=image_steps(setting.rows - setting.held_out), check_every=200)
    phases: tuple[Phase, ...] = (phase,)
    ensemble = surrogate = None
    if latent == "mixture_density":
        ensemble, surrogate, phases = _mixture_density(setting)
        if not setting.own_generator:
            # The particles are already a good model, so the generator must prove that it helps.
            phase = replace(phase, steps=4_000, tolerance=-3.0, patience=4)
        phases += (phase,)
    return make_recipe(
        options,
        setting,
        latent_kind=latent,
        latent_dim=options["latent_dim"] or dim,
        ensemble=ensemble,
        surrogate=surrogate,
        generator="unet" if images else "film",
        width=options["width"] or (16 if images else 64 if size <= 16 else 256),
        # After particles that depend on y, the generator has only their shapes left to refine.
        depth=options["depth"] or (2 if ensemble else 3),
        rescale_y=setting.rescale_y
        and not (is_image(setting.y_shape) or "generator" in setting.parts),
        bandwidth=options["bandwidth"] or setting.bandwidth,
        spread=setting.spread,
        batch_size=setting.loader_rows
        or options["batch_size"]
        or (image_batch_size(setting.x_shape, 48) if images else 256),
        phases=phases,
        **choices,
    )


def _particle_count(dim: int, rows: int) -> int:
    return max(2, min(OUTPUTS // math.comb(dim + 2, 2), max(4, rows // 120), 32))


def _mixture_density(setting: Setting) -> tuple[Ensemble, Ensemble | None, tuple[Phase, ...]]:
    """The networks of x given y, any of y given x, and the phases that train them."""
    assert setting.particles
    assert setting.y_shape
    dim, y_dim = math.prod(setting.x_shape), math.prod(setting.y_shape)
    rows = FRESH_ROWS if setting.fresh else setting.rows
    # Many small networks for few rows, and one larger for many. Each must be kept from its fold,
    # which neither a loader's batches nor a shared encoder allows.
    has_folds = setting.assignable and not setting.learned_encoder
    members = max(1, min(ENSEMBLE_ROWS // rows, MOST_MEMBERS)) if has_folds else 1
    repeats = 2 if members >= 4 else 1
    folds = min(members // repeats, setting.rows // setting.held_out) if setting.held_out else 1
    if setting.own_validation:
        folds, repeats = 1, min(members, MOST_MEMBERS // 4)
    count = setting.particles.count or _particle_count(dim, rows)
    ensemble = Ensemble(count, folds, repeats, *((48, 2) if members > 4 else (96, 3)))
    ensemble = (setting.trained and setting.trained.ensemble) or ensemble

    def phase(name: str, steps: int, **more: Any) -> Phase:
        return Phase(name, steps, clip=1.0, min_delta=LEAST_GAIN, **more)

    first = phase("particles", min(2_500 + rows // 2, 30_000), share=4.0)
    # Gaussians can't imitate a wide or discrete y, and only held-out rows could show a poor fit.
    can_imitate = setting.continuous_y and y_dim <= LARGEST_SURROGATE_DIM
    is_scaled = not (setting.rescale_x or setting.rescale_y)
    if not (can_imitate and is_scaled and setting.assignable and setting.held_out):
        return ensemble, None, (replace(first, calibrates=True),)
    count = max(2, _particle_count(y_dim, rows) // 2)
    surrogate = replace(ensemble, count=count, width=min(ensemble.width, 64))
    steps = min(1_000 + 4 * rows, 8_000 * min(dim, 5))
    last = phase("particles_on_stand_in", steps, share=2.0, calibrates=True)
    return ensemble, surrogate, (first, phase("stand_in", min(500 + rows, 15_000)), last)
