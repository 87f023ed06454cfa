"""A device that computes on the CPU, but refuses what CUDA refuses. It finds faults with no GPU.

Importing this registers the device for the rest of the process, through torch's private API.
"""

from functools import partial

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
FACTORIES = ("empty.memory_format", "empty_strided", "arange", "arange.start", "arange.start_step")
FACTORIES += ("eye", "eye.m", "linspace", "triu_indices", "tril_indices", "randperm")
COPIES = (aten.copy_, aten._to_copy)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
TAKE_CPU_SCALARS = (aten.fill_, aten.masked_fill_, aten._fused_adamw_)
PRODUCTS = (aten.mm, aten.bmm, aten.mv, aten.dot, aten.addmm, aten.baddbmm)


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


backend_registration._setup_privateuseone_for_python_backend("simulated", Backend())
DEVICE = torch.device("simulated", 0)


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        with torch.inference_mode(values.is_inference()):  # A view keeps the kind of its base.
            self = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        self.on_cpu = values
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        # Inference mode skips the layer that breaks composite operators into their parts.
        if torch.is_inference_mode_enabled() and op._can_decompose():
            return op.decompose(*args, **(kwargs or {}))
        return run(op, *args, **(kwargs or {}))

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return self.on_cpu.__reduce_ex__(protocol)

    def __repr__(self):
        return f"Simulated({self.on_cpu})"


def check(op, args, kwargs, tensors):
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{op} got a CPU generator for a tensor on the device")
    name, takes_scalars = op.overloadpacket, torch.Tag.pointwise in op.tags
    if name in COPIES:
        return
    if name in PRODUCTS and not (args[0].is_floating_point() or args[0].is_complex()):
        raise RuntimeError(f"{op} on the device takes no integers")
    if name in INDEXING and isinstance(args[0], Simulated):
        tensors, takes_scalars = tree_leaves(args[2:3]), True
    for tensor in tensors:
        is_written = tensor is args[0] and op._schema.is_mutable
        allowed = (takes_scalars or name in TAKE_CPU_SCALARS) and not tensor.ndim and not is_written
        if not isinstance(tensor, Simulated) and not allowed:
            raise RuntimeError(f"{op} got tensors on both the CPU and the device")


def run(op, *args, **kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    check(op, args, kwargs, tensors)
    target = args[0].device if op is aten.copy_.default else kwargs.get("device") or DEVICE
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    args, kwargs = tree_map(lambda t: getattr(t, "on_cpu", t), (args, kwargs))
    given = {id(getattr(tensor, "on_cpu", tensor)): tensor for tensor in tensors}

    def placed(value):
        if not isinstance(value, torch.Tensor) or target.type == "cpu":
            return value
        return given[id(value)] if id(value) in given else Simulated(value)

    return tree_map(placed, op(*args, **kwargs))


library = torch.library.Library("aten", "IMPL")
for factory in FACTORIES:
    packet, _, overload = factory.partition(".")
    operator = getattr(getattr(aten, packet), overload or "default")
    library.impl(operator, partial(run, operator), "PrivateUse1")
# torch.tensor(values, device=...) copies with __torch_dispatch__ switched off.
library.impl("_copy_from", lambda old, new, *_: run(aten.copy_.default, new, old), "PrivateUse1")
fallbacks = torch.library.Library("_", "IMPL")
fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        """Lightning's own refuses any device but the CPU."""


def trainer_options():
    return {"accelerator": Accelerator(), "strategy": SingleDeviceStrategy(DEVICE)}
