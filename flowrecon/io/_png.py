"""The parts of PNG that Pillow lacks: strict checks, and writing 16-bit colour."""

import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from flowrecon.io._guards import bytes_left, check_frame_size

SIGNATURE = b"\x89PNG\r\n\x1a\n"
RGB = 2
# Width, height, bits, colour type, and three methods.
_IHDR = struct.Struct(">IIBB3x")
_CHANNELS = {0: 1, RGB: 3, 3: 1, 4: 2, 6: 4}


class Header(NamedTuple):
    width: int
    height: int
    bits: int
    color_type: int


def check(file: BinaryIO) -> Header:
    """Check a whole file in little memory. Pillow skips checksums, and pads missing rows."""
    file.seek(0)
    if (start := file.read(len(SIGNATURE))) != SIGNATURE:
        raise ValueError(f"a PNG file starts with {SIGNATURE!r}, but this starts with {start!r}.")
    chunks = _chunks(file)
    kind, data = next(chunks, (b"", b""))
    if kind != b"IHDR" or len(data) != _IHDR.size or data[9] not in _CHANNELS:
        raise ValueError("the PNG header is damaged.")
    header = Header(*_IHDR.unpack(data))
    check_frame_size(header.height, header.width)
    row = 1 + (header.width * header.bits * _CHANNELS[header.color_type] + 7) // 8
    missing = header.height * row  # a little more if interlaced
    unpacker = zlib.decompressobj()
    for kind, data in chunks:
        if kind == b"IHDR":
            raise ValueError("the PNG has a second header.")
        if kind == b"IDAT":
            missing -= _unpacked_size(unpacker, data, missing)
    if missing > 0:
        raise ValueError(f"the file is cut short: it holds fewer than its {header.height} rows.")
    return header


def _chunks(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    while True:
        start = file.read(8)
        size, kind = int.from_bytes(start[:4]), start[4:]
        if bytes_left(file) < size + 4:
            raise ValueError("the file is cut short: its last PNG chunk is missing or partial.")
        if kind == b"IEND":
            return
        data = file.read(size)
        if int.from_bytes(file.read(4)) != zlib.crc32(data, zlib.crc32(kind)):
            raise ValueError(f"the PNG chunk {kind!r} has a wrong checksum.")
        yield kind, data


def _unpacked_size(unpacker: "zlib._Decompress", data: bytes, limit: int) -> int:
    size, step = 0, 2**12  # which unpacks to 4 MiB at most
    for start in range(0, len(data), step):
        if size >= limit or unpacker.eof:
            break
        try:
            size += len(unpacker.decompress(data[start : start + step]))
        except zlib.error as error:
            raise ValueError(f"the PNG's compressed rows are damaged ({error}).") from None
    return size


def write_rgb16(file: BinaryIO, samples: np.ndarray) -> None:
    height, width, _ = samples.shape
    rows = samples.astype(">u2").reshape(height, -1).view(np.uint8)
    # Filter 2 stores each byte less the one above it.
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)
    header, packed = _IHDR.pack(width, height, 16, RGB), zlib.compress(filtered.tobytes())
    file.write(SIGNATURE)
    for chunk in (b"IHDR" + header, b"IDAT" + packed, b"IEND"):
        file.write((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4))
