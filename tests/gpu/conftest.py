"""These tests need LGAN_TEST_DEVICE: cuda, or cpu or simulated to run their code without it."""

import os

import pytest
import torch


@pytest.fixture(scope="session")
def device():
    if not (name := os.environ.get("LGAN_TEST_DEVICE")):
        pytest.skip("needs LGAN_TEST_DEVICE")
    if name == "simulated":
        from tests.gpu.simulated import DEVICE

        return DEVICE
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    return torch.device(name)


@pytest.fixture
def options(device):
    """Makes the options of a short fit on the device. No two Trainers may share a strategy."""

    def make(**more):
        place = {"accelerator": device.type}
        if device.type == "simulated":
            from tests.gpu.simulated import trainer_options

            place = trainer_options()
        return {
            "max_steps": 12,
            "log_every_n_steps": 5,
            "enable_progress_bar": False,
            **place,
        } | more

    return make


@pytest.fixture
def real_device(device):
    if device.type == "simulated":
        pytest.skip("no compiler knows the simulated device")
    return device
