"""One thread for each test worker and each process that it starts. Triton needs no GPU."""

import os

# Set before torch and NumPy load, which is when they read it.
for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[variable] = "1"

import torch  # noqa: E402

# Triton reads this when it loads, which torch may make it do in any test.
if not torch.cuda.device_count():
    os.environ["TRITON_INTERPRET"] = "1"
