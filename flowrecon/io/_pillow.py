"""Pictures through Pillow, or through libpng where Pillow would cut 16 bits of colour to 8."""

import warnings
import zlib
from typing import Any, BinaryIO

import numpy as np

from flowrecon.io._guards import bytes_left, check_frame_size, decoding, read_raster
from flowrecon.io.picture import Picture, upright

# Not all that Pillow knows: some of its readers run other programs.
_FORMATS = ("PNG", "JPEG", "TIFF", "PPM", "BMP", "WEBP")
_MODES = {"1": "L", "L": "L", "LA": "L", "I;16": "I;16", "P": "P"}
_ORIENTATION = 274


def read(file: BinaryIO, page: int = 0, *, as_flow: bool = False) -> Picture:
    """Read a picture upright and without alpha, or a flow's PNG as it is stored."""
    from PIL import Image, UnidentifiedImageError

    with decoding("a flow" if as_flow else "a picture"), warnings.catch_warnings():
        # They concern damaged metadata, or sizes that we refuse anyway.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        formats = ("PNG",) if as_flow else _FORMATS
        try:
            image = Image.open(file, formats=formats)
        except UnidentifiedImageError:
            raise ValueError(f"its header is not that of a {' or '.join(formats)}.") from None
        image.seek(page)
        check_frame_size(image.height, image.width)
        mode, palette = _MODES.get(image.mode, "RGB"), None
        if image.format == "PNG":
            _check_png(file, image)
        if image.format == "PNG" and mode == "RGB" and ";16" in str(image.tile[0].args):
            from imagecodecs import png_decode

            file.seek(0)
            samples = png_decode(file.read())
            # A transparent colour comes as a further channel.
            if not as_flow or "transparency" in image.info:
                samples = samples[..., : 1 if samples.shape[2] < 3 else 3]
        else:
            converted = image if mode == image.mode else image.convert(mode)
            samples = np.atleast_3d(np.asarray(converted))
        if mode == "P":
            colors, palette = image.getpalette() or [], np.zeros((256, 3), np.uint8)
            palette.flat[: len(colors)] = colors
        orientation = None if as_flow else image.getexif().get(_ORIENTATION)
        return Picture(upright(samples, orientation), palette=palette)


def _check_png(file: BinaryIO, image: Any) -> None:
    """Pillow would skip the checksums, and paint black the rows that are missing."""
    from PIL.PngImagePlugin import ChunkStream

    file.seek(8)
    chunks, rows, missing = ChunkStream(file), zlib.decompressobj(), 0
    while True:
        if bytes_left(file) < 12:  # an empty chunk's length, kind and checksum
            raise ValueError("the file is cut short: its last PNG chunk is missing or partial.")
        kind, _, size = chunks.read()
        if kind == b"IEND":
            break
        data = read_raster(file, size, allow_more=True)
        chunks.crc(kind, data)
        if kind == b"IHDR":
            bits = data[8] * {2: 3, 4: 2, 6: 4}.get(data[9], 1)
            missing = image.height * (1 + (image.width * bits + 7) // 8)  # more if interlaced
        elif kind == b"IDAT" and missing:
            missing -= len(rows.decompress(data, missing))
    if missing:
        raise ValueError(f"the file is cut short: it holds fewer than its {image.height} rows.")
