"""The defaults of TableGAN."""

import math

from lgan.errors import InputError
from lgan.recipes.recipe import Options, Phase, Recipe, Setting, make_recipe

# A step's time follows its rows times its columns. A usual table gets this many of those in all,
# and a larger one somewhat more.
USUAL_CELLS, USUAL_WORK, MOST_WORK = 300_000, 7.5e6, 2.4e7
MOST_EPOCHS, UNWATCHED_EPOCHS, FEWEST_STEPS = 80, 10, 30
BATCH_CELLS = 25_000
FEW_ROWS, MOST_RISK = 1_500, 3.0
LEAST_DECAY, USUAL_DECAY, DROPOUT, MANY_EPOCHS = 0.17, 0.4, 0.1, 50


def table_recipe(options: Options, setting: Setting) -> Recipe:
    """The masses of the cells by likelihood, and then the places in them by the kernel score."""
    if setting.particles and not setting.trained:
        raise InputError("A TableGAN's particles are its table's cells: leave ParticleLatent out.")
    rows, columns = setting.rows - setting.held_out, setting.x_shape[0]
    batch = options["batch_size"] or max(16, min(256, rows // 8, BATCH_CELLS // columns))
    work = min(MOST_WORK, USUAL_WORK * max(1, rows * columns / USUAL_CELLS) ** 0.3)
    # With nothing held out, only a short fit is safe from memorising.
    epochs = min(work / (rows * columns), MOST_EPOCHS if setting.held_out else UNWATCHED_EPOCHS)
    steps = max(FEWEST_STEPS, math.ceil(epochs * rows / batch))
    # The fewer the rows, and the more often it sees them, the sooner it would memorise them.
    risk = min(1.0, epochs / MANY_EPOCHS) ** 2 * min(max(1.0, FEW_ROWS / rows), MOST_RISK)
    every = max(10, min(100, steps // 25))
    masses = Phase(
        "particles", steps, share=5.0, clip=3.0, check_every=every, patience=5, calibrates=True
    )
    # Uniform places are already close, so the generator must prove that it helps.
    places = Phase(
        "generator",
        min(600, max(steps, FEWEST_STEPS)),
        rate=0.5,
        check_every=50,
        tolerance=-2.0,
        patience=2,
    )
    return make_recipe(
        options,
        setting,
        latent_kind="cells",
        latent_dim=columns,
        generator="cells",
        width=options["width"],
        depth=options["depth"],
        objective="kernel_score",
        bandwidth=0.15,
        draws=4,
        batch_size=batch,
        lr=options["lr"],
        weight_decay=LEAST_DECAY + risk * (USUAL_DECAY - LEAST_DECAY),
        dropout=risk * DROPOUT,
        muon=True,
        phases=(masses, places),
    )
