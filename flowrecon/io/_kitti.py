"""KITTI's flow: a 16-bit RGB PNG of 64 u + 32768, 64 v + 32768 and a flag for known pixels."""

from typing import BinaryIO

import numpy as np

from flowrecon.io import _pillow, _png

_STEPS, _ZERO = 64, 32768


def read(file: BinaryIO) -> np.ndarray:
    _, _, bits, color_type = _png.check(file)
    if bits != 16:
        raise ValueError(
            f"this is a picture, not a flow: it has {bits} bits a sample, and a KITTI flow has 16."
        )
    if color_type != _png.RGB:
        raise ValueError("a KITTI flow has three channels, but this PNG is grey or has alpha.")
    samples = _pillow.read(file, upright=False)
    vectors = (samples[..., :2].astype(np.float32) - _ZERO) / _STEPS
    return np.where(samples[..., 2:] > 0, vectors, np.nan)


def write(file: BinaryIO, vectors: np.ndarray) -> None:
    known = ~np.isnan(vectors[..., :1])
    codes = np.where(known, np.rint(vectors * _STEPS) + _ZERO, 0)
    if codes.min() < 0 or codes.max() > 65535:
        raise ValueError(
            "a KITTI PNG holds components from -512 to 511.98, but the flow has "
            f"{np.nanmin(vectors):g} to {np.nanmax(vectors):g}. Write a .flo file instead."
        )
    _png.write_rgb16(file, np.concatenate([codes, known], axis=2))
