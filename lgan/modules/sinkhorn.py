"""The Sinkhorn GAN of Genevay et al. (2018), with the learned latent of Luise et al. (2020)."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor, nn

from lgan.data import Rows
from lgan.encoding import Encoding
from lgan.errors import ConvergenceError, InputError, TrainingError
from lgan.latents import Draws, Latent, Particles
from lgan.latents.embedding import Embedding, principal_embedding
from lgan.latents.mixture import fit_mixture
from lgan.model import Model
from lgan.modules.base import BaseGAN
from lgan.modules.building import LatentKind, check_choice
from lgan.modules.image_sizes import rows_within
from lgan.modules.neighbourhoods import Frames, Neighbourhoods, couple
from lgan.modules.particle_plan import ParticlePlan
from lgan.modules.stages import Stage
from lgan.nets import UNetGenerator, is_image
from lgan.nets.mlp import MLPGenerator, activations_per_layer
from lgan.objectives.divergences import GeomlossObjective, SinkhornObjective, local_divergence
from lgan.objectives.scores import kernel_score
from lgan.transport.gpu import FusedKernel
from lgan.transport.sharded import sharded_kernel

Objective = Literal["auto", "local", "sinkhorn", "geomloss", "energy", "gaussian", "laplacian"]
Parts = tuple[Callable[[int], Tensor], Callable[[Rows], None], Callable[[], Tensor]]
LOCAL_EPS = 0.3
SOLVED_TOGETHER = 32  # Neighbourhoods. Larger batches are several solves, which ranks share out.
GLOBAL_EPS = 0.003
SCORED_DRAWS = 64
FEWEST_JUDGES = 60
SCORE_BANDWIDTH = 0.1  # In a neighbourhood's frame, where its variance is 1.


class SinkhornGAN(BaseGAN):
    """Trains x = T(z) to match the data in Sinkhorn divergence. There is no critic to train.

    Args:
        objective: "sinkhorn" is lgan's converged S_eps between a batch of samples and one of data.
            "local" is an unbiased S_eps inside each particle's neighbourhood, and needs particles
            that start from the data. "auto" is "local" where it can be, and else "sinkhorn".
            "geomloss" is geomloss's Sinkhorn, and "energy", "gaussian" and "laplacian" its MMDs.
        eps: The regularisation, in squared encoded units. By default it is 0.003 of the data's
            variance. For "local" it is a share of each neighbourhood's variance, 0.3 by default.
        rho: Makes "sinkhorn" or "geomloss" unbalanced, with this weight on the marginals.
        p: The exponent of the cost for "geomloss".
        latent: The fixed latent's law.
        latent_dim: By default, the number of directions in which the data varies.
        latent_mean: The fixed latent's mean in each coordinate.
        widths: The generator's hidden layers. By default three, sized to the data, and for images
            a convolutional network.
        activations: One name for all hidden layers, or one for each.
        lr: The generator's learning rate.
        batch_size: Samples in a step, over all processes.
        data_batch_size: Rows of data in a step, unless "local". By default 1,024, or all if fewer.
        validation_fraction: The share of rows that choose the weights and when to stop.
        settle: Warm up and decay the learning rates, and average the weights.
        seed: Seeds the weights and every draw.
        kernel: "fused" solves "sinkhorn" with the Triton operator, which needs CUDA.
    """

    def __init__(
        self,
        objective: Objective = "auto",
        eps: float | None = None,
        rho: float | None = None,
        p: Literal[1, 2] = 2,
        latent: LatentKind = "gaussian",
        latent_dim: int | None = None,
        latent_mean: float = 0.0,
        widths: list[int] | None = None,
        activations: str | list[str] = "silu",
        lr: float = 3e-3,
        batch_size: int = 512,
        data_batch_size: int = 1024,
        validation_fraction: float = 0.1,
        settle: bool = True,
        seed: int = 0,
        kernel: Literal["auto", "fused"] = "auto",
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.check_hyperparameters("eps", "rho", "data_batch_size")
        check_choice("objective", objective, Objective)
        check_choice("p", p, Literal[1, 2])
        check_choice("kernel", kernel, Literal["auto", "fused"])
        if kernel == "fused" and objective != "sinkhorn":
            raise InputError(f'kernel="fused" needs objective="sinkhorn", not "{objective}".')
        activations_per_layer([1] * 3 if widths is None else widths, activations)
        if p != 2 and objective != "geomloss":
            raise InputError(f'p={p} needs objective="geomloss": the others have a fixed cost.')
        if rho is not None and objective not in ("auto", "sinkhorn", "geomloss"):
            raise InputError(
                f'rho needs the objective "sinkhorn" or "geomloss", not "{objective}".'
            )
        self.scheduled_eps: float | None = None
        """An EpsSchedule sets this before each step."""

    def build_generator(self) -> nn.Module:
        """A network from z (rows, latent_dim) to encoded x (rows, *x_shape)."""
        widths = self.hparams.widths
        if widths is None and is_image(self.x_shape) and not self.facts["from_data"]:
            return UNetGenerator(self.latent_dim, self.x_shape)
        if widths is None:
            small = math.prod(self.x_shape) <= 8 or self.facts["rows"] < 1_000
            widths = [128 if small else 256] * 3
        return MLPGenerator(
            self.latent_dim, self.x_shape, widths, self.hparams.activations, self.facts["from_data"]
        )

    def build_model(self, latent: Latent, x: Encoding, y: Encoding | None) -> Model:
        return Model(latent, self.build_generator(), x)

    def start(self) -> None:
        x, plan, objective = self.data.train.x, self.particle_plan, self.hparams.objective
        # An image's particles start from the data only on request: ImageGAN does that better.
        sampled = is_image(x.shape[1:]) and not (
            plan and (plan.start == "data" or objective == "local")
        )
        x = x[self.split_rows()[0][: rows_within(x.shape[1:], 2**20)]] if sampled else x[:]
        embedding = principal_embedding(x)
        natural_dim = len(embedding.axes)
        dim = self.hparams.latent_dim or natural_dim
        # Projecting to fewer dimensions than the data has would fold it onto itself.
        from_data = (
            plan is not None
            and not sampled
            and (
                plan.start == "data"
                or (plan.start == "auto" and (dim >= natural_dim or objective == "local"))
            )
        )
        local = from_data and not self.data.fresh
        if objective == "auto":
            objective = "local" if local and self.hparams.rho is None else "sinkhorn"
        if objective == "local" and not local:
            raise InputError(
                'The objective "local" needs fixed rows, and particles that start from them.'
            )
        variance = float(embedding(x[:: max(1, len(x) // 10_000)]).square().sum(1).mean())
        self.facts |= {"from_data": from_data, "objective": objective, "variance": variance}
        if plan is None or not from_data:
            self.assemble(
                self.plain_latent(dim, self.hparams.latent_mean), self.data.x_encoding, None
            )
        else:
            self._start_from_data(
                plan, embedding if dim == natural_dim else principal_embedding(x, dim)
            )

    def _start_from_data(self, plan: ParticlePlan, embedding: Embedding) -> None:
        self.refuse_fixed_latent_options()
        points, random = embedding(self.data.train.x[:]), self.random("particles", 0)
        order, held_out = self.split_rows()
        fitted = points[order[held_out:]]
        if plan.count is not None and plan.count > len(fitted):
            raise InputError(
                f"{plan.count} particles can't start from {len(fitted)} rows: "
                'lower count, or use start="random".'
            )
        # Held-out rows set no shape, so they can judge shapes. They do count towards the masses.
        mixture = fit_mixture(fitted, plan.count, random, finest=plan.noise is not None)
        self.facts["owners"], masses = couple(mixture, points, random)
        mixture = mixture._replace(weights=masses)
        self.facts |= {"axes": mixture.axes().float(), "embedding": embedding.axes}
        framed = not self.overrides("build_generator")
        particles = Particles.from_mixture(mixture, plan.noise, plan.radius_around(points), framed)
        self.assemble(particles, self.data.x_encoding, None)
        if isinstance(generator := self.model.generator, MLPGenerator) and generator.residual:
            generator.start_at(*embedding, gain=float(particles.weights @ particles.units))

    @property
    def eps(self) -> float:
        local = self.facts["objective"] == "local"
        default = LOCAL_EPS if local else GLOBAL_EPS * (self.facts["variance"] or 1.0)
        return self.scheduled_eps or self.hparams.eps or default

    def plan_stages(self) -> list[Stage]:
        order, held_out = self.split_rows()
        held, rest = order[:held_out], order[held_out:]
        local = self.facts["objective"] == "local"
        rows, train, scores = (self._local_parts if local else self._global_parts)(held, rest)
        count = self.facts["rows"]
        fewest = 300 if self.facts["from_data"] else 3_000
        steps = int(min(max(min(1.5 * count, 60 * math.sqrt(count)), fewest), 8_000))
        return [
            Stage(
                "score",
                steps,
                self.model,
                rows,
                train,
                scores if held_out else None,
                # The score is blind to detail finer than its noise, which more steps do improve.
                # But too few held-out rows can't see memorising, so then a gain must show.
                leniency=-2.0 if local and held_out < FEWEST_JUDGES else 2.0,
                patience=8 if self.facts["from_data"] else 20,
            )
        ]

    def _update(self, generated: Tensor, total: int, loss: Callable[[Tensor], Tensor]) -> None:
        whole = self.ranks.spliced(generated.flatten(2), total)
        # A sum is not finite if any term isn't, and makes `descend` skip the update.
        try:
            value = loss(whole) if math.isfinite(whole.detach().sum()) else whole.sum()
        except ConvergenceError as error:
            raise TrainingError(
                f"Transport did not converge at step {self.global_step}, with eps={self.eps:g}. "
                "Raise eps, or lower lr if the samples have run away."
            ) from error
        self.descend(value, *self.moving())
        if self.is_logging:
            self.record("loss", value / self.ranks.count)
            self.record("eps", self.eps / self.ranks.count)

    def _global_parts(self, held: Tensor, rest: Tensor) -> Parts:
        name, hparams, latent = self.facts["objective"], self.hparams, self.model.latent
        kernel = FusedKernel if hparams.kernel == "fused" else sharded_kernel
        same_rows = len(rest) <= hparams.data_batch_size and not self.data.fresh
        objective = (
            SinkhornObjective(hparams.rho, kernel, self.facts if same_rows else None)
            if name == "sinkhorn"
            else GeomlossObjective(name, hparams.p, hparams.rho)
        )

        def rows(step: int) -> Tensor:
            if len(rest) <= hparams.data_batch_size:
                return rest
            random = self.random("rows", step)
            return rest[torch.randint(len(rest), (hparams.data_batch_size,), generator=random)]

        def train(batch: Rows) -> None:
            draws = latent.draw_stratified(hparams.batch_size, self.random("latent"))
            generated = self.generate(latent(Draws(*map(self.ranks.share, draws))))
            real = batch.x.flatten(1)
            self._update(
                generated, hparams.batch_size, lambda x: objective(x[:, 0], real, self.eps)
            )

        def scores() -> Tensor:
            samples = self.model(
                latent.draw_stratified(1024, self.random("validation", 0))
            ).flatten(1)
            real = self.placed(self.data.train.x[held]).flatten(1)
            return torch.cdist(real, samples).mean(1) - torch.cdist(samples, samples).mean() / 2

        return rows, train, scores

    def _local_parts(self, held: Tensor, rest: Tensor) -> Parts:
        latent, owners = self.model.latent, self.facts["owners"].cpu()
        assert isinstance(latent, Particles)
        neighbourhoods = Neighbourhoods(owners, rest, latent.count)
        frames = Frames(self.placed(self.facts["axes"]), self.placed(self.facts["embedding"]))
        # Shapes in more dimensions take more points to see.
        size = 2 * max(1, min(16 if latent.dim <= 8 else 32, self.hparams.batch_size // 2))
        groups = max(1, self.hparams.batch_size // size)

        @lru_cache(1)  # A step's rows and its draws both need them.
        def particles(step: int) -> Tensor:
            return neighbourhoods.particles(groups, self.random("neighbourhoods", step))

        def rows(step: int) -> Tensor:
            return neighbourhoods.rows(particles(step), size, self.random("rows", step))

        def train(batch: Rows) -> None:
            chosen = particles(self.global_step).to(self.device)
            z = latent.around(chosen, latent.draw(groups, size, self.random("latent")).normals)
            generated = self.generate(self.ranks.share(z.flatten(0, 1))[:, None])
            real = batch.x.flatten(2)

            def part_loss(x: Tensor, part: slice) -> Tensor:
                both = frames(torch.cat([x, real[part]], 1) - real[part, :1], chosen[part])
                return local_divergence(both[:, :size], both[:, size:].detach(), self.eps).sum()

            def loss(whole: Tensor) -> Tensor:
                return (
                    self.ranks.shared_out(part_loss, whole.view_as(real), SOLVED_TOGETHER) / groups
                )

            self._update(generated, groups * size, loss)

        def scores() -> Tensor:
            chosen = owners[held, 0].long().to(self.device)
            normals = latent.draw(len(held), SCORED_DRAWS, self.random("validation", 0)).normals
            real = self.placed(self.data.train.x[held])

            def score(chosen: Tensor, normals: Tensor, x: Tensor) -> Tensor:
                errors = self.model.generate(latent.around(chosen, normals)) - x[:, None]
                return kernel_score(frames(errors, chosen), torch.zeros_like(x), SCORE_BANDWIDTH)

            return torch.cat(
                list(map(score, chosen.split(128), normals.split(128), real.split(128)))
            )

        return rows, train, scores
