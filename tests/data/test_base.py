import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning.pytorch import LightningModule, Trainer

from lgan.data import ArrayDataModule
from lgan.errors import InputError


def ready(*args, **kwargs):
    data = ArrayDataModule(*args, **kwargs)
    data.setup()
    return data


def numbers(rows=100):
    return np.arange(rows) + 0.5


class Recorder(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.seen = []

    def training_step(self, batch):
        self.seen.append(batch.index)
        return self.weight.square()

    def test_step(self, batch):
        self.seen.append(batch.x)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def trainer(steps):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    return Trainer(accelerator="cpu", max_steps=steps, enable_model_summary=False, **quiet)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(2, 200), st.floats(0, 0.99), st.integers(0, 9))
def test_the_splits_share_out_every_row_with_its_condition(rows, fraction, seed):
    data = ready(numbers(rows), -numbers(rows), test_fraction=fraction, seed=seed)
    x, y = (np.concatenate(side) for side in zip(data.raw_train, data.raw_test, strict=True))
    assert sorted(x) == list(numbers(rows))
    assert list(y) == list(-x)
    assert len(data.train.x) >= min(rows, 10)
    assert data.test.index.tolist() == list(range(len(data.raw_test.x)))


@pytest.mark.parametrize(("rows", "held_out"), [(9, 0), (100, 10), (60_000, 5000)])
def test_how_many_rows_are_held_out(rows, held_out):
    assert ready(numbers(rows)).summary()[-1].endswith(f", {held_out:,} to test")


def test_test_rows_never_shape_the_encoding_or_the_fingerprint():
    data, changed = ready(numbers()), numbers()
    changed[data.raw_test.x.astype(int)] = 1e6
    assert ready(changed).x_encoding.describe() == data.x_encoding.describe()
    assert ready(changed).fingerprint() == data.fingerprint()
    changed[int(data.raw_train.x[0])] += 1e-9
    assert ready(changed).fingerprint() != data.fingerprint()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda labels: np.array(labels, str),
        lambda labels: pd.DataFrame({"label": labels}, dtype="category"),
    ],
)
def test_rare_categories_train_and_a_later_test_sees_the_same_split(wrap):
    labels = wrap([0] * 90 + list(range(1, 11)))
    data = ready(numbers(), labels, test_fraction=0.5)
    assert set(np.ravel(data.raw_test.y)) <= {0, "0"}
    later = ArrayDataModule(numbers(), labels, test_fraction=0.5)
    later.adopt_encodings(data.x_encoding, data.y_encoding)
    assert later.fingerprint() == data.fingerprint()


def test_adopted_encodings_are_used():
    trained, data = ready(numbers()), ArrayDataModule(numbers() + 7)
    data.adopt_encodings(trained.x_encoding, None)
    data.setup()
    np.testing.assert_allclose(trained.x_encoding.decode(data.test.x)[:, 0], data.raw_test.x, 1e-5)
    with pytest.raises(InputError, match="no conditions"):
        data.adopt_encodings(trained.x_encoding, trained.x_encoding)


def test_a_bad_cell_is_reported_by_the_users_row_number():
    for row in (int(ready(numbers()).raw_test.x[-1]), 99):
        with pytest.raises(InputError, match=f"row {row},.*NaN"):
            ready(np.where(np.arange(100) == row, np.nan, numbers()))


def test_batches_take_the_shape_of_the_chosen_rows():
    data = ready(np.stack([numbers()] * 3, axis=1), numbers())
    assert torch.equal(data.batch(5).x, pickle.loads(pickle.dumps(data)).batch(5).x)
    assert not torch.equal(data.batch(5).index, data.batch(6).index)
    batch = data.batch(0, torch.full((4, 2), 7))
    assert torch.equal(batch.x, data.train.x[7].expand(4, 2, 3))
    assert torch.equal(batch.y, data.train.y[7].expand(4, 2, 1))


@pytest.mark.filterwarnings("error:You're resuming")
@pytest.mark.parametrize("stop", [37, 100, 130])
def test_a_resumed_trainer_gets_each_steps_own_batch(stop, tmp_path):
    module, data, first = Recorder(), ArrayDataModule(numbers()), trainer(stop)
    first.fit(module, data)
    first.save_checkpoint(tmp_path / "stop.ckpt")
    trainer(210).fit(module, ArrayDataModule(numbers()), ckpt_path=tmp_path / "stop.ckpt")
    torch.testing.assert_close(module.seen, [data.batch(step).index for step in range(210)])


def test_the_test_split_comes_as_one_batch():
    module, data = Recorder(), ArrayDataModule(numbers())
    trainer(1).test(module, data, verbose=False)
    torch.testing.assert_close(module.seen, [data.test.x])
    with pytest.raises(InputError, match="No rows were held out"):
        ready(numbers(5)).test_dataloader()
