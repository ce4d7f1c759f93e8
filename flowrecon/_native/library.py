"""One shared library of kernels, called through the C ABI of ``csrc/flowrecon.h``."""

import ctypes
import functools
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowrecon._native import torch_state

ABI_VERSION = 5

_DTYPES = {
    torch.float32: 0,
    torch.float64: 1,
    torch.float16: 2,
    torch.bfloat16: 3,
    torch.bool: 4,
    torch.int64: 5,
}
_ABSENT = 0, bytes(72)
_FEW = 8
_PROBE = """
import ctypes, sys
probe = ctypes.CDLL(sys.argv[1]).flowrecon_probe
probe.restype = ctypes.c_char_p
sys.stdout.buffer.write(probe() or b"")
"""

Tensors = Sequence[Tensor | None]


def _address(symbol: str) -> int:
    try:
        function = getattr(ctypes.CDLL(str(torch_state.extension_path)), symbol)
    except (OSError, AttributeError):
        return 0
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def thread_pool() -> tuple[int, int]:
    """Addresses of ``torch_parallel_for`` and ``GOMP_parallel``, 0 where torch has none.

    The kernels borrow torch's threads, because a second OpenMP runtime crashes on macOS.
    """
    return _address("torch_parallel_for"), _address("GOMP_parallel")


@functools.cache
def _thread_setter() -> Callable[[int], None] | None:
    address = _address("omp_set_num_threads") if torch.backends.openmp.is_available() else 0
    return ctypes.CFUNCTYPE(None, ctypes.c_int)(address) if address else None


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch's ops and the kernels on the calling thread, where torch uses OpenMP.

    Unlike ``torch.set_num_threads``, it changes nothing for any other thread.
    """
    before, set_threads = torch.get_num_threads(), _thread_setter() or (lambda count: None)
    set_threads(1)
    try:
        yield
    finally:
        set_threads(before)


def _probe_in_a_child(path: Path) -> bytes | None:
    """Why the library cannot run, which is empty if it can. ``None`` if no child could ask."""
    if not sys.executable or getattr(sys, "frozen", False):
        return None
    command = [sys.executable, "-I", "-S", "-c", _PROBE, str(path)]
    try:
        return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout
    except (OSError, subprocess.SubprocessError):
        return None


class Kernels:
    """What an op needs of a library. This one launches nothing."""

    is_cuda = False

    def launch(self, *args: Any, **kwargs: Any) -> None:
        pass


class Library(Kernels):
    """Raises ``OSError`` with the reason if the file cannot be loaded or cannot run here."""

    def __init__(self, path: Path, variant: str, *, probe_apart: bool = False) -> None:
        self.path = path
        self.variant = variant
        self._handle = ctypes.CDLL(str(path))
        version = self._handle.flowrecon_abi_version()
        if version != ABI_VERSION:
            raise OSError(f"{path} is from another flowrecon (ABI {version}); reinstall")
        self._handle.flowrecon_probe.restype = ctypes.c_char_p
        problem = _probe_in_a_child(path) if probe_apart else None
        if problem := self._handle.flowrecon_probe() if problem is None else problem:
            raise OSError(problem.decode())
        self.is_cuda = variant == "cuda"
        self._pool = thread_pool()
        self._kernels: dict[tuple[str, int], tuple[Any, Any, int]] = {}

    def launch(
        self,
        name: str,
        inputs: Tensors,
        outputs: Tensors,
        integers: Sequence[int] = (),
        reals: Sequence[float] = (),
    ) -> None:
        """Fill ``outputs``. The arguments are the fields of the kernel's struct, in order."""
        first: Any = inputs[0]
        if first.is_cuda:
            index = first.get_device()
            fields: list[Any] = [index, torch_state.current_stream(index), 0, 0, 0]
        else:
            fields = [0, 0, torch.get_num_threads(), *self._pool]
        # The fused step passes some tensors many times, so long calls pack each only once.
        known: Any = {} if len(inputs) > _FEW else None
        for tensor in (*inputs, *outputs):
            if tensor is None or (known and id(tensor) in known):
                fields += _ABSENT if tensor is None else known[id(tensor)]
                continue
            layout = _layout(tensor.dtype, tensor.shape, tensor.stride())
            if layout is None:
                return _zero(outputs)
            if not (address := tensor.data_ptr()):
                shape = tuple(tensor.shape)
                raise ValueError(f"{name} got a tensor of shape {shape} with no memory.")
            if known is not None:
                known[id(tensor)] = address, layout
            fields += address, layout
        key = name, len(inputs)  # the fused step's kernels take any number of views
        if (prepared := self._kernels.get(key)) is None:
            kernel, tensors = self._handle[f"flowrecon_{name}"], len(inputs) + len(outputs)
            kernel.restype = ctypes.c_char_p
            packer = struct.Struct(f"5Q{'Q72s' * tensors}{len(integers)}q{len(reals)}d")
            prepared = self._kernels[key] = kernel, packer.pack, packer.size
        kernel, pack, size = prepared
        fields += integers
        fields += reals
        if problem := kernel(pack(*fields), size):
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
