"""KITTI's flow: a 16-bit RGB PNG of 64 u + 32768, 64 v + 32768 and a flag for known pixels."""

import struct
import zlib
from typing import BinaryIO

import numpy as np

from flowrecon.io import _pillow

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# Width, height, bits, colour type, and three methods that are 0.
_IHDR = struct.Struct(">IIBB3x")
_RGB = 2
_STEPS, _ZERO = 64, 32768


def read(file: BinaryIO) -> np.ndarray:
    start = file.read(16 + _IHDR.size)
    if len(start) < 16 + _IHDR.size or start[:8] != _SIGNATURE or start[12:16] != b"IHDR":
        raise ValueError(f"a KITTI flow starts with a PNG header, but this starts {start[:16]!r}.")
    _, _, bits, color_type = _IHDR.unpack(start[16:])
    if bits != 16:
        raise ValueError(
            f"this is a picture, not a flow: it has {bits} bits a sample, and a KITTI flow has 16."
        )
    if color_type != _RGB:
        raise ValueError("a KITTI flow has three channels, but this PNG is grey or has alpha.")
    samples = _pillow.read(file, upright=False)
    if samples.dtype != np.uint16 or samples.shape[2] != 3:
        raise ValueError("the PNG has headers that contradict each other.")
    vectors = (samples[..., :2].astype(np.float32) - _ZERO) / _STEPS
    return np.where(samples[..., 2:] > 0, vectors, np.nan)


def write(file: BinaryIO, vectors: np.ndarray) -> None:
    height, width, _ = vectors.shape
    known = ~np.isnan(vectors[..., :1])
    codes = np.where(known, np.rint(vectors * _STEPS) + _ZERO, 0)
    if codes.min() < 0 or codes.max() > 65535:
        raise ValueError(
            "a KITTI PNG holds components from -512 to 511.98, but the flow has "
            f"{np.nanmin(vectors):g} to {np.nanmax(vectors):g}. Write a .flo file instead."
        )
    samples = np.concatenate([codes, known], axis=2).astype(">u2")
    # Pillow cannot write 16-bit colour. Each row is PNG's filter 2: its bytes less those above.
    rows = np.diff(samples.reshape(height, -1).view(np.uint8), axis=0, prepend=np.uint8(0))
    packed = zlib.compress(np.insert(rows, 0, 2, axis=1).tobytes())
    file.write(_SIGNATURE)
    for chunk in (b"IHDR" + _IHDR.pack(width, height, 16, _RGB), b"IDAT" + packed, b"IEND"):
        file.write(struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)))
