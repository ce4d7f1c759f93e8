"""The pages of TIFF files, through tifffile."""

import copy
import math
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from flowrecon.io._guards import MAX_FILE_PIXELS, check_frame_size, decoding
from flowrecon.io.picture import Picture, upright

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6
_PHOTOMETRIC, _ORIENTATION = 262, 274
_JPEG = 7
_ALPHAS = 1, 2
_SAMPLE_TAGS = {258, 320, 339}  # their bits, palette and format


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in SIGNATURES


def open_file(file: Path | BinaryIO, **options: Any) -> Any:
    from tifffile import TiffFile

    # tifffile would guess where the pages of a classic ScanImage file lie, and miss the last.
    return TiffFile(file, offset=0, is_scanimage=False, **options)


def read(file: BinaryIO) -> Picture:
    """Read the first page, which must be grey or RGB."""
    with decoding("a TIFF"), open_file(file) as tiff:
        picture, page = read_page(tiff), tiff.pages.first
        if page.photometric >= _RGB or page.samplesperpixel < 2:
            return picture
        if page.samplesperpixel > 2:
            raise ValueError(f"it has {page.samplesperpixel} channels, but must be grey or RGB.")
        return picture._replace(samples=picture.samples[..., :1])


def read_page(
    tiff: Any, number: int = 0, offset: int = 0, skip: int = 0, grey: bool = False
) -> Picture:
    """Read page ``number``, whose tags lie at ``offset``, or the ``skip``-th raster after it.

    With ``grey``, all of its samples are channels, whatever it calls them.
    """
    from tifffile import TiffPage

    page = copy.copy(tiff.pages.first)
    if offset not in (0, page.offset):
        tiff.filehandle.seek(offset)
        page = TiffPage(tiff, number)
    if tiff.is_lsm:  # whose tags wrap round at 4 GB, which tifffile mends in its own pages alone
        mended = tiff.pages[number]
        page.dataoffsets, page.databytecounts = mended.dataoffsets, mended.databytecounts
    _check(tiff, page)
    if grey:
        page.photometric, page.extrasamples = _BLACK_IS_ZERO, ()
    if page.compression == 1:  # none, so libtiff ignores a predictor that was left over
        page.predictor = 1
    page.dataoffsets = tuple(start + skip * page.nbytes for start in page.dataoffsets)
    return _picture(page)


def _check(tiff: Any, page: Any) -> None:
    check_frame_size(page.imagelength, page.imagewidth)
    if (size := max(page.size, math.prod(page.chunks))) > 8 * MAX_FILE_PIXELS:
        raise ValueError(f"a page has {size:,} samples, but the limit is {8 * MAX_FILE_PIXELS:,}.")
    # tifffile would paint black what the strips leave out, and guess a tag that it cannot read.
    if len(page.dataoffsets) < math.prod(page.chunked):
        raise ValueError("the file is cut short: its strips do not cover the picture.")
    if page.imagedepth > 1:
        raise ValueError("a page is a whole volume. Save it with one page for each plane.")
    if lost := _SAMPLE_TAGS & lost_tags(tiff, page):
        raise ValueError(f"the file is damaged or cut short: its tag {min(lost)} cannot be read.")


def lost_tags(tiff: Any, page: Any) -> set[int]:
    """The codes of the tags that tifffile left out, because their values lie past the end."""
    layout = tiff.tiff
    tiff.filehandle.seek(page.offset)
    (count,) = struct.unpack(layout.tagnoformat, tiff.filehandle.read(layout.tagnosize))
    entries = np.frombuffer(tiff.filehandle.read(count * layout.tagsize), f"{layout.byteorder}u2")
    return {code for code in entries[:: layout.tagsize // 2].tolist() if code not in page.tags}


def _picture(page: Any) -> Picture:
    if page.dtype is None or page.dtype.kind not in "buif":
        raise ValueError("its samples must be integers or floats.")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.dstack(planes)[..., : _channels(page)]
    samples = upright(samples, page.tags.valueof(_ORIENTATION))
    if samples.dtype.kind in "if":
        return Picture(samples)
    samples = samples.astype(np.uint8) if samples.dtype == bool else samples
    if page.photometric == _PALETTE:
        # The colours should run to 65535, but some programs write bytes.
        colors = page.colormap.T
        return Picture(samples, palette=(colors >> 8 * (colors.max() > 255)).astype(np.uint8))
    white = 2**page.bitspersample - 1
    if page.photometric == _CMYK:
        light = 1 - samples / white
        colours = white * light[..., :3] * light[..., 3:]
        return Picture(colours.round().astype(samples.dtype), white)
    # Cameras that leave the tag out of a deep picture mean that black is 0.
    negative = page.photometric == _WHITE_IS_ZERO and (white < 256 or _PHOTOMETRIC in page.tags)
    return Picture(white - samples if negative else samples, white)


def _channels(page: Any) -> int:
    """How many samples of a pixel are no alpha."""
    if page.photometric <= _BLACK_IS_ZERO or page.photometric == _PALETTE:
        return max(page.samplesperpixel - sum(kind in _ALPHAS for kind in page.extrasamples), 1)
    # tifffile turns YCbCr into RGB only within a JPEG whose channels lie together.
    is_jpeg = (page.photometric, page.compression, page.shaped[0]) == (_YCBCR, _JPEG, 1)
    if page.photometric == _RGB or is_jpeg:
        return 3
    if page.photometric == _CMYK and page.samplesperpixel >= 4 and page.dtype.kind == "u":
        return 4
    raise ValueError("its colours are not grey, RGB, CMYK or a palette. Save it as RGB.")
