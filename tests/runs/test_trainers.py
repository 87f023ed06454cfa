import pytest

from lgan.runs.trainers import build_trainer


@pytest.mark.parametrize("devices", [1, "1", "3"])  # The command line gives text.
def test_torchrun_settles_the_number_of_processes(monkeypatch, devices):
    launch = {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2"}
    for name, value in (launch | {"RANK": "0", "LOCAL_RANK": "0", "GROUP_RANK": "0"}).items():
        monkeypatch.setenv(name, value)
    trainer = build_trainer({"devices": devices, "accelerator": "cpu"})
    assert (trainer.num_devices, trainer.num_nodes, trainer.world_size) == (2, 2, 4)
