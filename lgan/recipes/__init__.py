"""Every default that depends on the data. A module's options and its data go in, and a `Recipe`
comes out: which latent, networks and objective, at what sizes, in which phases.
"""

from lgan.recipes.clouds import cloud_recipe
from lgan.recipes.conditional import kernel_score_recipe, wasserstein_recipe, with_warping
from lgan.recipes.images import image_recipe
from lgan.recipes.particles import ParticlePlan
from lgan.recipes.recipe import Ensemble, Phase, Recipe, Setting
from lgan.recipes.tables import table_recipe

__all__ = [
    "Ensemble",
    "ParticlePlan",
    "Phase",
    "Recipe",
    "Setting",
    "cloud_recipe",
    "image_recipe",
    "kernel_score_recipe",
    "table_recipe",
    "wasserstein_recipe",
    "with_warping",
]
