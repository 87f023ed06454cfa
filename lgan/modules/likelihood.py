"""Starts conditional particles from the data, by maximum likelihood.

There are three stages. The particles are fitted to the rows. A second set of particles learns the
reverse direction, y given x, which is often far simpler, as it is for most simulators. The first
set then goes on training on endless rows drawn from that stand-in simulator. Held-out real rows
judge every stage, so the last is dropped where the stand-in is poor.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from lgan.data import Rows
from lgan.latents.base import Draws
from lgan.latents.calibration import calibrate, held_out_scores
from lgan.latents.conditional import Components, ConditionalParticles
from lgan.modules.building import Group
from lgan.modules.stages import Stage

if TYPE_CHECKING:
    from lgan.modules.conditional import ConditionalGAN

LARGEST_DIM = 64
LARGEST_SIMULATED_DIM = 32
# Small data needs an ensemble most: its members have about this many rows in all.
ENSEMBLE_ROWS = 16_000
MOST_MEMBERS = 20
# A member's outputs for one condition. Fewer particles fit in them as the dimension grows.
OUTPUTS = 360
# How many rows a simulator that is called at every step counts as.
FRESH_ROWS = 100_000
# Stand-in rows take x from the data, moved by this share of its spread.
JITTER = 0.07
# An early pull towards equal weights, for each particle. Without it most lose their weight for
# good before they find a place. It fades out, so that it leaves no bias.
KEEP_ALIVE, FADING_STEPS = 0.01, 2_000
# In nats. Progress slower than this isn't worth the wait.
LEAST_GAIN = 0.03
RATE, WEIGHT_DECAY = 3e-3, 0.01


class Split(NamedTuple):
    """Rows in a random order. Fold f is the f-th run of `held_out` of them."""

    order: Tensor
    held_out: int

    @property
    def held(self) -> Tensor:
        return self.order[: self.held_out]

    @property
    def rest(self) -> Tensor:
        return self.order[self.held_out :]

    def folds(self, count: int) -> Tensor:
        return self.order[: count * self.held_out].view(count, self.held_out)

    def fold_of(self, rows: Tensor, count: int) -> Tensor:
        """The fold that holds each row out, or 0 for a row that is in none."""
        inside = rows[:, None, None] == self.folds(count)[1:].to(rows.device)
        return (inside.any(2) * torch.arange(1, count, device=rows.device)).sum(1)

    def draw(self, size: int, folds: int, members: int, generator: torch.Generator) -> Tensor:
        """Rows (size, members), each member's from outside its own fold."""
        places = torch.randint(
            len(self.order) - self.held_out, (size, members), generator=generator
        )
        starts = torch.arange(members) // (members // folds) * self.held_out
        return self.order[places + self.held_out * (places >= starts)]


