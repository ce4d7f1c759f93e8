"""A library whose kernels run in another process, which may be of another architecture."""

import contextlib
import ctypes
import struct
import subprocess
from unittest import mock

from flowrecon._native import loader
from flowrecon._native.library import Library

# The sizes of FrContext and FrTensor.
CONTEXT, TENSOR = 40, 80


def _span(tensor):
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()


def _sized(data):
    return struct.pack("q", len(data)) + data


class RemoteLibrary(Library):
    """Packs a launch as ever, and sends it with its tensors' memory to serve.cpp."""

    def __init__(self, process):
        self.variant, self.is_cuda, self._kernels = "remote", False, {}
        self.process, self.launches, self._pool = process, 0, (0, 0)
        self._handle = self  # stands in for the ctypes.CDLL

    def launch(self, name, inputs, outputs, *options):
        self._tensors = {i: t for i, t in enumerate((*inputs, *outputs)) if t is not None}
        super().launch(name, inputs, outputs, *options)

    def __getitem__(self, symbol):
        return lambda packed, size: self._call(symbol, packed)

    def _call(self, symbol, packed):
        request = [_sized(f"{symbol}\0".encode()), _sized(packed)]
        request.append(struct.pack("q", len(self._tensors)))
        for index, tensor in self._tensors.items():
            request.append(struct.pack("q", CONTEXT + index * TENSOR))
            request.append(_sized(ctypes.string_at(tensor.data_ptr(), _span(tensor))))
        self.process.stdin.write(b"".join(request))
        self.process.stdin.flush()
        problem = self._receive()
        # The inputs return too, since an adjoint may write to them.
        for tensor in self._tensors.values():
            ctypes.memmove(tensor.data_ptr(), self._receive(), _span(tensor))
        self.launches += 1
        return problem

    def _receive(self):
        header = self.process.stdout.read(8)
        if not header:
            raise RuntimeError(f"the kernels' process ended with status {self.process.wait()}")
        return self.process.stdout.read(*struct.unpack("q", header))


@contextlib.contextmanager
def served_by(command):
    """Sends every launch on the CPU to the server that ``command`` starts."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        remote = RemoteLibrary(process)
        with mock.patch.dict(loader.loaded, cpu=remote):
            yield remote
