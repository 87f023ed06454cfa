import numpy as np
import pytest

from lgan.data import ArrayDataModule, FileDataModule, ImageDataModule, SimulatorDataModule
from lgan.data.images import holds_images
from lgan.modules import ImageGAN, KernelScoreGAN, SinkhornGAN
from lgan.runs.assembly import default_module
from lgan.runs.trainers import build_trainer


@pytest.mark.parametrize("devices", [1, "1", "3"])  # The command line gives text.
def test_torchrun_settles_the_number_of_processes(monkeypatch, devices):
    launch = {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}
    for name, value in (launch | {"RANK": "0", "LOCAL_RANK": "0", "GROUP_RANK": "0"}).items():
        monkeypatch.setenv(name, value)
    trainer = build_trainer({"devices": devices, "accelerator": "cpu"})
    assert (trainer.num_devices, trainer.num_nodes, trainer.world_size) == (2, 2, 4)


def test_the_default_module_suits_the_data(tmp_path):
    images = np.random.default_rng(0).random((20, 1, 8, 8))
    np.save(tmp_path / "a.npy", images)
    for data, module in [
        (ImageDataModule(images), ImageGAN),
        (FileDataModule(tmp_path / "a.npy"), ImageGAN),
        (ArrayDataModule(images, np.arange(20) % 2), ImageGAN),
        (ImageDataModule(images, images[:, 0, 0]), KernelScoreGAN),
        (SimulatorDataModule(lambda n: (images, images / 2), 20), KernelScoreGAN),
        (ArrayDataModule(images[:, 0]), SinkhornGAN),
    ]:
        assert default_module(data) is module


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ((9, 9), float, True),
        ((9, 12), np.uint8, True),
        ((50, 9), float, False),
        ((3, 3), int, False),
    ],
)
def test_a_3d_file_is_images_only_on_a_further_sign(tmp_path, shape, dtype, expected):
    np.save(tmp_path / "a.npy", np.zeros((5, *shape), dtype))
    assert holds_images(tmp_path / "a.npy") is expected
