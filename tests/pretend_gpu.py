"""A CUDA device for machines that have none.

Its tensors are CPU tensors whose memory is flagged, so all numbers are real. On top of them it keeps CUDA's rules:
devices do not mix, NumPy cannot read the device, unsigned types beyond a byte can only be converted, and nothing waits
for the device during a capture. It shows nothing about speed, streams, memory or CUDA's own kernels.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as trees
from torch.utils._python_dispatch import TorchDispatchMode

DEVICE = torch.device("cuda", 0)
_MEMORY_BYTES = 2 * 10**9
_PROPERTIES = {"device": DEVICE, "is_cpu": False, "is_cuda": True}
_READING_VALUES = {"item", "tolist", "equal", "__bool__", "__int__", "__float__", "__index__"}
_SIZED_BY_VALUES = {"nonzero", "unique", "masked_select"}
_FROM_HOST_DATA = {"to", "tensor", "as_tensor", "new_tensor"}
_COMPUTING_NOTHING = {"__get__", "__set__", "_parse_to", "_has_compatible_shallow_copy_type", "untyped_storage"}
_WIDE_UNSIGNED = {torch.uint16, torch.uint32, torch.uint64}
_TAKING_WIDE_UNSIGNED = {"to", "view", "float", "long", "numpy"}


def is_on_gpu(tensor: torch.Tensor) -> bool:
    return getattr(tensor.untyped_storage(), "is_on_gpu", False)


def _tensors_in(values: object) -> list[torch.Tensor]:
    return [leaf for leaf in trees.tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _device_type(value: object) -> str | None:
    if isinstance(value, str | torch.device) and str(value).startswith(("cpu", "cuda")):
        return torch.device(value).type
    return None


def _cpu_for_cuda(value: object) -> object:
    if _device_type(value) == "cuda":
        return "cpu"
    return value


class Tape(TorchDispatchMode):
    """Notes the operations that run within it."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, kinds, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        self.calls.append((operation, arguments, keywords or {}, result))
        return result

    def replay(self):
        """As a graph does: the same operations on the same memory, and none of the Python around them."""
        with torch.no_grad(), torch._C.DisableTorchFunction():
            for operation, arguments, keywords, result in self.calls:
                again = operation(*arguments, **keywords)
                for old, new in zip(_tensors_in(result), _tensors_in(again)):
                    if old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)


class PretendGpu(TorchFunctionMode):
    """The device, and also the learner's `Recorder` of graphs on it."""

    def __init__(self):
        super().__init__()
        self.operations = self.waits = self.replays = 0
        self._is_capturing = False

    def rehearse(self, run):
        waits_before = self.waits
        derivative = run()
        return derivative, self.waits > waits_before

    def record(self, run):
        self._is_capturing = True
        try:
            with Tape() as tape:
                derivative = run()
        finally:
            self._is_capturing = False

        def replay():
            self.replays += 1
            tape.replay()

        return derivative, replay

    def __torch_function__(self, function, kinds, arguments=(), keywords=None):
        name, keywords = function.__name__, keywords or {}
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", None)
            if attribute in _PROPERTIES and is_on_gpu(arguments[0]):
                return _PROPERTIES[attribute]
            if attribute == "data":  # which shares the tensor's memory, and so its flag
                return function(*arguments)
        if name in _COMPUTING_NOTHING:
            return function(*arguments, **keywords)

        tensors = _tensors_in((arguments, keywords))
        has_gpu_input = any(map(is_on_gpu, tensors))
        destination = self._destination(name, arguments, keywords)
        if not has_gpu_input and destination != "cuda":
            return function(*arguments, **keywords)

        self.operations += 1
        if name not in _TAKING_WIDE_UNSIGNED and any(tensor.dtype in _WIDE_UNSIGNED for tensor in tensors):
            raise NotImplementedError(f"{name} is not implemented for unsigned types beyond a byte")
        if name in ("numpy", "__array__"):
            return self._to_numpy(function, arguments, keywords)
        if destination == "cpu":
            self._wait(name)
            return function(*arguments, **keywords).clone()
        if name == "copy_":
            if not all(map(is_on_gpu, tensors)):
                self._wait(name)
            return function(*arguments, **keywords)
        if name in ("__getitem__", "__setitem__"):
            self._check_indexing(*arguments)
        elif destination is None:
            self._check_devices(name, tensors)
        if name in _READING_VALUES | _SIZED_BY_VALUES:
            self._wait(name)

        arguments, keywords = trees.tree_map(_cpu_for_cuda, (arguments, keywords))
        result = function(*arguments, **keywords)
        if name == "new_tensor" or (name in _FROM_HOST_DATA and not has_gpu_input):
            self._wait(name)
            result = result.clone()  # or else the host's own memory would be flagged
        for tensor in _tensors_in(result):
            tensor.untyped_storage().is_on_gpu = True
        return result

    @staticmethod
    def _destination(name: str, arguments: tuple, keywords: dict) -> str | None:
        """The type of device that a call asks for, if it names one."""
        if name == "cpu":
            return name
        if name == "to" and len(arguments) > 1 and "device" not in keywords:
            return _device_type(arguments[1])
        return _device_type(keywords.get("device"))

    def _to_numpy(self, function: Callable, arguments: tuple, keywords: dict):
        if not keywords.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        self._wait("numpy")
        return function(*arguments, **keywords).copy()

    @staticmethod
    def _check_devices(name: str, tensors: list[torch.Tensor]) -> None:
        """A scalar on the host may join in arithmetic, but cannot be joined to other tensors."""
        for tensor in tensors:
            if not is_on_gpu(tensor) and (tensor.ndim or name in ("stack", "cat")):
                raise RuntimeError(f"{name} expected all tensors to be on the same device, but found cuda:0 and cpu")

    def _check_indexing(self, indexed: torch.Tensor, index: object, values: object = None) -> None:
        if not is_on_gpu(indexed):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
        self._check_devices("indexing", _tensors_in(values))
        if not isinstance(index, tuple):
            index = (index,)
        for part in index:
            if isinstance(part, torch.Tensor):
                is_read_by_host = not is_on_gpu(part) or part.dtype == torch.bool or not part.ndim
            else:
                is_read_by_host = hasattr(part, "__len__")  # a list or an array has to be sent first
            if is_read_by_host:
                self._wait("indexing")

    def _wait(self, name: str) -> None:
        if self._is_capturing:
            raise RuntimeError(f"{name}: operation not permitted when stream is capturing")
        self.waits += 1


@contextmanager
def pretend_gpu() -> Iterator[PretendGpu]:
    """Within this, the calling thread has one CUDA device."""
    gpu = PretendGpu()

    def recorder_for(device: torch.device) -> PretendGpu | None:
        if device.type == "cuda":
            return gpu
        return None

    with pytest.MonkeyPatch.context() as patch, gpu:
        patch.setattr("torch.backends.cuda.is_built", lambda: True)
        patch.setattr("torch.cuda.is_available", lambda: True)
        patch.setattr("torch.cuda.device_count", lambda: 1)
        patch.setattr("torch.cuda.mem_get_info", lambda device: (_MEMORY_BYTES, _MEMORY_BYTES))
        patch.setattr("raylearn.learning.torch_engine.recorder_for", recorder_for)
        yield gpu
