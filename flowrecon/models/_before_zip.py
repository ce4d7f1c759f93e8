"""Reads what ``torch.save`` wrote before torch 1.6, as it did the authors' RAFT.

Torch 2.16 opens such a file only if it may run the code in it. The file holds five pickles: a
magic number, a version, the machine's type sizes, the contents, and the keys of the storages. Each
storage follows, as its number of elements in 8 bytes and then its data.
"""

import os
import pickle
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, BinaryIO

import torch
from torch import Tensor

_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def read_before_zip(file: BinaryIO, allowed: Sequence[type]) -> Any:
    storages: dict[str, Tensor] = {}

    def load() -> Any:
        return _Unpickler(file, allowed, storages).load()

    if load() != _MAGIC or load() != 1001 or not load()["little_endian"]:
        raise pickle.UnpicklingError("torch.save did not write this file.")
    contents, keys = load(), load()
    if sorted(keys) != sorted(storages):
        raise pickle.UnpicklingError("The file lists other storages than it uses.")
    for key in keys:
        count, data = int.from_bytes(file.read(8), "little"), storages[key].view(torch.uint8)
        raw = file.read(len(data))
        if count != len(storages[key]) or len(raw) != len(data):
            raise pickle.UnpicklingError(f"The storage {key} has another size than it claims.")
        data.numpy().data[:] = raw
    return contents


class _Unpickler(pickle.Unpickler):
    """Makes tensors, plain containers and the allowed objects, and imports nothing."""

    def __init__(
        self, file: BinaryIO, allowed: Sequence[type], storages: dict[str, Tensor]
    ) -> None:
        super().__init__(file, encoding="utf-8")
        self.storages = storages
        self.room = os.fstat(file.fileno()).st_size
        # A pickle can set attributes of what it names, so it gets subclasses and new functions.
        self.names: dict[tuple[str, str], Any] = {
            ("collections", "OrderedDict"): OrderedDict,
            ("torch._utils", "_rebuild_tensor_v2"): lambda storage, offset, size, stride, *_: (
                storage.as_strided(size, stride, offset)
            ),
            ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
            **{("torch", name): dtype for name, dtype in _DTYPES.items()},
            **{(c.__module__, c.__name__): type(c.__name__, (c,), {}) for c in allowed},
        }

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self.names:
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed.")
        return self.names[module, name]

    def persistent_load(self, identity: Any) -> Tensor:
        _, dtype, key, _, count, view = identity
        if key not in self.storages:
            self.room -= count * dtype.itemsize
            if self.room < 0 or view is not None:
                raise pickle.UnpicklingError(f"The file does not hold the storage {key}.")
            self.storages[key] = torch.zeros(count, dtype=dtype, device="cpu")
        return self.storages[key]
