"""Evaluates a trained image model on a bounded number of its held-out images."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lgan.encoding import ImageEncoding
from lgan.errors import InputError
from lgan.metrics import image_evaluation
from lgan.metrics.features import Features
from lgan.metrics.inputs import some_rows
from lgan.model import Model
from lgan.model.blocks import gather

if TYPE_CHECKING:
    from lgan.data import DataModule

POSTERIOR_DRAWS = 32
FEWEST_CASES, MOST_CASES = 2, 250


def makes_images(model: Model) -> bool:
    return isinstance(model.x_encoding, ImageEncoding)


def is_image_posterior(model: Model, data: "DataModule") -> bool:
    """A class says too little about an image to score against it, so that makes a generator."""
    return makes_images(model) and model.conditional and not data.classes


def image_encoding(data: "DataModule") -> ImageEncoding:
    assert isinstance(data.x_encoding, ImageEncoding)
    return data.x_encoding.on_cpu()


def evaluate_image_model(
    model: Model, data: "DataModule", seed: int, features: Features | None
) -> dict[str, float]:
    encoding = image_encoding(data)
    if is_image_posterior(model, data):
        samples, truth = held_out_posterior(model, data, seed)
        return image_evaluation.evaluate_image_posterior(samples, truth, encoding.span)
    if not len(data.test.x):
        raise InputError("There are no held-out rows to evaluate on. Raise test_fraction.")
    if min(len(data.train.x), len(data.test.x)) < 2:  # One image has no covariance.
        return {"rows": float(len(data.test.x))}
    count = image_evaluation.image_limit(encoding.shape)
    samples, y = generated_images(model, data, count, seed)
    labels = None
    if y is not None:
        labels = image_evaluation.Labels(*map(classes_of, (y, data.train.y, data.test.y)))
    network = None if features is None else lambda images: features(encoding.to_units(images))
    return image_evaluation.evaluate_images(
        samples, data.train.x, data.test.x, seed, network, labels
    )


def generated_images(
    model: Model, data: "DataModule", count: int, seed: int
) -> tuple[Tensor, Tensor | None]:
    """Encoded samples, rounded as real images are, and their conditions: those of training rows."""
    y = None
    if data.train.y is not None:
        rows = some_rows(data.train.x, count, seed, "generated classes")
        y = data.train.y[rows[torch.arange(count) % len(rows)]]
    samples = image_samples(model, count if y is None else 1, y, seed).flatten(0, 1)
    for block in samples.split(16):
        block.copy_(image_encoding(data).from_units(block))
    return samples, y


def held_out_posterior(
    model: Model, data: "DataModule", seed: int, share: float = 1.0
) -> tuple[Tensor, Tensor]:
    """Samples (rows, draws, C, H, W) and their truth in the user's units, of held-out rows."""
    x, y, _ = data.test
    if y is None or not len(x):
        raise InputError("There are no held-out rows with conditions. Raise test_fraction.")
    fitting = image_evaluation.MAX_IMAGE_VALUES / (POSTERIOR_DRAWS * math.prod(x.shape[1:]))
    count = max(FEWEST_CASES, round(share * min(MOST_CASES, fitting)))
    index = some_rows(x, count, seed, "predicted rows")
    samples = image_samples(model, POSTERIOR_DRAWS, y[index], seed)
    return samples, image_encoding(data).to_units(x[index])


def image_samples(model: Model, n: int, y: Tensor | None, seed: int) -> Tensor:
    """(rows, n, C, H, W) in the user's units, as float32 on the CPU. Without y there is one row."""
    blocks = (model.decode(block).float() for _, block in model.encoded_blocks(n, y, seed))
    rows = 1 if y is None else len(y)
    return gather((block.flatten(0, 1) for block in blocks), rows * n).unflatten(0, (rows, n))


def classes_of(y: Tensor | None) -> Tensor:
    """The class (rows,) of each encoded label, read in blocks since y may be lazy."""
    assert y is not None
    return torch.cat([y[block].argmax(1) for block in torch.arange(len(y)).split(4096)])
