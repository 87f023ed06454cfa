"""The defaults of ImageGAN."""

import math

from lgan.errors import InputError
from lgan.recipes.recipe import Options, Phase, Recipe, Setting, choose_latent, make_recipe
from lgan.recipes.sizes import image_batch_size, image_steps

GROUP_SIZE = 32
# After decoding, the generator is nearly right, and a full rate would shake it loose.
REFINING_RATE = 0.3


def image_recipe(options: Options, setting: Setting) -> Recipe:
    """Particles lie on the images' PCA codes, which the generator first learns to decode."""
    plan = setting.particles
    if plan and plan.start == "data" and not (setting.assignable or setting.trained):
        raise InputError(
            'An image\'s particles with start="data" need rows that can be indexed. Give the '
            "loader's dataset to lgan.ImageDataModule."
        )
    from_data = plan is not None and plan.start != "random" and setting.assignable
    latent = choose_latent(options, setting, "mixture" if from_data else None)
    rows = setting.rows - setting.held_out
    steps, decodes = image_steps(rows), latent == "mixture" and setting.assignable
    transport = Phase(
        "generator",
        # A particle has few images, and held-out scores hardly see it closing in on them.
        math.ceil(min(steps / 2, rows / 4)) if decodes else 2 * steps,
        rate=REFINING_RATE if decodes or setting.trained else 1.0,
        clip=10.0,
        # The score is blind to fine detail, which more steps do improve: it only catches harm.
        tolerance=3.0,
        patience=steps,
    )
    has_groups = setting.loader_rows is None and (decodes or setting.y_shape is not None)
    return make_recipe(
        options,
        setting,
        latent_kind=latent,
        latent_dim=options["latent_dim"],
        generator="unet",
        width=options["width"],
        rescale_x=setting.rescale_x,
        objective="local",
        eps=options["eps"],
        group_size=GROUP_SIZE if has_groups and "objective" not in setting.parts else None,
        batch_size=setting.loader_rows
        or options["batch_size"]
        or image_batch_size(setting.x_shape, 128),
        lr=options["lr"],
        weight_decay=0.1,
        muon=True,
        phases=(Phase("decoding", steps, clip=10.0), transport) if decodes else (transport,),
    )
