"""TIFF pictures and stacks, through tifffile."""

import math
import struct
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from flowrecon.io import _pillow
from flowrecon.io._guards import MAX_FILE_PIXELS, check_frame_size, decoding, naming
from flowrecon.io.picture import Picture, upright

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _RGB, _PALETTE, _YCBCR, _JPEG = 0, 2, 3, 6, 7
_PHOTOMETRIC, _ORIENTATION, _PREMULTIPLIED = 262, 274, 1
_RARE_COMPRESSIONS = {2, 3, 4, 6, 32771, 32809}  # fax, the first JPEG and ThunderScan
_NO_FRAME = 0b101  # the flags of a preview and of a mask
_SAMPLE_TAGS = {258, 320, 339}  # their bits, palette and format


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in SIGNATURES


def _open(file: BinaryIO) -> Any:
    from tifffile import TiffFile

    # Each file of an OME set stands for itself.
    return TiffFile(file, offset=0, _multifile=False)


def read(file: BinaryIO, number: int = 0, offset: int = 0, skip: int = 0) -> Picture:
    """Read page ``number``, whose tags lie at ``offset``, or the ``skip``-th raster after it."""
    from tifffile import TiffPage

    with decoding("a TIFF"), _open(file) as tiff:
        page = tiff.pages.first
        if number:
            file.seek(offset)
            page = TiffPage(tiff, number)
        _check(tiff, page)
        jpeg = (page.photometric, page.compression, page.shaped[0]) == (_YCBCR, _JPEG, 1)
        premultiplied = page.photometric == _RGB and _PREMULTIPLIED in page.extrasamples
        rare = premultiplied or page.compression in _RARE_COMPRESSIONS
        if (page.photometric <= _PALETTE or jpeg) and not (rare and page.bitspersample <= 8):
            if page.compression == 1:  # none, so libtiff ignores a predictor that was left over
                page.predictor = 1
            page.dataoffsets = tuple(start + skip * page.nbytes for start in page.dataoffsets)
            return _picture(page)
    return _pillow.read(file, number)  # which knows those, and CMYK, YCbCr and Lab


def _check(tiff: Any, page: Any) -> None:
    check_frame_size(page.imagelength, page.imagewidth)
    if (size := max(page.size, math.prod(page.chunks))) > 8 * MAX_FILE_PIXELS:
        raise ValueError(f"a page has {size:,} samples, but the limit is {8 * MAX_FILE_PIXELS:,}.")
    # tifffile would paint black what the strips leave out, and guess a tag that it cannot read.
    if len(page.dataoffsets) < math.prod(page.chunked):
        raise ValueError("the file is cut short: its strips do not cover the picture.")
    layout = tiff.tiff
    tiff.filehandle.seek(page.offset)
    (count,) = struct.unpack(layout.tagnoformat, tiff.filehandle.read(layout.tagnosize))
    entries = np.frombuffer(tiff.filehandle.read(count * layout.tagsize), f"{layout.byteorder}u2")
    for code in _SAMPLE_TAGS.intersection(entries[:: layout.tagsize // 2].tolist()):
        if code not in page.tags:
            raise ValueError(f"the file is damaged or cut short: its tag {code} cannot be read.")


def _picture(page: Any) -> Picture:
    if page.dtype is None or page.dtype.kind not in "buif":
        raise ValueError("its samples must be integers or floats.")
    channels = 3 if page.photometric in (_RGB, _YCBCR) else 1
    if channels == 1 and page.samplesperpixel > 2:
        raise ValueError(f"a page has {page.samplesperpixel} channels, but must be grey or RGB.")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.dstack(planes)[..., :channels]
    samples = upright(samples, page.tags.valueof(_ORIENTATION))
    if samples.dtype.kind in "if":
        return Picture(samples)
    samples = samples.astype(np.uint8) if samples.dtype == bool else samples
    if page.photometric == _PALETTE:
        return Picture(samples, palette=(page.colormap.T >> 8).astype(np.uint8))
    white = 2**page.bitspersample - 1
    # Cameras that leave the tag out of a deep picture mean that black is 0.
    negative = page.photometric == _WHITE_IS_ZERO and (white < 256 or _PHOTOMETRIC in page.tags)
    return Picture(white - samples if negative else samples, white)


def places(path: Path) -> list[tuple[int, int, int]]:
    """The arguments of `read` for each frame of a stack."""
    with path.open("rb") as file, naming(path), decoding("a TIFF stack"), _open(file) as tiff:
        return _places(tiff)


def _places(tiff: Any) -> list[tuple[int, int, int]]:
    first, count = tiff.pages.first, len(tiff.pages)
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    cut = any(tiff.filehandle.read(tiff.tiff.offsetsize))  # the last page points to another
    if cut and (count > 1 or tiff.is_imagej or tiff.is_shaped):
        raise ValueError(f"the file is cut short after page {count}.")
    # Programs copy a stack's description into a picture cut from it, so the bytes decide.
    claims_more = (tiff.imagej_metadata or {}).get("images", 1) != 1
    start = first.dataoffsets[0]
    spare = (first.offset if first.offset > start else tiff.filehandle.size) - start - first.nbytes
    if count == first.imagedepth == 1 and spare < first.nbytes:
        if cut or (claims_more and spare > 0):  # as careless writers leave a sound picture too
            warnings.warn(f"{tiff.filehandle.path} may be cut short after page 1.", stacklevel=1)
        return [(0, 0, 0)]
    # Previews and masks are flagged as such, or else no other page has the first one's shape.
    pages = [(p.index, p.offset, p.shape) for p in tiff.pages if not p.subfiletype & _NO_FRAME]
    pages = pages if sum(shape == first.shape for *_, shape in pages) > 1 else [(0, 0, ())]
    found, series = [(number, offset, 0) for number, offset, _ in pages], tiff.series[0]
    if series.is_truncated:  # as ImageJ saves over 4 GB: the first page's tags serve them all
        found = [(0, 0, skip) for skip in range(series.size // first.size)]
    elif count == 1 and (cut or claims_more):
        raise ValueError("the file is cut short: it has the tags of only its first page.")
    axes = [axis for axis in zip(series.axes, series.shape, strict=True) if axis[0] not in "YXS"]
    axes += [("position", len(tiff.series))] if tiff.is_ome else []
    sizes = [size for _, size in axes if size > 1]
    # An OME file may hold one axis of a set that has more.
    if (len(sizes) > 1 and len(found) not in (1, *sizes)) or first.imagedepth > 1:
        named = " and ".join(f"{name} ({size})" for name, size in axes if size > 1)
        raise ValueError(
            f"its frames must be pages along one axis, but it has the axes {named}. "
            "Save one slice, channel or position as a stack of its own."
        )
    return found
