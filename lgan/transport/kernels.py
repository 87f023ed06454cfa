"""Chooses the kernel operator for a problem."""

from torch import Tensor

from lgan.transport.dense import DenseKernel
from lgan.transport.protocol import Kernel
from lgan.transport.streamed import StreamedKernel, SymmetricKernel

# The most entries that a stored kernel may have. With its inner products, in float32, that is
# 512 MiB on a CPU and 1 GiB on an accelerator.
DENSE_ENTRIES, ACCELERATOR_DENSE_ENTRIES = 2**26, 2**27
# Above this many entries, in this dimension or less, truncation repays the import of Numba.
SPARSE_ENTRIES, SPARSE_DIM = 2**23, 8
# Once Numba is needed anyway, truncation pays from this many entries.
SMALLEST_TRUNCATED = 2**18


def is_large_and_low(x: Tensor, y: Tensor) -> bool:
    """Whether it pays to look for nearby points, or to merge them."""
    entries = x.shape[1] * y.shape[1]
    many = entries > SMALLEST_TRUNCATED and len(x) * entries > DENSE_ENTRIES
    return x.shape[2] <= SPARSE_DIM and (entries > SPARSE_ENTRIES or many)


def is_sparse(x: Tensor, y: Tensor) -> bool:
    return x.is_cpu and is_large_and_low(x, y)


def kernel_for(x: Tensor, y: Tensor) -> Kernel:
    """The fastest operator that fits in memory. One tensor given twice asks for a self term's."""
    if is_sparse(x, y):
        from lgan.transport.sparse import SparseKernel

        return SparseKernel(x, y)
    most = DENSE_ENTRIES if x.is_cpu else ACCELERATOR_DENSE_ENTRIES
    if len(x) * x.shape[1] * y.shape[1] <= most:
        return DenseKernel(x, y)
    return SymmetricKernel(x) if x is y else StreamedKernel(x, y)
