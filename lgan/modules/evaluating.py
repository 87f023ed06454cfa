"""What a module does in Lightning's validation, test and prediction loops."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lgan.data import DataModule, Rows
from lgan.data.loaders import unpack
from lgan.encoding import Tabular
from lgan.metrics import evaluate_model
from lgan.nets.rows import in_eval_mode
from lgan.randomness import stream_seed
from lgan.training.validation import energy_scores

if TYPE_CHECKING:
    from lgan.modules.base import BaseGAN


def data_of(trainer: Any) -> DataModule | None:
    return trainer.datamodule if isinstance(trainer.datamodule, DataModule) else None


@contextmanager
def for_scoring(module: "BaseGAN") -> Iterator[None]:
    """Eval mode, with no gradient, no autocast and seeded global generators."""
    exact = torch.autocast(module.device.type, enabled=False)
    with torch.no_grad(), exact, in_eval_mode(module), module.seeded("check"):
        yield


def log_score(module: "BaseGAN", name: str, batch: Rows, batch_idx: int) -> Tensor:
    with torch.autocast(module.device.type, enabled=False):
        scores = energy_scores(module.model, batch, module.random("validation", batch_idx))
    score = scores.mean().to(module.device, torch.float32)
    module.log(name, score, prog_bar=True, batch_size=len(scores), sync_dist=True)
    return score


def test(module: "BaseGAN", batch: Any, batch_idx: int) -> None:
    if not isinstance(batch, Rows):
        log_score(module, "test/score", module.rows(batch), batch_idx)
        return
    # One rank evaluates all the rows, as ranks that round differently could find other faults.
    with torch.autocast(module.device.type, enabled=False):
        is_first = module.trainer.is_global_zero
        results = evaluate_model(module.model, module.data, _seed(module)) if is_first else {}
    results = module.trainer.strategy.broadcast(results)
    for name, value in results.items():
        # A fault's name may quote the data, so it is kept from loggers, in `callback_metrics`.
        options: dict[str, Any] = {"logger": None if "/" not in name else False, "batch_size": 1}
        module.log(f"test/{name}", value, sync_dist=True, reduce_fx="max", **options)


def predict(module: "BaseGAN", batch: Any, stream: str) -> Any:
    if isinstance(batch, Rows):
        rows, given = len(batch.index), module.data.raw_test.take(batch.index.cpu()).y
    else:
        x, y = unpack(batch["y"] if isinstance(batch, Mapping) and "x" not in batch else batch)
        rows, given = len(x), x if y is None else y
    seed = stream_seed(_seed(module), module.global_rank, stream)
    if not module.model.conditional:
        return module.sample(rows, seed=seed)
    samples = module.sample(1, given, seed)
    return samples if isinstance(module.model.x_encoding, Tabular) else samples[:, 0]


def _seed(module: "BaseGAN") -> int:
    return module.recipe.seed if module.hparams.seed is None else module.hparams.seed
