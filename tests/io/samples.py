"""Files built byte by byte from the formats' specifications, so they owe nothing to our writers."""

import io
import struct
import zlib

import cv2
import h5py
import imagecodecs  # noqa: F401, so that the tests skip where tifffile could not compress
import numpy as np
import tifffile
from PIL import Image

# Two rows of three (u, v), all different and all multiples of KITTI's 1/64.
VECTORS = np.array(
    [[[3.25, -2], [0.5, 1], [-7, 8]], [[10, 11.75], [-12, 13], [14, -15.5]]], np.float32
)


def flo(vectors=VECTORS, size=None):
    height, width = size or vectors.shape[:2]
    return struct.pack(f"<fii{vectors.size}f", 202021.25, width, height, *vectors.flat)


def pfm(header=b"PF\n3 2\n-1.0\n", order="<"):
    values = [value for row in VECTORS[::-1] for u, v in row for value in (u, v, 0)]
    return header + struct.pack(f"{order}18f", *values)


def npy(descr="<f4", shape=(2, 3, 2), data=None):
    header = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode() + b"\n"
    data = struct.pack("<12f", *VECTORS.flat) if data is None else data
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(samples, bits=16, size=None, extra=b"", interlace=False):
    samples = np.asarray(samples).astype(">u2" if bits == 16 else "u1")
    height, width = size or samples.shape[:2]
    color_type = {1: 0, 2: 4, 3: 2, 4: 6}[samples.shape[2]]
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    passes = [*adam7, (1, 0, 2, 1)] if interlace else [(0, 0, 1, 1)]
    rows = [row for y, x, dy, dx in passes for row in samples[y::dy, x::dx] if row.size]
    return (
        b"\x89PNG\r\n\x1a\n"
        + png_chunk(b"IHDR", struct.pack(">IIBBxxB", width, height, bits, color_type, interlace))
        + extra
        + png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
        + png_chunk(b"IEND", b"")
    )


def kitti(**options):
    return png(np.dstack([VECTORS * 64 + 32768, np.ones((2, 3))]), **options)


# The containers below are too intricate for that, and come from other libraries' writers.


def flo5(name="flow", **options):
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as root:
        root.create_dataset(name, **(options or {"data": VECTORS, "compression": "gzip"}))
    return buffer.getvalue()


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


def tiff(samples, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def noise(*shape, dtype=np.uint16):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def flow_files():
    return {
        "a.flo": flo(),
        "kitti.png": kitti(),
        "color.pfm": pfm(),
        "grey.pfm": b"Pf \r\n2 1 \r\n1.0\r\n" + struct.pack(">2f", 1, 2),
        "a.npy": npy(),
        "a.npz": npz(flow=VECTORS, valid=np.ones((2, 3), bool)),
        "gzip.flo5": flo5(),
        "plain.flo5": flo5(data=VECTORS),
    }


def picture_files():
    deep, picture = noise(3, 5, 3), Image.fromarray(noise(3, 5, 3, dtype=np.uint8))
    return {
        "deep.png": png(deep),
        "alpha.png": png(deep[..., :2], interlace=True),
        "palette.png": saved(picture.quantize(4), "PNG"),
        "deep.ppm": b"P6\n# a comment\n5 3\n65535\n" + deep.astype(">u2").tobytes(),
        "plain.pgm": b"P2 2 2 9 0 1 # a comment\n 8 9",
        "deep.tif": tiff(deep, photometric="rgb"),
        "lzw.tif": cv2.imencode(".tif", deep)[1].tobytes(),
        "a.jpg": saved(picture, "JPEG"),
    }
