"""One thread and the CPU, for each test worker and each process that it starts."""

import os

# Set before torch and NumPy load, which is when they read it.
for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[variable] = "1"

# Many tests compare bits, which only a CPU repeats. `make gpu` asks for CUDA.
os.environ["DISABLE_MPS"] = "1"
if os.environ.get("LGAN_TEST_DEVICE") != "cuda":
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"

import pytest  # noqa: E402
import torch  # noqa: E402

# Triton reads this when it loads, which torch may make it do in any test.
if not torch.cuda.device_count():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def no_global_seed_is_left():
    """`seed_everything` keeps its seed in the environment, where later modules would find it."""
    yield
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        os.environ.pop(name, None)
