"""Posterior sampling for inverse problems, built on the hooks of the conditional modules."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from torch import Tensor, nn

from lgan.data import Rows
from lgan.encoding import Encoding, ImageEncoding
from lgan.errors import InputError
from lgan.latents import Latent
from lgan.model import Model
from lgan.model.files import saved_operator
from lgan.modules.conditional import ConditionalGAN
from lgan.modules.image_sizes import rows_within
from lgan.modules.kernel_score import KernelScoreGAN
from lgan.modules.stages import Stage
from lgan.modules.warping import warped
from lgan.modules.wgan import ConditionalWGAN
from lgan.nets import UNetGenerator
from lgan.operators import InverseProblem, Operator
from lgan.operators.callables import LinearCallable
from lgan.operators.imaging import describe_operator

# The last stage, on true images, as a share of the warped one's steps and of its rate.
UNWARPED_STEPS, UNWARPED_RATE = 0.25, 0.3


def _named(operator: Any) -> dict[str, Any] | str | None:
    """An operator as a config can name it, if one can."""
    if inspect.isfunction(operator) and "<" not in operator.__qualname__:
        return (
            None
            if operator.__module__ == "__main__"
            else f"{operator.__module__}.{operator.__qualname__}"
        )
    return describe_operator(operator)


class InverseTask(ConditionalGAN):
    """Learns p(x | y) for y = operator(x) + noise, from images alone: it simulates each y."""

    wants_particles = False

    def __init__(
        self,
        operator: Operator | Callable[..., Any] | None = None,
        noise: float = 0.0,
        consistency: bool | None = None,
        warp: bool = True,
        **options: Any,
    ) -> None:
        """
        Args:
            operator: Maps images (n, C, H, W) to measurements (n, ...), in the images' own units.
                One from `lgan.operators`, or any callable.
            noise: The standard deviation of Gaussian noise on each measured number.
            consistency: Correct every sample to reproduce its measurement. By default it is on
                when the operator is linear and well-conditioned, and there is no noise.
            warp: Begin on slightly distorted images, which keeps a few from being memorised.
        """
        if operator is None:
            raise InputError(
                f"{type(self).__name__} needs an operator, such as lgan.operators.Inpainting()."
            )
        problem = InverseProblem(operator, noise, consistency)
        # Lightning copies the hyperparameters from this frame, and some operators have no copy.
        operator, noise = _named(operator), float(noise)  # type: ignore[assignment]
        super().__init__(**options)
        self.problem = problem
        self.hparams.update(operator=operator, noise=noise, consistency=consistency, warp=warp)

    def save_hyperparameters(self, *names: Any, **options: Any) -> None:
        """Called by a subclass, it would keep the operator itself, which no file can hold."""
        options.setdefault("frame", sys._getframe(1))
        super().save_hyperparameters(*names, **options)
        if callable(operator := self.hparams.get("operator")):
            self.hparams.operator = _named(operator)

    def setup(self, stage: str) -> None:
        data = self.data
        data.setup()
        # Measurements that the user brings, in pairs with their images, are used as they are.
        if data.measured or data.y_encoding is None or data.found_labels:
            data.measure_with(self.problem.measure)
            data.measured_for_a_module = True
        super().setup(stage)

    def start(self) -> None:
        data = self.data
        if not data.measured:
            assert data.y_encoding is not None
            (x, y), problem = self.training_rows(), self.problem
            some = self.split().rest[: rows_within(x.shape[1:], 2**18, 8)]
            problem.bind(data.x_encoding, data.y_encoding, self.facts)
            self.facts["noisy_pairs"] = problem.are_noisy(x[some], y[some])
        super().start()
        generator, is_own = self.model.generator, self.model.condition_encoder is self.problem
        if is_own and self.problem.linear is not None and not self.overrides("build_generator"):
            assert isinstance(generator, UNetGenerator)
            generator.start_at_condition()

    def plan_stages(self) -> list[Stage]:
        (stage,) = super().plan_stages()
        if not (self.hparams.warp and self.data.measured):
            return [stage]
        # True images take out what distortion taught wrongly. They are soon memorised, so the
        # held-out ones are consulted often.
        last = replace(
            stage,
            steps=round(UNWARPED_STEPS * stage.steps),
            share=UNWARPED_STEPS,
            rate=UNWARPED_RATE,
            check_every=50,
        )
        return [replace(stage, name="warped", finish=lambda: None, finish_early=stage.finish), last]

    def own_rows(self, batch: Rows, part: int = 0) -> Rows:
        model = self.model
        if self.course.stage.name != "warped":
            return super().own_rows(batch, part)
        assert isinstance(model.x_encoding, ImageEncoding)
        assert isinstance(model.y_encoding, ImageEncoding)
        random = self.random(f"warps {part}")
        x = model.x_encoding.constrain(warped(batch.x[:, part], random))
        y = model.y_encoding.from_units(self.problem.measure(model.x_encoding.to_units(x), random))
        return Rows(*map(self.ranks.share, (x, y.to(x), batch.index[:, part])))

    def build_condition_encoder(self) -> nn.Module | None:
        return self.problem

    def enforce_consistency(self, generated: Tensor, y: Tensor) -> Tensor:
        return self.problem.project(generated, y) if self.problem.consistent else generated

    def build_model(self, latent: Latent, x: Encoding, y: Encoding | None) -> Model:
        assert y is not None
        self.problem.bind(x, y, self.facts)
        if self.hparams.get("y_penalty") and isinstance(self.problem.linear, LinearCallable):
            raise InputError(
                "y_penalty needs slopes in y, which the inverse of your operator doesn't give. "
                "Leave it out, or subclass lgan.operators.Operator with a back_project."
            )
        model = super().build_model(latent, x, y)
        model.measure = self.problem.measure
        if self.problem.consistent and not self.overrides("enforce_consistency"):
            model.consistency = self.problem.project  # The same step, which a file can name.
        return model

    @classmethod
    def _construct(cls, origin: dict[str, Any], **changes: Any) -> Self:
        saved = origin["hyperparameters"]["operator"]
        if "operator" in origin["arguments"] and "operator" not in changes:
            changes["operator"] = saved_operator(saved)
        module = super()._construct(origin, **changes)
        module.hparams.operator = saved
        return module


class InverseGAN(InverseTask, KernelScoreGAN):
    """Samples images given a measurement. It trains on a proper score, and needs no critic.

    It takes an `operator`, `noise` and `consistency`, and the options of `KernelScoreGAN`.
    """


class InverseWGAN(InverseTask, ConditionalWGAN):
    """The same against a convolutional critic, with the options of `ConditionalWGAN`."""
