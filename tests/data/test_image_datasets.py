import math
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

from lgan.data import ImageDataModule
from lgan.errors import InputError


class Items(Dataset):
    def __init__(self, make, length=30):
        self.make, self.length, self.reads = make, length, 0

    def __len__(self):
        return self.length

    def __getitem__(self, at):
        self.reads += 1
        return self.make(at)


def picture(at):
    return np.random.default_rng(at).integers(0, 256, (6, 7, 3), dtype=np.uint8)


def ready(dataset, **options):
    data = ImageDataModule(dataset, test_fraction=0, **options)
    data.setup()
    return data


@pytest.mark.parametrize(
    ("make", "white", "classes"),
    [
        (picture, 1, 0),
        (lambda at: (Image.fromarray(picture(at)), at % 3), 255, 3),
        (lambda at: (torch.from_numpy(picture(at)).permute(2, 0, 1), torch.tensor(at % 3)), 1, 3),
        (lambda at: {"image": Image.fromarray(picture(at)), "label": "abc"[at % 3]}, 255, 3),
        (lambda at: (picture(at), 0), 1, 0),
    ],
)
def test_kinds_of_items(make, white, classes):
    data = ready(Items(make))
    np.testing.assert_allclose(data.raw_train.x[7] * white, picture(7).transpose(2, 0, 1), 1e-6)
    assert data.classes == classes
    assert not classes or data.train.y.argmax(1).tolist() == [0, 1, 2] * 10
    assert ready(Items(make), labels=False).y_encoding is None


def test_a_large_set_is_not_read_up_front_and_a_row_is_read_once():
    dataset = Items(lambda at: (picture(at), at % 2), 100_000)
    dataset.targets = [0, 1] * 50_000
    data = ready(Subset(dataset, range(1, 100_000)))
    data.fingerprint()
    assert dataset.reads < 400
    assert data.raw_train.y[:3].tolist() == [1, 0, 1]
    data.batch(0)
    reads = dataset.reads
    data.batch(0)
    assert dataset.reads == reads


def test_stale_targets_are_not_believed_and_a_rare_class_is_found():
    dataset = Items(lambda at: (picture(at), 9 if at == 1 else at % 2), 600)
    dataset.targets = [5] * 600
    assert ready(dataset).y_encoding.labels == [0, 1, 9]


def test_a_black_background_bounds_only_what_was_read(monkeypatch):
    dataset = Items(lambda at: np.maximum(picture(at) - 99.0, 0), 400)
    assert ready(dataset).x_encoding.low == 0
    monkeypatch.setattr("lgan.data.lazy.CACHE_BYTES", 10_000)
    assert ready(dataset).x_encoding.low == -math.inf


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(()).item()])
def test_augmentation_is_new_at_each_step_and_repeats_on_resume(draw):
    def make(at):
        image = picture(at) + 50 * draw()
        return image, -image

    state = torch.get_rng_state()
    first, resumed = ready(Items(make)), ready(Items(make))
    rows = torch.tensor([[4, 4]])
    earlier, (x, y, _) = first.batch(0, rows), first.batch(1, rows)
    assert not torch.equal(x, earlier.x)
    assert not torch.equal(x[0, 0], x[0, 1])
    assert torch.equal(x, resumed.batch(1, rows).x)
    assert torch.equal(first.train.x[4], resumed.train.x[4])
    assert first.fingerprint() == resumed.fingerprint()
    assert torch.allclose(first.x_encoding.to_units(x), -first.y_encoding.to_units(y), atol=1e-3)
    assert torch.equal(state, torch.get_rng_state())


def test_a_dataset_may_reuse_its_buffer():
    buffer = torch.empty(5, 5)
    assert ready(Items(buffer.fill_)).raw_train.x[:][:, 0, 0, 0].tolist() == list(range(30))


def test_vector_conditions_are_the_users_own():
    images, vectors = torch.rand(30, 6, 6), torch.rand(30, 2)
    for dataset in (TensorDataset(images, vectors), list(zip(images, vectors, strict=True))):
        data = ready(dataset)
        assert data.has_own_conditions
        np.testing.assert_array_equal(data.raw_train.y, vectors)


class Stream(IterableDataset):
    def __iter__(self):
        yield picture(0)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (Stream(), "can't be indexed"),
        (DataLoader(Items(picture)), r"\.dataset"),
        (Items(lambda at: np.random.default_rng().random((5, 5))), "changes from one read"),
        (Items(lambda at: picture(at)[: 5 if at == 9 else 6]), "Item 9 .* 5 high"),
        (Items(lambda at: picture(at) / 255 if at == 9 else picture(at)), "Item 9 .* float64"),
        (Items(lambda at: picture(at) + 1 / (at - 9)), "Item 9 .*ZeroDivisionError"),
        (Items(lambda at: (picture(at), 0, 0)), "3 parts"),
        (Items(lambda at: np.ones(3)), r"shape \(3,\)"),
        (Items(picture, 10**9), "the limit is"),
    ],
)
def test_bad_datasets(dataset, message):
    with pytest.raises(InputError, match=message):
        ready(dataset)
