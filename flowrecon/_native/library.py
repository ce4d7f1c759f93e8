"""One shared library of kernels, called through the C ABI of ``csrc/flowrecon.h``."""

import ctypes
import functools
import struct
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from flowrecon._native import torch_state

ABI_VERSION = 1

_DTYPES = {
    torch.float32: 0,
    torch.float64: 1,
    torch.float16: 2,
    torch.bfloat16: 3,
    torch.bool: 4,
    torch.int64: 5,
}
_ABSENT = (0,) * 10

Tensors = Sequence[Tensor | None]


def _address(symbol: str) -> int:
    try:
        function = getattr(ctypes.CDLL(torch_state.extension_path()), symbol)
    except (OSError, AttributeError):
        return 0
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def thread_pool() -> tuple[int, int]:
    """Addresses of ``torch_parallel_for`` and ``GOMP_parallel``, 0 where torch has none.

    The kernels borrow torch's threads, because a second OpenMP runtime crashes on macOS.
    """
    return _address("torch_parallel_for"), _address("GOMP_parallel")


class Library:
    """Raises ``OSError`` with the reason if the file cannot be loaded or cannot run here."""

    def __init__(self, path: Path, variant: str) -> None:
        self.path = path
        self.variant = variant
        self._handle = ctypes.CDLL(str(path))
        version = self._handle.flowrecon_abi_version()
        if version != ABI_VERSION:
            raise OSError(f"{path} is from another flowrecon (ABI {version}); reinstall")
        self._handle.flowrecon_probe.restype = ctypes.c_char_p
        if problem := self._handle.flowrecon_probe():
            raise OSError(problem.decode())
        self.is_cuda = variant == "cuda"
        self._kernels: dict[str, ctypes._NamedFuncPointer] = {}

    def _kernel(self, name: str) -> "ctypes._NamedFuncPointer":
        kernel = self._handle[f"flowrecon_{name}"]
        kernel.restype = ctypes.c_char_p
        self._kernels[name] = kernel
        return kernel

    def launch(
        self,
        name: str,
        inputs: Tensors,
        outputs: Tensors,
        integers: Sequence[int] = (),
        reals: Sequence[float] = (),
    ) -> None:
        """Fill ``outputs``. The arguments are the fields of the kernel's struct, in order."""
        first = inputs[0]
        assert first is not None
        if first.is_cuda:
            index = first.get_device()
            fields = [index, torch_state.current_stream(index), 0, 0, 0]
        else:
            fields = [0, 0, torch.get_num_threads(), *thread_pool()]
        for tensor in (*inputs, *outputs):
            if tensor is None:
                fields += _ABSENT
                continue
            shape, stride = tensor.shape, tensor.stride()
            if 0 in shape:
                return _zero(outputs)
            if missing := 4 - len(stride):
                shape, stride = shape + (1,) * missing, stride + (0,) * missing
            address = tensor.data_ptr()
            if not address:
                raise ValueError(f"{name} got a tensor of shape {tuple(shape)} with no memory.")
            fields += (address, _DTYPES[tensor.dtype], *shape, *stride)
        fields += integers
        packed = struct.pack(f"{len(fields)}q{len(reals)}d", *fields, *reals)
        kernel = self._kernels.get(name) or self._kernel(name)
        if problem := kernel(packed, len(packed)):
            raise RuntimeError(f"flowrecon's {name} kernel failed: {problem.decode()}")
        return None


def _zero(outputs: Tensors) -> None:
    # Where any tensor is empty, every result is empty too, or a sum of nothing.
    for output in outputs:
        if output is not None:
            output.zero_()
