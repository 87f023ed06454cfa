"""Each stage of training as a plain PyTorch loop.

A loop borrows lgan's networks and loss functions, so that the arithmetic is the same. Batches,
noise, gradients, updates and weight averaging are written out here, as anyone would write them.
"""

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from lgan.latents import ConditionalParticles, Draws, Particles
from lgan.modules import ImageGAN, InverseGAN
from lgan.modules.image_start import Codes
from lgan.modules.muon import Muon
from lgan.modules.neighbourhoods import Frames
from lgan.modules.warping import warped
from lgan.objectives.divergences import SinkhornObjective, local_divergence
from lgan.objectives.scores import kernel_score, patch_score

Step = Callable[[], None]


class Copies:
    """A module's networks and rows, for a loop to train without touching the module."""

    def __init__(self, module: Any) -> None:
        self.options, self.facts = module.hparams, module.facts
        self.batch_size = getattr(module, "batch_size", module.hparams.batch_size)
        self._simulator = module.data.simulator if module.data.fresh else None
        self.x, self.y = (rows if rows is None else rows[:] for rows in module.data.train[:2])
        self._originals = nn.ModuleDict(dict(module.named_children()))
        self.networks = copy.deepcopy(self._originals, {id(module): module})
        self.model = self.networks["model"]

    def catch_up(self) -> None:
        """Take the module's weights, on which the time of a transport solve depends."""
        self.networks.load_state_dict(self._originals.state_dict())

    def rows(self, *shape: int) -> tuple[Tensor, Tensor]:
        if self._simulator is not None:
            x, y = (rows.unflatten(0, shape) for rows in self._simulator(math.prod(shape)))
            return (x - 0.1) / 0.6, (y - 0.1) / 0.6  # Any shift and scale take the same time.
        index = torch.randint(len(self.x), shape)
        return self.x[index], None if self.y is None else self.y[index]


def descent(
    parameters: Iterable[Tensor],
    average: bool,
    clip: float | None = None,
    convolutional: Iterable[Tensor] = (),
) -> Callable[[Tensor], None]:
    """AdamW for `parameters`. Image generators need lgan's Muon: torch's takes no convolutions."""
    groups = {torch.optim.AdamW: list(parameters), Muon: list(convolutional)}
    optimizers = [kind(group, 1e-4, fused=True) for kind, group in groups.items() if group]
    parameters = [parameter for group in groups.values() for parameter in group]
    averages = [parameter.detach().clone() for parameter in parameters]

    def update(loss: Tensor) -> None:
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward(inputs=parameters)
        if clip is not None:
            nn.utils.clip_grad_norm_(parameters, clip, foreach=True)
        for optimizer in optimizers:
            optimizer.step()
        if average:
            with torch.no_grad():
                torch._foreach_lerp_(averages, parameters, 0.005)

    return update


@torch.no_grad()
def project(particles: Particles) -> None:
    """Back into their ball."""
    excess = particles.positions.norm(dim=1, keepdim=True) / particles.radius
    particles.coordinates.div_(excess.clamp(min=1))


def around(particles: Particles, chosen: Tensor, noise: Tensor) -> Tensor:
    if particles.noise is None:
        noise = noise * particles.log_scales[chosen, None].exp() @ particles.axes[chosen]
    else:
        noise = noise * particles.noise
    z = particles.positions[chosen, None] + noise
    if particles.framed:
        z = torch.cat([z, noise / (2 * particles.units[chosen, None])], -1)
    return z.flatten(0, 1)


