"""One thread for each test worker, and for every process that a test starts."""

import os

# Set before torch and NumPy load, which is when they read it.
for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[variable] = "1"