def _particle_count(dim: int, rows: int) -> int:
    return max(2, min(OUTPUTS // math.comb(dim + 2, 2), max(4, rows // 120), 32))


def conditional_particles(
    dim: int, y_dim: int, count: int | None, split: Split, fresh: bool
) -> ConditionalParticles:
    """Particles sized to the data: many small networks for few rows, one larger for many."""
    rows = FRESH_ROWS if fresh else len(split.order)
    members = max(1, min(ENSEMBLE_ROWS // rows, MOST_MEMBERS))
    repeats = 2 if members >= 4 else 1
    folds = min(members // repeats, len(split.order) // split.held_out) if split.held_out else 1
    width, depth = (48, 2) if members > 4 else (96, 3)
    count = count or _particle_count(dim, rows)
    return ConditionalParticles(dim, y_dim, count, folds, repeats, width, depth)


def can_stand_in(y: Tensor) -> bool:
    """Whether Gaussians could imitate y. They can't if it is wide, or has a discrete column."""
    rows = y[:2_000].flatten(1)
    if rows.shape[1] > LARGEST_SIMULATED_DIM:
        return False
    distinct = 1 + (rows.sort(0).values.diff(dim=0) != 0).sum(0)
    return bool((distinct > len(rows) / 2).all())


class LikelihoodStart(nn.Module):
    """Holds the stand-in simulator, which sampling doesn't need, and makes the stages."""

    def __init__(self, particles: ConditionalParticles, facts: dict[str, Any]) -> None:
        super().__init__()
        self.rows = rows = FRESH_ROWS if facts["fresh"] else facts["rows"]
        config = particles.config
        x_dim, y_dim = config["dim"], config["y_dim"]
        self.simulator: ConditionalParticles | None = None
        if facts["stand_in"]:
            count = max(2, _particle_count(y_dim, rows) // 2)
            changes = {
                "dim": y_dim,
                "y_dim": x_dim,
                "count": count,
                "width": min(config["width"], 64),
            }
            self.simulator = ConditionalParticles(**(config | changes))

    def fit_trend(self, x: Tensor, y: Tensor) -> None:
        if self.simulator is not None:
            self.simulator.trend.fit(y, x)

    def parameter_groups(self, module: "ConditionalGAN") -> dict[str, Group]:
        rate = (module.particle_plan and module.particle_plan.lr) or RATE
        networks = {"particles": module.model.latent, "simulator": self.simulator}
        return {
            name: Group(list(network.parameters()), rate, WEIGHT_DECAY)
            for name, network in networks.items()
            if network is not None
        }

    def stages(self, module: "ConditionalGAN", split: Split) -> list[Stage]:
        particles = module.model.latent
        assert isinstance(particles, ConditionalParticles)
        forward = _Direction(module, split, particles, "particles")
        stages = [forward.stage("particles", min(2_500 + self.rows // 2, 30_000))]
        stages[0].share = 4.0
        if self.simulator is None or not split.held_out:
            stages[0].finish = forward.calibrate
            return stages
        reverse = _Direction(module, split, self.simulator, "simulator")
        spread = module.placed(module.training_rows()[0].flatten(1).std(0))

        def train_on_stand_in(batch: Rows) -> None:
            (size, members), share = batch.index.shape, module.ranks.share
            noise = torch.randn(
                batch.x.shape, generator=module.random("jitter"), dtype=torch.float32
            )
            x = batch.x + JITTER * spread.view(module.x_shape) * module.placed(noise)
            x = share(module.model.x_encoding.constrain(x)).flatten(2).transpose(0, 1)
            draws = reverse.particles.draw(size, members, module.random("stand-in"))
            forward.descend(x, reverse.sample(x, Draws(*map(share, draws))), size, by_spread=False)

        refit = forward.stage(
            "particles_on_stand_in", min(1_000 + 4 * self.rows, 8_000 * min(particles.dim, 5))
        )
        refit.train, refit.finish, refit.share = train_on_stand_in, forward.calibrate, 2.0
        stages.append(reverse.stage("stand_in", min(500 + self.rows, 15_000)))
        for stage in stages:
            stage.finish_early = forward.calibrate
        return [*stages, refit]


class _Direction:
    """Particles for one of x and y, given the other."""

    def __init__(
        self,
        module: "ConditionalGAN",
        split: Split,
        particles: ConditionalParticles,
        name: str,
    ) -> None:
        self.module, self.split, self.particles = module, split, particles
        self.trend, self.name = particles.trend, name

    def _oriented(self, x: Tensor, y: Tensor | None) -> tuple[Tensor, Tensor]:
        """(What the particles model, what they are given), flattened after two dimensions."""
        assert y is not None
        x, y = x.flatten(2), y.flatten(2)
        return (x, y) if self.name == "particles" else (y, x)

    def stage(self, name: str, steps: int) -> Stage:
        members, folds = self.particles.members, self.particles.folds
        size = max(self.module.batch_size // min(members, 4), self.module.ranks.count)

        def rows(step: int) -> Tensor:
            return self.split.draw(size, folds, members, self.module.random("rows", step))

        def train(batch: Rows) -> None:
            own = (
                self.module.ranks.share(part).transpose(0, 1)
                for part in self._oriented(batch.x, batch.y)
            )
            run = self.module.course.run
            faded = (self.module.global_step - run.start) / min(FADING_STEPS, run.length / 2)
            pull = KEEP_ALIVE * self.particles.count * max(0.0, 1 - faded)
            self.descend(next(own), next(own), size, self.name == "particles", pull)

        def scores() -> Tensor:
            return held_out_scores(*self._held_out(), to_calibrate=self.name == "particles")

        return Stage(
            name,
            steps,
            self.particles,
            rows,
            train,
            scores if self.split.held_out else None,
            least_gain=LEAST_GAIN,
        )

    def descend(
        self, target: Tensor, given: Tensor, size: int, by_spread: bool, pull: float = 0.0
    ) -> None:
        """One update on this rank's rows (members, rows, ...) of `size` in all."""
        components = self.particles.components(given)
        losses = -components.log_density(self.trend.remove(target, given))
        shares = self._shares_by_spread(components) if by_spread else 1 / size
        penalised = losses - pull * components.log_weights.mean((-1, -2)) if pull else losses
        self.module.descend((shares * penalised).sum() / len(losses), self.name, clip=1.0)
        if self.module.is_logging:
            self.module.record("negative_log_likelihood", losses.detach().mean(0).sum() / size)

    @torch.no_grad()
    def _shares_by_spread(self, components: Components) -> Tensor:
        """Row weights that stop the likelihood from giving up on noisy rows (Seitzer et al., 2022).

        They depend on y alone, so they add no bias.
        """
        spreads = components.log_weights.exp() * components.log_scales.mean(-2, keepdim=True)
        weights = spreads.sum((-1, -2)).exp()
        return weights / self.module.ranks.total(weights.sum(1, keepdim=True))

    @torch.no_grad()
    def sample(self, given: Tensor, draws: Draws) -> Tensor:
        """One draw from each member, for its own conditions (members, rows, ...)."""
        uniforms, normals = (part.transpose(0, 1) for part in draws)
        residual = self.particles.components(given).sample(uniforms[..., :1], normals[:, :, None])
        return self.trend.restore(residual[:, :, 0], given)

    def _held_out(self) -> tuple[Components, Tensor]:
        """Components (repeats, folds, rows, ...) for rows that they never saw, and the truth."""
        particles, folds = self.particles, self.split.folds(self.particles.folds)
        x, y = (self.module.placed(part[folds]) for part in self.module.training_rows())
        target, given = self._oriented(x, y)
        components = particles.components(
            given.repeat_interleave(particles.members // particles.folds, 0)
        )
        return particles.by_fold(components), self.trend.remove(target, given)

    def calibrate(self) -> None:
        if self.split.held_out:
            found = self.module.evaluate(lambda: calibrate(*self._held_out()))
            self.particles.calibration.copy_(found[:-1])
            self.particles.temperature.copy_(found[-1])