def transport(own: Copies, eps: float) -> Step:
    """Algorithm 1 of Luise et al., on lgan's solver and with its stratified draws."""
    particles, generator, size = own.model.latent, own.model.generator, own.batch_size
    update = descent(own.model.parameters(), own.options.settle)
    divergence = SinkhornObjective(memory={})
    steps = torch.tensor([1 / size, 0.618, 0.414, 0.732][: 1 + particles.dim])

    def step() -> None:
        most = own.options.data_batch_size
        real = own.x if len(own.x) <= most else own.rows(most)[0]
        lattice = (torch.randperm(size)[:, None] * steps + torch.rand(len(steps))).frac()
        chosen = (lattice[:, 0] * particles.count).long().clamp(max=particles.count - 1)
        noise = torch.special.ndtri(lattice[:, None, 1:].clamp(1e-7, 1 - 1e-7))
        update(divergence(generator(around(particles, chosen, noise)), real, eps))
        project(particles)

    return step


def neighbours(own: Copies, size: int) -> Callable[[int], tuple[Tensor, Tensor]]:
    """Draws some particles, and `size` of each one's rows."""
    owners = own.facts["owners"][:, 0]
    order, counts = owners.argsort(), owners.bincount()
    starts = counts.cumsum(0) - counts

    def draw(groups: int) -> tuple[Tensor, Tensor]:
        chosen = torch.multinomial(counts.float(), groups, replacement=True)
        places = (torch.rand(groups, size) * counts[chosen, None]).long()
        return chosen, own.x[order[starts[chosen, None] + places]]

    return draw


def neighbourhoods(own: Copies, eps: float) -> Step:
    particles, generator = own.model.latent, own.model.generator
    size = 32 if particles.dim <= 8 else 64
    draw, frames = neighbours(own, size), Frames(own.facts["axes"], own.facts["embedding"])
    update, groups = descent(own.model.parameters(), True), own.batch_size // size

    def step() -> None:
        chosen, real = draw(groups)
        z = around(particles, chosen, torch.randn(groups, size, particles.dim))
        x = own.model.x_encoding.constrain(generator(z))
        both = frames(torch.cat([x.view_as(real), real], 1) - real[:, :1], chosen)
        update(local_divergence(both[:, :size], both[:, size:].detach(), eps).mean())
        project(particles)

    return step


def likelihood(own: Copies, stage: str) -> Step:
    """Particles for x given y, those for y given x, or the first on rows drawn from the second."""
    simulator = own.networks["likelihood"].simulator
    particles = simulator if stage == "stand_in" else own.model.latent
    members, update = particles.members, descent(particles.parameters(), True, clip=1.0)
    size = own.batch_size // min(members, 4)

    @torch.no_grad()
    def simulated(x: Tensor) -> tuple[Tensor, Tensor]:
        x = own.model.x_encoding.constrain(x + 0.07 * torch.randn_like(x))
        uniforms, normals = (
            torch.rand(members, size, 1),
            torch.randn(members, size, 1, simulator.dim),
        )
        residual = simulator.components(x).sample(uniforms, normals)[:, :, 0]
        return x, simulator.trend.restore(residual, x)

    def step() -> None:
        x, y = own.rows(members, size)
        x, y = {"stand_in": (y, x), "particles": (x, y)}.get(stage) or simulated(x)
        parts = particles.components(y)
        losses = -parts.log_density(particles.trend.remove(x, y))
        if stage != "particles_on_stand_in":
            losses = losses - 0.1 * parts.log_weights.mean((-1, -2))
        if stage == "particles":
            with torch.no_grad():
                spreads = parts.log_weights.exp() * parts.log_scales.mean(-2, keepdim=True)
            losses = losses * spreads.sum((-1, -2)).softmax(1) * size
        update(losses.mean())

    return step


