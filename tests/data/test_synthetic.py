import pytest
import torch
from jsonargparse import ArgumentParser

from lgan.data import (
    DataModule,
    HelixDataModule,
    MixtureDataModule,
    SpiralDataModule,
    SwissRollDataModule,
)
from lgan.encoding import restore_encoding

KINDS = [SpiralDataModule, SwissRollDataModule, HelixDataModule, MixtureDataModule]


@pytest.mark.parametrize("kind", KINDS)
def test_all_rows_train_with_options_from_a_command_line(kind):
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(DataModule, "data")
    options = [f"--data={kind.__name__}", "--data.size=50", "--data.ambient_dim=5"]
    data = kind(**parser.parse_args(options).data.init_args)
    data.setup()
    assert (data.train.x.shape, data.test.x.shape) == ((50, 5), (1000, 5))
    assert torch.cdist(data.train.x.double(), data.test.x.double()).min() > 0
    assert not data.hparams


@pytest.mark.parametrize("kind", KINDS)
def test_without_standardizing_the_units_are_kept_and_saved(kind):
    data = kind(size=50, standardize=False)
    data.setup()
    assert torch.equal(data.test.x, data.raw_test.x)
    saved, far = restore_encoding(data.x_encoding.describe()), 100 * data.test.x
    assert torch.equal(saved.decode(saved.constrain(far)), far)
