"""Posterior sampling for inverse problems, built on the hooks of the conditional modules."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from torch import Tensor, nn

from lgan.data import Rows
from lgan.data.measured import Measure
from lgan.encoding import Encoding, ImageEncoding
from lgan.errors import InputError
from lgan.latents import Latent
from lgan.model import Model
from lgan.model.files import saved_operator
from lgan.modules.conditional import ConditionalGAN
from lgan.modules.kernel_score import KernelScoreGAN
from lgan.modules.options import name_of
from lgan.modules.wgan import ConditionalWGAN
from lgan.nets import UNetGenerator
from lgan.operators import InverseProblem, Operator
from lgan.operators.callables import LinearCallable
from lgan.operators.imaging import describe_operator
from lgan.operators.warping import warped
from lgan.recipes import Recipe, Setting, with_warping
from lgan.recipes.sizes import rows_within


def _named(operator: Any) -> dict[str, Any] | str | None:
    """An operator as a config can name it, if one can."""
    if inspect.isfunction(operator) and "<" not in operator.__qualname__:
        return None if operator.__module__ == "__main__" else name_of(operator)
    return describe_operator(operator)


class InverseTask(ConditionalGAN if TYPE_CHECKING else object):  # type: ignore[misc]
    """Has a conditional module learn p(x | y) for y = operator(x) + noise, from images alone."""

    wants_particles = False
    measure: Measure | None
    findings: Any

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
            consistency: Project every sample onto the images that reproduce its measurement, in
                training too. By default it is on when the operator is linear and well-conditioned,
                and there is no noise, which the samples would copy.
            warp: Begin on slightly distorted images, which keeps a few from being memorised.
        """
        if operator is None:
            raise InputError(
                f"{type(self).__name__} needs an operator, such as lgan.operators.Inpainting()."
            )
        problem = InverseProblem(operator, noise, consistency)
        super().__init__(**options)
        self.problem, self.measure = problem, problem.measure
        self.hparams.update(
            operator=_named(operator), noise=float(noise), consistency=consistency, warp=warp
        )

    def save_hyperparameters(self, *names: Any, ignore: Any = None, **options: Any) -> None:
        """The operator itself stays out: no file can hold it, and some have no copy."""
        options.setdefault("frame", getattr(inspect.currentframe(), "f_back", None))
        named = self.hparams.get("operator")
        ignore = [ignore] if isinstance(ignore, str) else list(ignore or ())
        super().save_hyperparameters(*names, ignore=[*ignore, "operator"], **options)
        self.hparams.operator = named

    def build_condition_encoder(self) -> nn.Module | None:
        return self.problem

    def enforce_consistency(self, generated: Tensor, y: Tensor) -> Tensor:
        return self.problem.project(generated, y) if self.problem.consistent else generated

    def describe_rows(self, setting: Setting) -> Setting:
        data = self.data
        assert data.y_encoding is not None
        self.problem.bind(data.x_encoding, data.y_encoding, self.findings)
        if not data.measured:
            some = self.source.split.rest[: rows_within(setting.x_shape, 2**18, 8)]
            self.problem.check_pairs(self.source.x[some], self.source.y[some])
        self.findings = self.problem.findings
        return super().describe_rows(setting)

    def choose_recipe(self, setting: Setting) -> Recipe:
        recipe = super().choose_recipe(setting)
        return with_warping(recipe) if self.hparams.warp and self.data.measured else recipe

    def build_model(self, latent: Latent, x: Encoding, y: Encoding | None) -> Model:
        assert y is not None
        problem = self.problem.bind(x, y, self.findings)
        if self.hparams.get("y_penalty") and isinstance(problem.linear, LinearCallable):
            raise InputError(
                "y_penalty needs gradients in y, which the inverse of your operator doesn't give. "
                "Leave it out, or subclass lgan.operators.Operator with a back_project."
            )
        model = super().build_model(latent, x, y)
        model.measure = problem.measure
        if type(self).enforce_consistency is InverseTask.enforce_consistency:
            model.consistency = problem.project if problem.consistent else None  # A file names it.
        return model

    def start(self, from_scratch: bool) -> None:
        super().start(from_scratch)
        generator, is_own = self.default_generator, self.model.condition_encoder is self.problem
        if from_scratch and is_own and self.problem.linear and isinstance(generator, UNetGenerator):
            generator.start_at_condition()

    def augment(self, rows: Rows) -> Rows:
        if self.schedule.phase.name != "warped":
            return rows
        x_encoding, y_encoding = self.problem.x_encoding, self.problem.y_encoding
        assert isinstance(y_encoding, ImageEncoding)
        random, x = self.random("warps 0"), rows.x.to(self.device)
        x = x_encoding.constrain(warped(x, random))
        y = y_encoding.from_units(self.problem.measure(x_encoding.to_units(x), random))
        return Rows(x, y.to(x), rows.index)

    @classmethod
    def from_origin(cls, origin: dict[str, Any], **changes: Any) -> Self:
        if "operator" in origin["arguments"] and "operator" not in changes:
            changes["operator"] = saved_operator(origin["hyperparameters"]["operator"])
        module = super().from_origin(origin, **changes)
        module.hparams.operator = origin["hyperparameters"]["operator"]
        return module


class InverseGAN(InverseTask, KernelScoreGAN):
    """Samples images given a measurement. It trains on a proper score, and needs no critic.

    It takes an `operator`, `noise` and `consistency`, and the options of `KernelScoreGAN`.
    """


class InverseWGAN(InverseTask, ConditionalWGAN):
    """The same against a convolutional critic, with the options of `ConditionalWGAN`."""
