"""What a trained model does, beside its generator network alone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import lgan
from lgan.nets import is_image
from suite.measuring import Row, beside, in_turns, peak_memory
from suite.tasks import run_folder

SIZES = 1_000, 10_000, 100_000, 1_000_000
# (conditions, draws). A million of the images would take minutes.
REQUESTS = {
    "unconditional": [(1, n) for n in SIZES],
    "fixed_latent": [(1, n) for n in SIZES],
    "conditional": [(1, n) for n in SIZES] + [(1_000, 100), (10_000, 1)],
    "wgan": [(1, n) for n in SIZES] + [(1_000, 100), (10_000, 1)],
    "images": [(1, 1_000), (1, 10_000)],
    "inverse": [(1, 1_000), (100, 10), (1_000, 10)],
}
# The bare generator gets its fastest slices. One pass for all is slower, as it leaves the cache.
ROWS_AT_ONCE, CONDITIONAL_AT_ONCE, IMAGES_AT_ONCE = 1_024, 4_096, 128


def _model(root: Path, name: str) -> lgan.Model:
    return lgan.load(run_folder(root, name))


def _request(model: lgan.Model, conditions: int, n: int) -> tuple[Any, Callable[[], list[Tensor]]]:
    """Conditions in the user's units, and the generator's pass over ready-made inputs."""
    size = CONDITIONAL_AT_ONCE if model.conditional else ROWS_AT_ONCE
    size = IMAGES_AT_ONCE if is_image(model.x_encoding.shape) else size
    z, given = torch.randn(conditions, n, model.latent.output_dim), None
    if model.y_encoding is None:
        inputs = [(part,) for part in z[0].split(size)]
    else:
        y = 0.1 * torch.randn(conditions, *model.y_encoding.shape)
        given, rows = model.decode(y, model.y_encoding), max(1, size // n)
        features = y if model.condition_encoder is None else model.condition_encoder(y)
        runs = zip(z.split(rows), features.split(rows), strict=True)
        inputs = [(part, own) for run, own in runs for part in run.split(size, 1)]
    return given, torch.no_grad()(lambda: [model.generator(*parts) for parts in inputs])


def sample(root: Path, name: str, conditions: int, n: int) -> Row:
    model = _model(root, name)
    given, forward = _request(model, conditions, n)
    own, plain = in_turns(lambda: model.sample(n, given, seed=0), forward)
    return {"ms": 1e3 * own, "generator, ms": 1e3 * plain, "ratio": own / plain} | peak_memory()


def predict(root: Path, conditions: int) -> Row:
    model = _model(root, "conditional")
    given, forward = _request(model, conditions, 1_000)

    def bare() -> None:
        x = torch.cat(forward()).numpy()
        x.mean(1), np.quantile(x, (0.05, 0.5, 0.95), axis=1)

    return beside(lambda: model.predict(given), bare)


def save(root: Path, scale: int) -> Row:
    model = lgan.load(run_folder(root, "table", scale))
    return beside(
        lambda: model.save(root / "own"), lambda: torch.save(model.state_dict(), root / "bare")
    )


def load(root: Path, scale: int) -> Row:
    path = run_folder(root, "table", scale) / "checkpoints" / "last.ckpt"
    return beside(lambda: lgan.load(path), lambda: torch.load(path))


def export(root: Path, scale: int) -> Row:
    model = lgan.load(run_folder(root, "table", scale))
    z, any_rows = torch.randn(7, model.latent.output_dim), ({0: torch.export.Dim.DYNAMIC},)

    def bare() -> None:
        program = torch.export.export(model.generator, (z,), dynamic_shapes=any_rows)
        torch.export.save(program, root / "bare.pt2")

    return beside(lambda: model.export(root / "own.pt2"), bare)


def exported(root: Path, n: int) -> Row:
    model = _model(root, "unconditional")
    model.export(root / "own.pt2")
    program = torch.export.load(root / "own.pt2").module()
    return beside(lambda: program(n), _request(model, 1, n)[1])
