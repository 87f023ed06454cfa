"""Places a SinkhornGAN's particles on its rows, and assigns each row to them."""

from typing import TYPE_CHECKING

from torch import Tensor

from lgan.latents import Particles
from lgan.latents.embedding import Embedding, principal_embedding
from lgan.latents.mixture import Mixture
from lgan.latents.start import assign, mixture_on, radius_around
from lgan.nets import MLPGenerator
from lgan.training.stopping import errors_worse

if TYPE_CHECKING:
    from lgan.modules import SinkhornGAN

# In nats. Trained particles are tuned together with their generator, so only a real move of the
# rows is worth placing them anew.
LEAST_GAIN = 1.0


def place_particles(module: "SinkhornGAN", from_scratch: bool) -> None:
    """Fit a mixture in the rows' PCA embedding, whose inverse the default generator starts as."""
    recipe, source, model = module.recipe, module.source, module.model
    plan, dim, split = recipe.particles, recipe.latent_dim, source.split
    generator = module.default_generator if recipe.offsets else None
    assert plan is not None
    if from_scratch:
        scale = source.x_units[1] if source.x_units else 1.0
        pca = (
            source.pca
            if dim == len(source.pca.axes)
            else principal_embedding(source.for_pca(), dim)
        )
    elif isinstance(generator, MLPGenerator):
        scale = float(generator.axes[0].norm())
        pca = Embedding(generator.centre.float().cpu(), generator.axes[:dim].float().cpu() / scale)
    else:
        return
    points, random = pca(source.x[:]) / scale, module.random("particles", 0)
    # Held-out rows set no shape, so they can judge shapes. They do count towards the masses,
    # unless they are a validation loader's, which need not even have the same law.
    mixture = mixture_on(points[split.rest], plan, random)
    trained = model.latent if isinstance(model.latent, Particles) else None
    if trained is not None:
        earlier = assign(trained.as_mixture(), points[split.rest], random)[0]
        if _is_clearly_better(
            mixture, earlier, points[split.held if split.held_out else split.rest]
        ):
            trained = None
        else:
            mixture = trained.as_mixture()
    mixture, assignments = assign(
        mixture, points[split.rest] if source.loader_rows else points, random
    )
    if trained is not None:
        trained.weights.copy_(mixture.weights)
    else:
        radius = radius_around(points, plan)
        model.latent = particles = Particles.from_mixture(
            mixture, plan.noise, radius, recipe.offsets
        )
        if from_scratch and isinstance(generator, MLPGenerator):
            gain = scale * float(particles.weights @ particles.units)
            generator.start_at(pca.centre, scale * pca.axes, gain)
    if recipe.group_size:
        objective = module.objective
        objective.assignments, objective.embedding = assignments, pca.axes
        objective.axes = scale * mixture.axes().float()


def _is_clearly_better(mixture: Mixture, other: Mixture, points: Tensor) -> bool:
    losses, others = (-each.log_likelihoods(points) for each in (mixture, other))
    return bool((others - losses).mean() > LEAST_GAIN) and errors_worse(others, losses) > 2
