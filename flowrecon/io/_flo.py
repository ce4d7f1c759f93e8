"""Middlebury ``.flo``: a tag, the width, the height, then (u, v) by rows, all little-endian."""

import struct
from typing import BinaryIO

import numpy as np

from flowrecon.io._guards import check_frame_size, read_raster

_HEADER = struct.Struct("<4sii")
_TAG = b"PIEH"
_UNKNOWN = 1e10


def read(file: BinaryIO) -> np.ndarray:
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise ValueError(f"the file is cut short: {len(header)} bytes cannot hold a .flo header.")
    tag, width, height = _HEADER.unpack(header)
    if tag != _TAG:
        raise ValueError(f"a .flo file starts with {_TAG!r}, but this starts with {tag!r}.")
    check_frame_size(height, width)
    return np.frombuffer(read_raster(file, 8 * height * width), "<f4").reshape(height, width, 2)


def write(file: BinaryIO, vectors: np.ndarray) -> None:
    height, width, _ = vectors.shape
    file.write(_HEADER.pack(_TAG, width, height))
    file.write(np.where(np.isnan(vectors), _UNKNOWN, vectors).astype("<f4").tobytes())
