"""Spring's ``.flo5``: HDF5 with a gzipped ``(H, W, 2)`` dataset named "flow"; NaN is unknown."""

import math
from types import ModuleType
from typing import BinaryIO

import numpy as np

from flowrecon.io._guards import MAX_FILE_PIXELS, check_frame_size, decoding, import_extra

# HDF5 needs some kilobytes of memory for each chunk that it reads.
_MAX_CHUNKS = 2**16


def _h5py() -> ModuleType:
    return import_extra("h5py", "hdf5", ".flo5 files")


def read(file: BinaryIO) -> np.ndarray:
    h5py = _h5py()
    with decoding("a .flo5 file"), h5py.File(file, "r") as root:
        link = root.get("flow", getlink=True)
        if link is not None and not isinstance(link, h5py.HardLink):
            raise ValueError('"flow" is a link, and links are not followed.')
        if link is None or not isinstance(data := root["flow"], h5py.Dataset):
            raise ValueError('it has no dataset named "flow".')
        if data.is_virtual or data.external:
            raise ValueError('"flow" keeps its data in other files, and those are not opened.')
        if data.ndim != 3 or data.shape[2] != 2:
            raise ValueError(f'"flow" must have shape (H, W, 2), but has {data.shape}.')
        if data.dtype.kind != "f" or data.dtype.itemsize > 8:
            raise ValueError(f'"flow" must hold floats, but holds {data.dtype}.')
        check_frame_size(*data.shape[:2])
        steps = data.chunks or data.shape
        count = math.prod(-(-size // step) for size, step in zip(data.shape, steps, strict=True))
        if count > _MAX_CHUNKS or math.prod(steps) > 2 * MAX_FILE_PIXELS:
            raise ValueError(
                f'"flow" has {count:,} chunks of {steps}, but the limit is {_MAX_CHUNKS:,} '
                f"chunks of {MAX_FILE_PIXELS:,} pixels."
            )
        # HDF5 would give zeros for what was never written.
        if (data.id.get_num_chunks() if data.chunks else bool(data.id.get_storage_size())) != count:
            raise ValueError('data of "flow" are missing.')
        return data[()]


def write(file: BinaryIO, vectors: np.ndarray) -> None:
    with _h5py().File(file, "w") as root:
        root.create_dataset("flow", data=vectors, compression="gzip", compression_opts=5)
