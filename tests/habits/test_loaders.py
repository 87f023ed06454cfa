"""Any loader trains any module, in its own units."""

import pytest
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, IterableDataset

import lgan
from tests.habits.kinds import BATCH, KINDS, every_kind, over, with_loaders


class Endless(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        while True:
            yield from zip(*(part.split(BATCH) for part in self.rows), strict=True)


class Module(LightningDataModule):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def train_dataloader(self):
        return self.kind.loader()

    def val_dataloader(self):
        return self.kind.loader(seed=1)


SOURCES = {
    "loader": lambda kind: kind.loader(),
    "iterable": lambda kind: DataLoader(Endless(kind.rows()), batch_size=None),
    "datamodule": Module,
}


@with_loaders
@pytest.mark.parametrize("source", SOURCES)
def test_a_step_gets_the_loaders_own_rows(kind, source):
    seen = []

    def training_step(self, batch, batch_idx):
        seen.append(batch)
        return kind.base.training_step(self, batch, batch_idx)

    changes = {"warp": False} if "operator" in kind.options else {}
    module = kind.module(kind.subclass(training_step=training_step), **changes)
    kind.fit(module, SOURCES[source](kind))
    x, *y = (part[-len(seen) * BATCH :] for part in kind.rows())  # Pretraining had the first.
    assert torch.equal(torch.cat([batch.x for batch in seen]), x)
    assert all(torch.equal(torch.cat([batch.y for batch in seen]), own) for own in y)
    assert kind.samples(module).isfinite().all()


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("sinkhorn", lambda x: x),
        ("sinkhorn", lambda x: {"x": x}),
        ("score", lambda x, y: {"x": x, "y": y}),
        ("wgan", lambda x, y: (x.numpy(), y.numpy())),
    ],
)
def test_every_form_of_batch_gives_the_same_model(name, form):
    kind = KINDS[name]
    other = DataLoader([form(*batch) for batch in kind.loader()], batch_size=None)
    first, second = (kind.samples(kind.fit(data=data)) for data in (kind.loader(), other))
    assert torch.equal(first, second)


@over("sinkhorn", "particles", "score", "mixture_density", "wgan")
def test_rows_far_from_unit_scale_come_back_in_their_units(kind):
    x, *y = kind.rows()
    loader = DataLoader(list(zip(1000 + 50 * x, *(300 * part for part in y), strict=True)), BATCH)
    module = kind.module(lr=0.002 if kind.base.conditional else 0.02)
    samples = kind.fit(module, loader, max_steps=40).sample(500, 300 * y[0] if y else None, seed=0)
    assert samples.mean() == pytest.approx(1000, abs=20)
    assert 20 < samples.std() < 100


@over("sinkhorn", "images")
def test_standardize_false_hands_the_objective_the_rows_as_they_are(kind):
    seen, x = [], 3 + 2 * kind.rows()[0]

    def loss(generated, real):
        seen.append(real.flatten(1))
        return generated.square().mean()

    if x.ndim == 4:
        data = lgan.ImageDataModule(x, standardize=False)
        module = kind.module(objective=loss, cost="pixels")
    else:
        data, module = lgan.ArrayDataModule(x, standardize=False), kind.module(objective=loss)
    kind.fit(module, data)
    assert (seen[0][:, None] == x.flatten(1)).all(2).any(1).all()


@pytest.mark.parametrize(
    ("name", "batches", "options", "cause"),
    [
        ("sinkhorn", [(torch.ones(4, 2),) * 3], {}, "A batch must be"),
        ("sinkhorn", [{"image": torch.ones(4, 2)}], {}, "image"),
        ("sinkhorn", KINDS["score"].loader(), {}, "takes no conditions"),
        ("table", KINDS["sinkhorn"].loader(), {}, "needs a table"),
        ("score", KINDS["sinkhorn"].loader(), {}, "needs conditions"),
        ("score", KINDS["score"].loader(), {"batch_size": 5}, "batches have 16 rows"),
        ("sinkhorn", KINDS["sinkhorn"].loader(), {"validation_fraction": 0.3}, "validation loader"),
        ("sinkhorn", [torch.tensor([[0.0], [torch.nan]])], {}, "(?i)nan|missing"),
    ],
)
def test_what_a_loader_cannot_give_is_refused(name, batches, options, cause):
    kind = KINDS[name]
    loader = batches if isinstance(batches, DataLoader) else DataLoader(batches, batch_size=None)
    with pytest.raises(lgan.InputError, match=cause):
        kind.fit(kind.module(**options), loader)


@every_kind
def test_a_fit_leaves_the_datamodule_as_it_was(kind):
    data = kind.data()
    data.setup()
    before = dict(vars(data))
    kind.fit(data=data)
    assert all(vars(data)[name] is value for name, value in before.items() if value is not None)


def test_a_validation_loader_sets_no_mass():
    x = 0.1 * torch.randn(400, 2, generator=torch.Generator().manual_seed(0))
    train, validation = x + 3 * (torch.arange(400) < 40)[:, None], x + 3
    module = KINDS["particles"].module()
    KINDS["particles"].trainer().fit(module, DataLoader(train, 100), DataLoader(validation, 100))
    assert (module.sample(4000, seed=0)[:, 0] > 1.5).float().mean() == pytest.approx(0.1, abs=0.02)


def test_whole_pixels_come_back_in_their_units():
    x = (126 + 30 * KINDS["images"].rows()[0]).byte()
    module = KINDS["images"].fit(data=DataLoader(x, BATCH))
    assert module.sample(100, seed=0).mean() == pytest.approx(126, abs=15)
