"""The classifier two-sample test: how well a small network tells samples from real rows."""

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lgan.errors import InputError
from lgan.metrics.inputs import VALUES_PER_CHUNK, as_clouds, subsample
from lgan.randomness import random_stream

FOLDS = 5
MIN_ROWS = 10
HIDDEN_WIDTH = 64
PAIRS_PER_BATCH = 128
LEARNING_RATE = 1e-2
CHECKS = 20
STEEPNESS = 8.0


def c2st(samples: Tensor, reference: Tensor, seed: int = 0, steps: int = 1000) -> Tensor:
    """Cross-validated accuracy: 0.5 if the sets can't be told apart, and 1 if they never overlap.

    Both sets are z-scored by the reference, and the larger is cut to the size of the smaller. One
    ReLU network for each of five folds trains for `steps` steps, all in one batched product. Each
    is scored where it did best on a tenth of its own training rows, since an overfitted classifier
    would flatter the samples.
    """
    if steps < 1:
        raise InputError(f"steps must be at least 1, but got {steps}.")
    # Trainer.test runs under inference mode, and perhaps autocast, but this needs gradients.
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        samples, reference = as_clouds(MIN_ROWS, samples=samples, reference=reference)
        scale = reference.std(dim=0)
        scale = torch.where(scale > 0, scale, 1.0)
        size = min(len(samples), len(reference)) // FOLDS * FOLDS
        sides = [subsample(samples, size, seed, "c2st"), subsample(reference, size, seed, "real")]
        # Rows stay in (sample, real) pairs, so that every fold and every batch is balanced.
        pairs = (torch.stack(sides, dim=1) / scale).clamp(-1e6, 1e6).float()
        return _cross_validate(pairs, steps, random_stream(seed, 0, "classifier"))


def _cross_validate(pairs: Tensor, steps: int, generator: torch.Generator) -> Tensor:
    fold_size = len(pairs) // FOLDS
    orders = torch.stack([torch.arange(len(pairs)).roll(fold * fold_size) for fold in range(FOLDS)])
    test, watch, train = orders.tensor_split([fold_size, fold_size + fold_size * 2 // 5 + 1], dim=1)
    anchors = train[:, torch.randint(train.shape[1], (HIDDEN_WIDTH,), generator=generator)]
    layers = _initial_layers(pairs[anchors, 1], generator)
    optimizer = torch.optim.Adam([tensor for layer in layers for tensor in layer], fused=True)
    best_loss = torch.full((FOLDS,), math.inf)
    accuracy = torch.zeros(FOLDS, dtype=torch.float64)
    batch_shape = (FOLDS, min(PAIRS_PER_BATCH, train.shape[1]))
    # Checks crowd the early steps, where small sets start to overfit.
    checks = {math.ceil(steps * (check / CHECKS) ** 2) for check in range(1, CHECKS + 1)}
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
        batch = train.gather(1, torch.randint(train.shape[1], batch_shape, generator=generator))
        optimizer.zero_grad()
        _fold_losses(_logits(layers, pairs, batch)).sum().backward()
        optimizer.step()
        if step + 1 in checks:
            with torch.no_grad():
                loss = _fold_losses(_logits(layers, pairs, watch))
                logits = _logits(layers, pairs, test)
            correct = ((logits > 0) == _labels(logits).bool()).double().mean(dim=(1, 2))
            accuracy = torch.where(loss < best_loss, correct, accuracy)
            best_loss = torch.minimum(loss, best_loss)
    return accuracy.mean()


def _initial_layers(anchors: Tensor, generator: torch.Generator) -> list[tuple[Tensor, Tensor]]:
    """Each first unit bends at one of `anchors` (folds, units, dims), steeply in few dimensions.

    From the usual smooth start, a network this small overlooks the blurring of a thin curve.
    """

    def uniform(rows: int, columns: int, fan_in: int) -> Tensor:
        values = torch.empty(FOLDS, rows, columns, dtype=torch.float32)
        return values.uniform_(-(fan_in**-0.5), fan_in**-0.5, generator=generator)

    dim, width = anchors.shape[2], HIDDEN_WIDTH
    first = uniform(dim, width, dim) * STEEPNESS ** min(1, 2 / dim)
    layers = [(first, -(first * anchors.mT).sum(dim=1, keepdim=True))]
    layers += [(uniform(width, outs, width), uniform(1, outs, width)) for outs in (width, 1)]
    return [(weight.requires_grad_(), bias.requires_grad_()) for weight, bias in layers]


def _logits(layers: list[tuple[Tensor, Tensor]], pairs: Tensor, rows: Tensor) -> Tensor:
    """(folds, rows, 2), where each fold's network sees its own rows."""
    values_per_row = 2 * FOLDS * max(pairs.shape[2], HIDDEN_WIDTH)
    logits = []
    for chunk in rows.split(max(1, VALUES_PER_CHUNK // values_per_row), dim=1):
        hidden = pairs[chunk].flatten(1, 2)
        for depth, (weight, bias) in enumerate(layers):
            hidden = torch.baddbmm(bias, hidden.relu() if depth else hidden, weight)
        logits.append(hidden.view(FOLDS, -1, 2))
    return torch.cat(logits, dim=1)


def _labels(logits: Tensor) -> Tensor:
    return logits.new_tensor([0, 1]).expand_as(logits)


def _fold_losses(logits: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, _labels(logits), reduction="none").mean((1, 2))
