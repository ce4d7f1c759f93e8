"""NumPy ``.npy``. Only the header goes through NumPy's loader, so nothing is ever unpickled."""

import math
from io import BytesIO
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from flowrecon.io._guards import check_frame_size, decoding, read_raster

_MAX_HEADER = 4096


def read(file: BinaryIO) -> np.ndarray:
    # NumPy would allocate as much as the header says that it is long, up to 4 GiB.
    start = BytesIO(file.read(_MAX_HEADER))
    with decoding("a .npy file"):
        version = npy.read_magic(start)
        parse = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = parse(start)
    file.seek(start.tell())
    if dtype.kind not in "fi" or dtype.itemsize > 8:
        raise ValueError(f"a flow must hold floats or signed integers, but this holds {dtype}.")
    shape = tuple(map(int, shape))
    if len(shape) == 4 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) != 3 or 2 not in (shape[0], shape[2]):
        raise ValueError(f"a flow must have shape (H, W, 2) or (2, H, W), but this has {shape}.")
    axes = (0, 1, 2) if shape[2] == 2 else (1, 2, 0)
    check_frame_size(shape[axes[0]], shape[axes[1]])
    samples = np.frombuffer(read_raster(file, math.prod(shape) * dtype.itemsize), dtype)
    return samples.reshape(shape, order="F" if fortran_order else "C").transpose(axes)


def write(file: BinaryIO, vectors: np.ndarray) -> None:
    np.save(file, vectors, allow_pickle=False)
