"""Pictures through Pillow. PNG files go through libpng, which keeps all 16 bits of a colour."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np

from flowrecon.io._guards import check_frame_size, decoding
from flowrecon.io.picture import Picture, upright

# Not all that Pillow knows: some of its readers run other programs.
_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "WEBP")
_MODES = {"1": "L", "L": "L", "LA": "L", "I;16": "I;16", "P": "P"}
_ORIENTATION = 274
_IGNORE_PILLOW = "ignore", None, Warning, re.compile(r"PIL\."), 0


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Pillow's warnings concern damaged metadata, or sizes that we refuse anyway.

    ``catch_warnings`` would also undo what another thread does to the filters meanwhile.
    """
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE_PILLOW)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(_IGNORE_PILLOW)


def read(file: BinaryIO, *, as_flow: bool = False) -> Picture:
    """Read a picture upright and without alpha, or a flow's PNG as it is stored."""
    from imagecodecs import png_decode
    from PIL import Image, UnidentifiedImageError

    with decoding("a flow" if as_flow else "a picture"), _without_warnings():
        formats = ("PNG",) if as_flow else _FORMATS
        try:
            image = Image.open(file, formats=formats)
        except UnidentifiedImageError:
            raise ValueError(f"its header is not that of a {' or '.join(formats)}.") from None
        check_frame_size(image.height, image.width)
        mode, palette = _MODES.get(image.mode, "RGB"), None
        if image.format == "PNG":
            # Pillow would skip the checksums, and paint black the rows that are missing.
            file.seek(0)
            samples = np.atleast_3d(png_decode(file.read()))
        if image.format == "PNG" and mode != "P":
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
