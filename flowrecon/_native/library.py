"""One shared library of kernels, called through the C ABI of ``csrc/flowrecon.h``."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from flowrecon._native import torch_state

ABI_VERSION = 2

_DTYPES = {
    torch.float32: 0,
    torch.float64: 1,
    torch.float16: 2,
    torch.bfloat16: 3,
    torch.bool: 4,
    torch.int64: 5,
}
_ABSENT = bytes(80)
_pack_context, _pack_address = struct.Struct("5Q").pack, struct.Struct("Q").pack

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
        self._pool = thread_pool()
        self._kernels: dict[str, tuple[Callable[..., bytes | None], struct.Struct]] = {}

    def _kernel(
        self, name: str, integers: int, reals: int
    ) -> tuple[Callable[..., bytes | None], struct.Struct]:
        kernel = self._handle[f"flowrecon_{name}"]
        kernel.restype = ctypes.c_char_p
        self._kernels[name] = kernel, struct.Struct(f"{integers}q{reals}d")
        return self._kernels[name]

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
            parts = [_pack_context(index, torch_state.current_stream(index), 0, 0, 0)]
        else:
            parts = [_pack_context(0, 0, torch.get_num_threads(), *self._pool)]
        for tensor in (*inputs, *outputs):
            if tensor is None:
                parts.append(_ABSENT)
                continue
            address, layout = (
                tensor.data_ptr(),
                _layout(tensor.dtype, tensor.shape, tensor.stride()),
            )
            if layout is None:
                return _zero(outputs)
            if not address:
                shape = tuple(tensor.shape)
                raise ValueError(f"{name} got a tensor of shape {shape} with no memory.")
            parts += _pack_address(address), layout
        kernel, options = self._kernels.get(name) or self._kernel(name, len(integers), len(reals))
        parts.append(options.pack(*integers, *reals))
        packed = b"".join(parts)
        if problem := kernel(packed, len(packed)):
            raise RuntimeError(f"flowrecon's {name} kernel failed: {problem.decode()}")
        return None


@functools.lru_cache(maxsize=1024)
def _layout(dtype: torch.dtype, shape: tuple[int, ...], stride: tuple[int, ...]) -> bytes | None:
    """An ``FrTensor`` after its address, or ``None`` if it is empty."""
    if 0 in shape:
        return None
    missing = 4 - len(shape)
    return struct.pack("9q", _DTYPES[dtype], *shape, *(1,) * missing, *stride, *(0,) * missing)


def _zero(outputs: Tensors) -> None:
    # Where any tensor is empty, every result is empty too, or a sum of nothing.
    for output in outputs:
        if output is not None:
            output.zero_()
