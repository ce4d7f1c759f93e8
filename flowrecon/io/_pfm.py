"""PFM: a text header, then float32 rows, bottom first. A negative scale means little-endian."""

from typing import BinaryIO

import numpy as np

from flowrecon.io._guards import read_raster
from flowrecon.io._netpbm import read_header, skip_to_raster

_CHANNELS = {b"PF": 3, b"Pf": 1}


def read(file: BinaryIO) -> np.ndarray:
    tag = file.read(2)
    if tag not in _CHANNELS:
        raise ValueError(f"a PFM file starts with b'PF' or b'Pf', but this starts with {tag!r}.")
    height, width, scale = read_header(file)
    if scale == 0:
        raise ValueError("the scale must not be 0, because its sign gives the byte order.")
    size = 4 * height * width * _CHANNELS[tag]
    skip_to_raster(file, size)
    samples = np.frombuffer(read_raster(file, size), "<f4" if scale < 0 else ">f4")
    samples = samples.reshape(height, width, -1)[::-1]
    if tag == b"Pf":
        return np.concatenate([-samples, np.zeros_like(samples)], axis=2)
    return samples[..., :2]


def write(file: BinaryIO, vectors: np.ndarray) -> None:
    height, width, _ = vectors.shape
    file.write(f"PF\n{width} {height}\n-1.0\n".encode())
    file.write(np.pad(vectors[::-1], ((0, 0), (0, 0), (0, 1))).astype("<f4").tobytes())
