"""Compiles the Triton programs to machine code, which needs no GPU, and reports on each.

It goes through the operator's own launches, since Triton compiles apart for sizes that are 1 or a
multiple of 16.
"""

import json
import re
import subprocess
from itertools import product
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from lgan.transport.gpu import REGISTER_WIDTH, _reduce

# The type, the width of the points, their number, and that of the vectors.
VARIANTS = [
    *product([torch.float32], [REGISTER_WIDTH], [1000], [None, 1, 16, 64]),
    *product([torch.float32], [66], [1024], [None, 1, 16, 64]),
    (torch.float32, 4, 1, 2),
    (torch.float64, 4, 1024, 1),
    (torch.float64, 66, 1000, None),
    (torch.float64, 66, 1000, 64),
]


def compiled(architecture, dtype, width, points, vector_count):
    driver = SimpleNamespace(
        get_current_device=lambda: architecture,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )
    triton.runtime.driver.set_active(driver)
    results = []

    def compile_only(program, grid):
        return lambda *values, **sizes: results.append(program.warmup(*values, grid=grid, **sizes))

    triton.JITFunction.__getitem__ = compile_only
    cloud = torch.empty(1, width, points, dtype=dtype)
    _reduce(cloud, cloud, vector_count and cloud.new_empty(1, vector_count, points))
    return results[0]


def report(architecture, dtype, width, points, vector_count):
    program = compiled(architecture, dtype, width, points, vector_count)
    binary = program.metadata_group[f"{program.name}.cubin"]
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary])
    registers, stack = map(int, re.search(rb"REG:(\d+) STACK:(\d+)", usage).groups())
    return {
        "program": program.name,
        "architecture": program.metadata.target.arch,
        "bits": torch.finfo(dtype).bits,
        "width": width,
        "points": points,
        "vectors": vector_count,
        "registers": registers,
        "stack_bytes": stack,
        "shared_bytes": program.metadata.shared,
        "tf32": "tf32" in program.asm["ptx"],
    }


if __name__ == "__main__":
    for architecture, variant in product((80, 90), VARIANTS):
        print(json.dumps(report(architecture, *variant)))
