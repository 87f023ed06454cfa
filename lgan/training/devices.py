"""Which of a machine's accelerators can train, and why another can't."""

import os
import re
import subprocess
import sys

import torch
from lightning.pytorch import Trainer

from lgan.errors import InputError

USE_CPU = 'Pass accelerator="cpu", or --trainer.accelerator cpu.'
# The reason for hiding a card stays with the hiding, in this process and those that it starts.
FAULT_VARIABLE = "LGAN_CUDA_FAULT"
_ASK = "from lgan.training.devices import cuda_fault; print(cuda_fault() or '')"


def cuda_fault(keep_forkable: bool = False) -> str | None:
    """Why torch can't use the card that it sees, if that is so. The card is then hidden.

    Lightning makes torch ask NVML, which says only that a card exists. Even a fit on the CPU then
    fails, as Lightning saves CUDA's random state and each optimiser step looks at CUDA's stream.

    Args:
        keep_forkable: Ask in another process, since one that has started CUDA can't fork.
    """
    if not torch.cuda.is_available():
        return os.environ.get(FAULT_VARIABLE) or None
    if keep_forkable and not torch.cuda.is_initialized():
        answer = subprocess.run([sys.executable, "-c", _ASK], capture_output=True, text=True)
        fault = answer.stdout.strip() or None
    else:
        fault = _start_cuda()
    if fault:
        # Not "", since Windows drops a variable that is empty.
        os.environ.update({"CUDA_VISIBLE_DEVICES": "-1", FAULT_VARIABLE: fault})
    return fault


def _start_cuda() -> str | None:
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        cause = re.split(r"\.\s|\n", str(error).strip())[0].rstrip(".")
        return (
            f"torch sees a GPU but can't start CUDA {torch.version.cuda} ({cause}). To use the "
            "GPU, mend the driver or install a build of torch that suits it."
        )
    # A driver may well run a card that this build has no kernels for. AMD's builds list none.
    built = [int(number) for number in re.findall(r"sm_(\d+)", str(torch.cuda.get_arch_list()))]
    cards = range(torch.cuda.device_count() if built else 0)
    found = [10 * major + minor for major, minor in map(torch.cuda.get_device_capability, cards)]
    if found and max(found) < min(built):
        return (
            f"The GPU is sm_{max(found)}, and this torch starts at sm_{min(built)}. To use the "
            "GPU, install a build of torch for an older CUDA."
        )
    return None


def check_device(trainer: Trainer) -> None:
    """Refuse a device that would fail later. Call it before Lightning first touches the device."""
    kind, fault = trainer.strategy.root_device.type, cuda_fault()
    if kind == "mps":
        raise InputError(f"Apple's MPS lacks the float64 that lgan needs. {USE_CPU}")
    if kind == "cuda" and fault:
        raise InputError(f"{fault} {USE_CPU}")
