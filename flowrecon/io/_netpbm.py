"""PGM and PPM at any depth, and the text header that they share with PFM."""

import re
from typing import BinaryIO

import numpy as np

from flowrecon.io._guards import bytes_left, check_frame_size, read_raster

CHANNELS = {b"P2": 1, b"P3": 3, b"P5": 1, b"P6": 3}
_PLAIN = (b"P2", b"P3")
_MAX_HEADER = 2**16
_GAP = rb"(?:\s|#[^\r\n]*+)++"
_HEADER = re.compile(rb"P." + (_GAP + rb"(\d{1,20})") * 2 + _GAP + rb"([-+.\deE]{1,40})(?=\s)")
_LINE_END = re.compile(rb"[ \t]*+\r?\n")


def read_header(file: BinaryIO) -> tuple[int, int, float]:
    """Return the height, the width and the third field, and stop right behind that field."""
    file.seek(0)
    start = file.read(_MAX_HEADER)
    match = _HEADER.match(start)
    if not match:
        raise ValueError(
            f"the header must give a width, a height and a scale, but starts {start[:32]!r}."
        )
    width, height = int(match[1]), int(match[2])
    check_frame_size(height, width)
    try:
        scale = float(match[3])
    except ValueError:
        raise ValueError(f"the scale must be a number, but is {match[3].decode()}.") from None
    file.seek(match.end())
    return height, width, scale


def skip_to_raster(file: BinaryIO, size: int) -> None:
    """Skip the white space between a header and its raster of ``size`` bytes.

    The formats call for one character, but people write trailing spaces and CRLF, and the raster
    may itself begin with bytes that look like those.
    """
    end, left = file.tell(), bytes_left(file)
    file.seek(0)
    start = file.read(end + 256)
    line_end = _LINE_END.match(start, end)
    fits_on_one_line = left == size + 1 and b"\n" not in start[:end]
    file.seek(line_end.end() if line_end and not fits_on_one_line else end + 1)


def read(file: BinaryIO) -> np.ndarray:
    """Return float32 ``(H, W, C)`` in [0, 1]. Pillow would cut colour to 8 bits."""
    tag = file.read(2)
    height, width, white = read_header(file)
    if not (1 <= white <= 65535 and white.is_integer()):
        raise ValueError(f"the maximum must be a whole number from 1 to 65535, but is {white:g}.")
    count = height * width * CHANNELS[tag]
    if tag in _PLAIN:
        samples = _read_plain(file, count)
    else:
        dtype = np.dtype("u1" if white < 256 else ">u2")
        size = count * dtype.itemsize
        skip_to_raster(file, size)
        # Further pictures may follow the first.
        samples = np.frombuffer(read_raster(file, size, allow_more=True), dtype)
    if samples.max() > white:
        raise ValueError(f"a sample is {samples.max():g}, above the header's maximum of {white:g}.")
    return np.divide(samples, white, dtype=np.float32).reshape(height, width, -1)


def _read_plain(file: BinaryIO, count: int) -> np.ndarray:
    text = re.sub(rb"#[^\r\n]*", b" ", file.read())
    if not re.fullmatch(rb"\s*+\d[\d\s]*+", text):
        raise ValueError("the samples of a plain PGM or PPM must be whole numbers.")
    samples = np.fromstring(text, np.float64, sep=" ")
    if samples.size != count:
        raise ValueError(f"its header calls for {count:,} samples, but {samples.size:,} follow.")
    return samples
