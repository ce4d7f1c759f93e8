"""PGM, PPM and PFM. Pillow would cut colour to 8 bits, round other depths and misread CRLF."""

import re
from typing import BinaryIO

import numpy as np

from flowrecon.io._guards import bytes_left, check_frame_size, read_raster
from flowrecon.io.picture import Picture

CHANNELS = {b"P2": 1, b"P3": 3, b"P5": 1, b"P6": 3, b"Pf": 1, b"PF": 3}
_GAP = rb"(?:\s|#[^\r\n]*+)++"
_NUMBER = rb"([-+]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:[eE][-+]?\d{1,3})?)"
_HEADER = re.compile(
    rb"(P.)" + (_GAP + rb"(\d{1,20})") * 2 + _GAP + _NUMBER + rb"([ \t]*+\r?\n|\s)"
)


def _read(file: BinaryIO) -> tuple[np.ndarray, float]:
    """The samples ``(H, W, C)`` as stored, and the header's maximum or scale."""
    start = file.read(2**16)
    if not (header := _HEADER.match(start)):
        raise ValueError(f"the header must give a width, a height and a scale: {start[:32]!r}.")
    tag, width, height, scale = header[1], int(header[2]), int(header[3]), float(header[4])
    check_frame_size(height, width)
    count, floats = height * width * CHANNELS[tag], tag in (b"Pf", b"PF")
    file.seek(header.start(5) + 1)
    if tag in (b"P2", b"P3"):
        text = re.sub(rb"#[^\r\n]*", b" ", file.read())
        if not re.fullmatch(rb"\s*+\d[\d\s]*+", text):
            raise ValueError("the samples of a plain PGM or PPM must be whole numbers.")
        samples = np.fromstring(text, np.float64, sep=" ")
        if samples.size != count:
            raise ValueError(
                f"its header calls for {count:,} samples, but {samples.size:,} follow."
            )
    else:
        kind = ("<f4" if scale < 0 else ">f4") if floats else ("u1" if scale < 256 else ">u2")
        size = count * np.dtype(kind).itemsize
        # One white character should end the header. People write trailing spaces and CRLF, but
        # the raster may itself begin with bytes that look like those.
        if bytes_left(file) != size or b"\n" in start[: header.start(5)]:
            file.seek(header.end())
        samples = np.frombuffer(read_raster(file, size, allow_more=not floats), kind)
    return samples.reshape(height, width, -1), scale


def read(file: BinaryIO) -> Picture:
    samples, white = _read(file)
    if not (1 <= white <= 65535 and white.is_integer()):
        raise ValueError(f"the maximum must be a whole number from 1 to 65535, but is {white:g}.")
    if samples.max() > white:
        raise ValueError(f"a sample is {samples.max():g}, above the header's maximum of {white:g}.")
    return Picture(samples.astype(np.uint8 if white < 256 else np.uint16), white)


def read_pfm(file: BinaryIO) -> np.ndarray:
    """Rows come bottom first. One channel is a disparity."""
    if (tag := file.read(2)) not in (b"Pf", b"PF"):
        raise ValueError(f"a PFM file starts with b'PF' or b'Pf', but this starts with {tag!r}.")
    file.seek(0)
    samples, scale = _read(file)
    if scale == 0:
        raise ValueError("the scale must not be 0, because its sign gives the byte order.")
    vectors = samples[..., :2] if tag == b"PF" else np.dstack([-samples, np.zeros_like(samples)])
    return vectors[::-1]


def write_pfm(file: BinaryIO, vectors: np.ndarray) -> None:
    height, width, _ = vectors.shape
    file.write(f"PF\n{width} {height}\n-1.0\n".encode())
    file.write(np.pad(vectors[::-1], ((0, 0), (0, 0), (0, 1))).astype("<f4").tobytes())
