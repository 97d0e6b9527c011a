"""A second device, "sim", that computes real values on the CPU, built on torch's private Python backend.

Like an accelerator it refuses mixed devices and NumPy, and it counts each time that the host would wait for it. It
has no kernels, autocast or collectives of its own. Importing this changes torch for the whole process.
"""

import contextlib
import traceback
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

STATE = SimpleNamespace(has_float64=True, waits=[], random=torch.zeros(1, dtype=torch.uint8))


class _Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device=None):
        return STATE.random

    def set_rng_state(self, state, device=None):
        STATE.random = state


backend_registration._setup_privateuseone_for_python_backend("sim", _Backend())
torch.autograd.set_multithreading_enabled(False)
DEVICE, aten = torch.device("sim", 0), torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
WAITING = {
    *(aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select),
    *(aten._unique2, aten.unique_consecutive, aten.bincount),
}


def _wait():
    STATE.waits.append([frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)])


class Sim(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        if host.dtype == torch.float64 and not STATE.has_float64:
            raise TypeError("The simulated device has no float64.")
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        with torch.inference_mode(host.is_inference()):
            made = torch.Tensor._make_wrapper_subclass(cls, host.shape, dtype=host.dtype, device=DEVICE, **layout)
        made.host = host
        return made

    def __repr__(self):
        return f"Sim({self.host})"

    def __format__(self, spec):
        _wait()
        return format(self.host, spec)

    def __reduce_ex__(self, protocol):
        raise TypeError("A tensor was saved on the simulated device, where no other machine could open it.")

    def __deepcopy__(self, memo):
        return Sim(self.host.clone())

    def tolist(self):
        _wait()
        return self.host.tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("A tensor on the simulated device cannot be converted to NumPy.")
        _wait()
        return self.host.numpy(force=True)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


def _refuse_as_cuda_does(func, args, leaves):
    op = func.overloadpacket
    if op is aten.copy_:
        return
    operands = tree_leaves((args[0], args[2:])) if op in INDEXING and isinstance(args[0], Sim) else leaves
    on_cpu = any(isinstance(x, torch.Tensor) and not isinstance(x, Sim) and x.ndim for x in operands)
    if on_cpu or (func._schema.is_mutable and type(args[0]) is torch.Tensor):
        raise RuntimeError(f"Expected all tensors to be on the same device, but found sim:0 and cpu in {func}")
    if op is aten.bincount and args[1:2] not in ((), (None,)) and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError("A weighted bincount has no deterministic implementation.")


def _run(func, args, kwargs):
    leaves = tree_leaves((args, kwargs))
    sims = [x for x in leaves if isinstance(x, Sim)]
    wanted = next((x.type for x in leaves if isinstance(x, torch.device)), None)
    if not sims and wanted != "sim":
        return func(*args, **kwargs)
    if func._can_decompose():  # inference mode hands over composite operations whole
        with _Dispatch():
            if (out := func.decompose(*args, **kwargs)) is not NotImplemented:
                return out
    if sims:
        _refuse_as_cuda_does(func, args, leaves)
    op = func.overloadpacket
    to_host = wanted == "cpu" or (op is aten.copy_ and not isinstance(args[0], Sim))
    if to_host or op in WAITING or (op in INDEXING and any(x is not None and x.dtype == torch.bool for x in args[1])):
        _wait()

    def on_host(x):
        return x.host if isinstance(x, Sim) else torch.device("cpu") if isinstance(x, torch.device) else x

    out = func(*tree_map(on_host, args), **tree_map(on_host, kwargs))
    if to_host:
        return out
    same = {id(x.host): x for x in sims} if func._schema.is_mutable else {}
    return tree_map(lambda x: (same[id(x)] if id(x) in same else Sim(x)) if isinstance(x, torch.Tensor) else x, out)


class _Dispatch(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """These build their result below the dispatch mode."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.new_tensor and isinstance(args[0], Sim):
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(DEVICE)
        if func in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")).startswith("sim"):
            return func(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if func is torch.Tensor.__setitem__ and isinstance(args[0], Sim) and not isinstance(args[2], torch.Tensor):
            args = (*args[:2], torch.tensor(args[2], dtype=args[0].dtype).to(DEVICE))
        return func(*args, **kwargs)


@contextlib.contextmanager
def simulated():
    """Let the device be used, and make every Trainer use it."""
    from unittest.mock import patch

    from lightning.pytorch.accelerators import CPUAccelerator
    from lightning.pytorch.strategies import SingleDeviceStrategy
    from lightning.pytorch.trainer.connectors.accelerator_connector import _AcceleratorConnector

    with (
        patch.object(CPUAccelerator, "setup_device", lambda self, device: None),
        patch.object(_AcceleratorConnector, "_choose_strategy", lambda self: SingleDeviceStrategy(DEVICE)),
        _Constructors(),
        _Dispatch(),
    ):
        yield DEVICE
