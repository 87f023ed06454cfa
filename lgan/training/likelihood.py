"""The phases that fit a mixture density network before the generator, by maximum likelihood.

The first fits x given y. The second fits a surrogate likelihood, of y given x, which is often far
simpler, as it is for most simulators. The third goes on with the first, on endless rows from that
surrogate. Real held-out rows score all three, so the last is dropped where the surrogate is poor.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from lgan.data import Rows
from lgan.latents import ConditionalParticles, Draws
from lgan.latents.calibration import calibrate, held_out_scores
from lgan.latents.conditional import Components
from lgan.nets.rows import full_precision

if TYPE_CHECKING:
    from lgan.modules import ConditionalGAN

# The surrogate's rows take x from the data, moved by this share of its spread.
JITTER = 0.07
# An early pull towards equal weights, for each particle. Without it most lose their weight for
# good before they find a place. It fades out, so that it leaves no bias.
KEEP_ALIVE, FADING_STEPS = 0.01, 2_000


class Likelihood:
    """Fits the latent, or with `reverse` the surrogate. Row i of a batch is for member i mod M."""

    def __init__(self, module: "ConditionalGAN", reverse: bool = False) -> None:
        network = module.surrogate if reverse else module.model.latent
        assert isinstance(network, ConditionalParticles)
        self.module, self.network, self.reverse = module, network, reverse
        encoder = None if reverse else module.model.condition_encoder
        self.trained_part = nn.ModuleList([network, *filter(None, [encoder])])

    def draw_rows(self) -> Tensor:
        module, members = self.module, self.network.members
        size = max(module.recipe.batch_size // min(members, 4), module.ranks.count)
        return module.source.split.draw(size, module.random("rows"), self.network.folds, members)

    def loss(self, batch: Rows) -> Tensor:
        schedule = self.module.schedule
        faded = (self.module.global_step - schedule.start) / min(FADING_STEPS, schedule.length / 2)
        pull = KEEP_ALIVE * self.network.count * max(0.0, 1 - faded)
        losses, log_weights, spreads = self._terms(*self._by_member(batch))
        losses = losses - pull * log_weights
        if self.reverse:
            return losses.mean()
        # These weights stop the likelihood from giving up on noisy rows (Seitzer et al., 2022).
        # They depend on y alone, so they add no bias.
        return (spreads.detach().softmax(0) * losses).sum(0).mean()

    def held_out_scores(self) -> Tensor:
        return held_out_scores(*self._held_out(), to_calibrate=not self.reverse)

    def calibrate(self) -> None:
        if not self.module.source.split.held_out:
            return
        found = self.module.evaluate(lambda: calibrate(*self._held_out()))
        self.network.calibration.copy_(found[:-1])
        self.network.temperature.copy_(found[-1])

    def _by_member(self, batch: Rows) -> tuple[Tensor, Tensor]:
        """x and y as (rows, members, ...). All members share the batch of a user's loader."""
        assert batch.y is not None
        members, pair = self.network.members, (batch.x, batch.y)
        if self.module.source.loader_rows is None:
            x, y = (part.unflatten(0, (-1, members)) for part in pair)
        else:
            x, y = (part[:, None].expand(-1, members, *part.shape[1:]) for part in pair)
        return x, y

    def _oriented(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """(What the network models, what it is given), flattened after two dimensions."""
        if self.reverse:
            return y.flatten(2), x.flatten(2)
        features = self.module.model.features(y.flatten(0, 1))
        assert features is not None
        return x.flatten(2), features.to(x.dtype).reshape(*y.shape[:2], -1)

    def _terms(self, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        """For each row and member: its negative log-likelihood, mean log-weight and log-spread."""

        def terms(x: Tensor, y: Tensor) -> Tensor:
            target, given = (part.transpose(0, 1) for part in self._oriented(x, y))
            with full_precision(x):
                parts = self.network.components(given)
                losses = -parts.log_density(self.network.trend.remove(target, given))
            with torch.no_grad():
                spreads = (parts.log_weights[..., 0, :].exp() * parts.log_scales.mean(-2)).sum(-1)
            return torch.stack([losses, parts.log_weights.mean((-1, -2)), spreads]).permute(2, 0, 1)

        return self.module.ranks.sharded(terms, x, y).unbind(1)

    def _held_out(self) -> tuple[Components, Tensor]:
        """Components (repeats, folds, rows, ...) for rows that they never saw, and the truth."""
        network, source = self.network, self.module.source
        x, y, _ = source.take(source.split.folds(network.folds), network.temperature)
        assert y is not None
        target, given = self._oriented(x, y)
        components = network.components(
            given.repeat_interleave(network.members // network.folds, 0)
        )
        return network.by_fold(components), network.trend.remove(target, given)


class LikelihoodOnSurrogate(Likelihood):
    """Fits the latent to the batch's x, moved a little, with a y that the surrogate draws."""

    def __init__(self, module: "ConditionalGAN") -> None:
        super().__init__(module)
        self._spread = module.source.x.std(0).to(self.network.temperature)

    def loss(self, batch: Rows) -> Tensor:
        module, (x, y) = self.module, self._by_member(batch)
        assert module.surrogate is not None
        noise = torch.randn(x.shape, generator=module.random("jitter"), dtype=torch.float32)
        x = module.model.x_encoding.constrain(x + JITTER * self._spread * noise.to(x))
        draws = module.surrogate.draw(len(x), x.shape[1], module.random("stand-in"))
        with torch.no_grad(), full_precision(x):
            simulated = module.ranks.sharded(self._simulate, x, *draws)
        return self._terms(x, simulated.reshape(y.shape))[0].mean()

    def _simulate(self, x: Tensor, *numbers: Tensor) -> Tensor:
        surrogate, given = self.module.surrogate, x.flatten(2).transpose(0, 1)
        assert surrogate is not None
        uniforms, normals = Draws(*(part.transpose(0, 1) for part in numbers))
        residual = surrogate.components(given).sample(uniforms[..., :1], normals[:, :, None])
        return surrogate.trend.restore(residual[:, :, 0], given).transpose(0, 1)
