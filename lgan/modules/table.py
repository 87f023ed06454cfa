"""The model of a table: particles that are cells, and a generator with them as its condition."""

import math
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from lgan.data import DataModule, Rows
from lgan.data.splitting import Encodings
from lgan.encoding import CellEncoding, Encoding
from lgan.latents import CellParticles, Latent
from lgan.latents.cell_start import empty_particles, start_particles
from lgan.model import Model, TableModel
from lgan.model.cells import CellModel
from lgan.modules.base import BaseGAN
from lgan.modules.options import (
    Loss,
    Network,
    OptimizerFactory,
    SchedulerFactory,
    check_options,
)
from lgan.modules.steps import scored
from lgan.objectives.base import as_objective
from lgan.objectives.scores import kernel_score
from lgan.recipes import Phase, Recipe, Setting, table_recipe
from lgan.recipes.sizes import rows_within
from lgan.training.masses import CellLikelihood
from lgan.training.schedule import Task

SCORED_DRAWS = 8


class TableGAN(BaseGAN):
    """Learns whole rows of a table, keeping its rules and nobody's own values.

    A cell is a level, a missing value, an often-repeated number or a short interval. The latent
    has a particle for each combination of the columns' cells, and learns their masses by
    likelihood. The generator then learns where rows lie inside their cells, by the kernel score.

    Args:
        width, depth: Those of the network that gives the masses.
        lr: The learning rate of that network. The generator's is half of it.
        batch_size: Rows in a step, over all processes. By default up to 256.
        validation_fraction: The share of rows, up to 1,000, that choose the weights and when to
            stop. Groups of rows are held out whole.
        objective: A callable of (generated, real) places in the cells, each from -0.5 to 0.5, in
            place of the score. `generated` is (rows, draws, columns).
        generator: A network from z to encoded rows, or a function of (latent_dim, x_shape) that
            makes one. z is the cells' centres, their widths, and noise.
        settle, seed, optimizer, lr_scheduler, init: As in `SinkhornGAN`.
    """

    conditional = None
    wants_particles = False
    most_held_out = 1_000

    def __init__(
        self,
        width: int = 64,
        depth: int = 3,
        lr: float = 1e-2,
        batch_size: int | None = None,
        validation_fraction: float = 0.1,
        settle: bool = True,
        seed: int | None = None,
        *,
        objective: Loss | None = None,
        generator: Network = None,
        optimizer: OptimizerFactory = None,
        lr_scheduler: SchedulerFactory = None,
        init: str | PathLike | Model | None = None,
    ) -> None:
        parts = {"optimizer": optimizer, "lr_scheduler": lr_scheduler}
        super().__init__(init, objective=objective, generator=generator, **parts)
        self.save_hyperparameters()
        check_options(self.hparams, "width", "depth")

    @scored
    def training_step(self, batch: Rows, batch_idx: int = 0) -> Tensor:
        return self.objective(*self.places(batch.x, self.recipe.draws, self.random("latent")))

    def places(self, x: Tensor, count: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """Where `count` samples lie inside each row's own cells, and where the row itself does."""
        latent: Any = self.model.latent
        z = latent.around(latent.cells_of(x), latent.draw(len(x), count, random).normals)
        centres, widths, _ = z[:, :1].chunk(3, -1)
        scales = torch.where(widths > 0, 1 / widths, 0)
        generated = self.model.context.ranks.sharded(self.model.generate, z)
        return (generated - centres) * scales, ((x[:, None] - centres) * scales)[:, 0]

    def held_out_scores(self) -> Tensor:
        places = self.places(self.held_out_rows().x, SCORED_DRAWS, self.random("validation", 0))
        return self._scores(*places)

    def encodings_for(self, data: DataModule) -> Encodings:
        return data.cell_encoding(), data.y_encoding

    def choose_recipe(self, setting: Setting) -> Recipe:
        return table_recipe(self.hparams, setting)

    def build_model(self, latent: Latent, x: Encoding, y: Encoding | None) -> Model:
        assert isinstance(x, CellEncoding)
        sizes = 0 if y is None else math.prod(y.shape), self.recipe.width, self.recipe.depth
        latent = empty_particles(x, *sizes)  # type: ignore[arg-type]
        self.latent_dim, self.feature_shape = latent.output_dim, None
        return (CellModel if y else TableModel)(latent, self.build_generator(), x, y)

    def build_training_parts(self) -> None:
        self.objective = as_objective(self.parts.get("objective", self._mean_score))

    def _mean_score(self, generated: Tensor, real: Tensor) -> Tensor:
        return self._scores(generated, real).mean()

    def _scores(self, generated: Tensor, real: Tensor) -> Tensor:
        assert self.recipe.bandwidth is not None
        return kernel_score(generated, real, self.recipe.bandwidth)

    def start(self, from_scratch: bool) -> None:
        latent, encoding = self.model.latent, self.model.x_encoding
        assert isinstance(latent, CellParticles)
        assert isinstance(encoding, CellEncoding)
        if from_scratch:
            rows = self.source.split.rest[: rows_within(self.y_shape or self.x_shape, 2**22)]
            start_particles(latent, encoding, *self.source.take(rows, torch.empty(0))[:2])

    def task(self, phase: Phase) -> Task:
        return CellLikelihood(self) if phase.name == "particles" else self

    @property
    def trained_part(self) -> torch.nn.Module:
        return self.model.generator

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Muon trains the hidden layers. Offsets, whose starts are the shares, get no decay."""
        latent: Any = self.model.latent
        hidden, offsets = latent.net.hidden_layers(), latent.net.offsets()
        named, own = {*hidden, *offsets}, set(latent.parameters())
        decay = {"weight_decay": self.recipe.weight_decay}
        groups: list[dict[str, Any]] = [
            {"name": "generator", "params": [p for p in self.parameters() if p not in own]},
            {"name": "hidden", "params": hidden, "method": "muon", **decay},
            {"name": "offsets", "params": offsets},
            {"name": "particles", "params": [p for p in latent.parameters() if p not in named]}
            | decay,
        ]
        return [group | {"lr": self.recipe.lr} for group in groups]