def decoding(own: Copies) -> Step:
    update = descent([], True, 10.0, own.model.generator.parameters())
    codes = Codes(own.facts["centre"], own.facts["axes"])

    def step() -> None:
        x, _ = own.rows(own.batch_size // 2)
        raw = own.model.generator(codes(x))
        update(((raw - x) * (own.model.x_encoding.constrain(raw.detach()) != x)).square().mean())

    return step


def feature_cost(own: Copies) -> Step:
    particles, network = own.model.latent, own.networks["features"]
    update = descent(particles.parameters(), True, 10.0, own.model.generator.parameters())
    groups, draw = own.batch_size // 32, neighbours(own, 32)

    def step() -> None:
        chosen, real = draw(groups)
        z = around(particles, chosen, torch.randn(groups, 32, particles.dim))
        x = own.model.generate(z[:, None])[:, 0]
        features = network(torch.cat([x, real.flatten(0, 1)])).flatten(1)
        fake, true = features.unflatten(0, (2, groups, 32))
        unit = true.detach().var(1).sum(-1).mean().sqrt()
        update(local_divergence(fake / unit, true / unit, own.options.eps).mean())
        project(particles)

    return step


def samples(own: Copies, y: Tensor, count: int) -> Tensor:
    latent = own.model.latent
    z = torch.randn(len(y), count, latent.dim)
    if isinstance(latent, ConditionalParticles):
        with torch.no_grad():
            z = latent(Draws(torch.rand(len(y), count, 2), z), y, torch.zeros(len(y), dtype=int))
    return own.model.generate(z, y)


def score(own: Copies) -> Step:
    update = descent(own.model.generator.parameters(), True, clip=10.0)

    def step() -> None:
        x, y = own.rows(own.batch_size)
        update(kernel_score(samples(own, y, 8), x, own.facts["bandwidth"]).mean())

    return step


def inpainting(own: Copies, warp: bool) -> Step:
    model, update = own.model, descent([], True, 10.0, own.model.parameters())

    def step() -> None:
        x, _ = own.rows(own.batch_size)
        x = model.x_encoding.constrain(warped(x, torch.default_generator)) if warp else x
        y = model.y_encoding.from_units(model.measure(model.x_encoding.to_units(x)))
        drawn = samples(own, y, 3)
        errors = drawn - x[:, None]
        products = errors.sum(1).square() - errors.square().sum(1)
        update(patch_score(drawn, x).mean() + products.mean() / 6)

    return step


def adversarial(own: Copies) -> Step:
    """A critic on pairs, with a one-sided penalty on its slope in x."""
    critic, size, spread = own.networks["critic"], own.batch_size, own.facts["spread"]
    update_critic = descent(critic.parameters(), average=False)
    update_generator = descent(own.model.parameters(), average=True, clip=10.0)

    def contest(x: Tensor, y: Tensor) -> Tensor:
        first, second = samples(own, y, 2).unbind(1)
        coin = torch.rand(size, *[1] * (x.ndim - 1)) < 0.5
        real = torch.cat([x.where(coin, first), second.where(coin, x)], 1)
        return torch.stack([real, torch.cat([first, second], 1)], 1)

    def gap(pairs: Tensor, y: Tensor) -> Tensor:
        values = critic(pairs, y)
        return (values[:, 0] - values[:, 1]).mean() / spread

    def step() -> None:
        for _ in range(own.options.critic_steps):
            x, y = own.rows(size)
            with torch.no_grad():
                pairs = contest(x, y)
            share = torch.rand(size, *[1] * (pairs.ndim - 1))
            between = pairs[:, :1].lerp(pairs[:, 1:], share).requires_grad_()
            (slope,) = torch.autograd.grad(critic(between, y).sum(), between, create_graph=True)
            excess = slope.reshape(size, 2, -1).norm(dim=2).amax(1) - 1
            update_critic(own.options.penalty * excess.relu().square().mean() - gap(pairs, y))
        x, y = own.rows(size)
        update_generator(gap(contest(x, y), y))

    return step


def loop_for(module: Any, own: Copies) -> Step:
    """The loop that does what the module's present stage does."""
    stage = module.course.stage.name
    if isinstance(module, ImageGAN):
        return decoding(own) if stage == "decoding" else feature_cost(own)
    if isinstance(module, InverseGAN):
        return inpainting(own, warp=stage == "warped")
    if not module.conditional:
        local = module.facts["objective"] == "local"
        return (neighbourhoods if local else transport)(own, module.eps)
    if stage != "score":
        return likelihood(own, stage)
    return adversarial(own) if "critic" in own.networks else score(own)
