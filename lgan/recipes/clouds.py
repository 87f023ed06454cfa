"""The defaults of SinkhornGAN."""

import math

from lgan.nets import is_image
from lgan.recipes.recipe import Options, Phase, Recipe, Setting, choose_latent, make_recipe

LOCAL_EPS = 0.3  # Of a neighbourhood's variance.
GLOBAL_EPS = 0.003  # Of the data's variance.
FEWEST_TO_SEE_MEMORISING = 60


def cloud_recipe(options: Options, setting: Setting) -> Recipe:
    """Particles start from the data where they can, and are then trained on the local loss."""
    objective, plan = options.get("objective", "own"), setting.particles
    dim = setting.trained.latent_dim if setting.trained else options["latent_dim"] or setting.rank
    images = is_image(setting.x_shape)
    # Projecting to fewer dimensions than the data has would fold it onto itself. Images start from
    # the data only on request, as ImageGAN does that better.
    suits = objective == "local" or (dim >= setting.rank and not images)
    from_data = plan is not None and (plan.start == "data" or (plan.start == "auto" and suits))
    latent = choose_latent(options, setting, "mixture" if from_data else None)
    has_neighbourhoods = latent == "mixture" and setting.assignable
    if objective == "auto":
        objective = "local" if has_neighbourhoods and options["rho"] is None else "sinkhorn"
    local = objective == "local"
    default_eps = LOCAL_EPS if local else GLOBAL_EPS * (setting.variance or 1.0)

    widths, convolutional = options["widths"], images and latent != "mixture"
    is_small = math.prod(setting.x_shape) <= 8 or setting.rows < 1_000
    # Only lgan's own generator can start as the inverse of the particles' embedding.
    starts_close = latent == "mixture" and not setting.own_generator
    steps = min(1.5 * setting.rows, 60 * math.sqrt(setting.rows))
    phase = Phase(
        "generator",
        int(min(max(steps, 300 if starts_close else 3_000), 8_000)),
        # The score is blind to detail finer than its noise, which more steps do improve. But too
        # few held-out rows can't see memorising, so then a gain must show.
        tolerance=-2.0 if local and setting.held_out < FEWEST_TO_SEE_MEMORISING else 2.0,
        patience=8 if starts_close else 20,
    )
    return make_recipe(
        options,
        setting,
        latent_kind=latent,
        latent_dim=dim,
        offsets=starts_close,
        generator="unet" if convolutional and widths is None else "mlp",
        widths=[128 if is_small else 256] * 3 if widths is None else list(widths),
        width=16 if convolutional else None,
        activations=options["activations"],
        rescale_x=setting.rescale_x,
        objective=objective,
        eps=None if objective == "energy" else options["eps"] or default_eps,
        # Shapes in more dimensions take more points to see.
        group_size=(32 if dim <= 8 else 64) if local and has_neighbourhoods else None,
        batch_size=options["batch_size"],
        lr=options["lr"],
        phases=(phase,),
    )
