"""Flows as 16-bit PNG files, which each data set encodes in its own way."""

import os
import re
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np

from flowrecon.io import _pillow

ENCODINGS = ("kitti", "dsec", "vkitti", "tartanair")
_ZERO = 32768
_DSEC_SEQUENCE = re.compile(r"(zurich_city|thun|interlaken)_\d\d_[a-z]")
_ADVICE = f"Pass encoding (--encoding in a command) as one of {', '.join(ENCODINGS)}."


def is_in_dsec(path: Path) -> bool:
    """Whether a file lies where DSEC keeps its true flows. Its content cannot tell."""
    folder = Path(os.path.abspath(path)).parent  # noqa: PTH100 (links stay)
    if re.fullmatch(rf"{_DSEC_SEQUENCE.pattern}_optical_flow_(for|back)ward_event", folder.name):
        return True
    if folder.name not in ("forward", "backward"):
        return False
    in_sequence = folder.parent.name == "flow" and _DSEC_SEQUENCE.fullmatch(folder.parents[1].name)
    return bool(in_sequence) or folder.with_name(f"{folder.name}_timestamps.txt").exists()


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
    if not flags.any() and codes.any() and vectors.any():
        if encoding == "dsec":
            return vectors, None  # a submission, whose flags the server ignores
        if encoding is None:
            raise ValueError(
                f"it has vectors but no valid pixel, as DSEC's submissions do. {_ADVICE}"
            )
    return np.where(flags > 0, vectors, np.nan), None


def _check_kitti_flags(name: str, samples: np.ndarray) -> None:
    flags, flag = samples[..., 2], samples[..., 2].max()
    # An even motion leaves one value in TartanAir's third channel too, and flags in its first.
    if ((flags != 0) & (flags != flag)).any() or (
        255 < flag < 65535 and samples[..., 0].max() < 256
    ):
        raise ValueError(f"this is no KITTI flow, whose third channel is 0 or 1. {_ADVICE}")
    warnings.warn(
        f"{name} is read as KITTI, but its flag is {flag}, not 1. {_ADVICE}", stacklevel=4
    )


def write(file: BinaryIO, vectors: np.ndarray, dsec: bool = False) -> None:
    """Write KITTI's encoding, or DSEC's where the file would be read as that."""
    from imagecodecs import png_encode

    known = ~np.isnan(vectors[..., :1])
    codes = np.where(known, np.rint(vectors * (128 if dsec else 64)) + _ZERO, 0)
    if codes.min() < 0 or codes.max() > 65535:
        kind, limits = ("DSEC", "-256 to 255.99") if dsec else ("KITTI", "-512 to 511.98")
        raise ValueError(
            f"a {kind} PNG holds components from {limits}, but the flow has "
            f"{np.nanmin(vectors):g} to {np.nanmax(vectors):g}. Write a .flo file instead."
        )
    file.write(png_encode(np.dstack([codes, known]).astype(np.uint16)))
