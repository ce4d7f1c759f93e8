"""Flows as 16-bit PNG files, which each data set encodes in its own way. We write KITTI's."""

import warnings
from typing import BinaryIO

import numpy as np

from flowrecon.io import _pillow

ENCODINGS = ("kitti", "dsec", "vkitti", "tartanair")
_ZERO = 32768


def read(file: BinaryIO, encoding: str | None) -> tuple[np.ndarray, np.ndarray | None]:
    samples = _pillow.read(file, as_flow=True).samples
    if samples.dtype != np.uint16:
        raise ValueError("this is a picture, not a flow, which has 16 bits a sample.")
    height, width, channels = samples.shape
    if channels == 1 and encoding in (None, "kitti"):  # a disparity
        return np.where(samples > 0, samples * [-1 / 256, 0], np.nan), None
    if channels != 3:
        raise ValueError("a flow has three channels, but this PNG is grey or has alpha.")
    if encoding == "tartanair":
        return (samples[..., :0:-1] - np.float32(_ZERO)) / 64, samples[..., 0] == 0
    codes, flags = samples[..., :2], samples[..., 2:]
    if encoding == "vkitti":
        vectors = (codes * (2 / 65535) - 1) * [width - 1, height - 1]
    else:
        vectors = (codes - np.float32(_ZERO)) / (128 if encoding == "dsec" else 64)
    if encoding is None and flags.max() > 1:
        _check_kitti_flags(file.name, samples)
    if encoding == "dsec" and not flags.any() and codes.any() and vectors.any():
        return vectors, None  # a submission, whose flags the server ignores
    return np.where(flags > 0, vectors, np.nan), None


def _check_kitti_flags(name: str, samples: np.ndarray) -> None:
    flags, flag = samples[..., 2], samples[..., 2].max()
    advice = f"Pass encoding (--encoding in a command) as one of {', '.join(ENCODINGS)}."
    # An even motion leaves one value in TartanAir's third channel too, and flags in its first.
    if ((flags != 0) & (flags != flag)).any() or (
        255 < flag < 65535 and samples[..., 0].max() < 256
    ):
        raise ValueError(f"this is no KITTI flow, whose third channel is 0 or 1. {advice}")
    warnings.warn(f"{name} is read as KITTI, but its flag is {flag}, not 1. {advice}", stacklevel=4)


def write(file: BinaryIO, vectors: np.ndarray) -> None:
    from imagecodecs import png_encode

    known = ~np.isnan(vectors[..., :1])
    codes = np.where(known, np.rint(vectors * 64) + _ZERO, 0)
    if codes.min() < 0 or codes.max() > 65535:
        raise ValueError(
            "a KITTI PNG holds components from -512 to 511.98, but the flow has "
            f"{np.nanmin(vectors):g} to {np.nanmax(vectors):g}. Write a .flo file instead."
        )
    file.write(png_encode(np.dstack([codes, known]).astype(np.uint16)))
