"""Masks and pictures of labels, as drawing and segmenting programs save them."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from flowrecon.io import _tiff
from flowrecon.io._guards import decoding, naming
from flowrecon.io.image import read_picture
from flowrecon.io.picture import Picture

# Smoothing and lossy compression blur a mask's outline by up to this many pixels.
_BLUR = 3


def read_labels(path: Path) -> tuple[np.ndarray, bool]:
    """Integers ``(H, W)`` that are 0 outside all regions, and whether they stand for colours.

    A colour's number is 0xRRGGBB. A mask with a soft outline is cut at half of its height.
    """
    with path.open("rb") as file:
        start = file.read(4)
        file.seek(0)
        if start in _tiff.SIGNATURES:
            samples, opaque = _values(_stored_page(file, path)), None
        else:
            samples, opaque = _values(read_picture(path)), _opaque(file)
    if opaque is not None:
        if (samples[opaque] == samples[opaque][0]).all():
            return opaque.astype(np.int64), False
        samples = samples * opaque[..., None]
    if (samples == samples[..., :1]).all():
        samples = samples[..., :1]
    labels = samples[..., 0].astype(np.int64)
    if is_coloured := samples.shape[2] == 3:
        levels = samples >> 8 if samples.dtype == np.uint16 else samples
        labels = np.dot(levels.astype(np.int64), [1 << 16, 1 << 8, 1])
    is_jpeg = start.startswith(b"\xff\xd8")
    if is_jpeg or (samples % 1).any() or _has_soft_edges(labels):
        with naming(path):
            return _sharpened(samples).astype(np.int64), False
    return labels, is_coloured


def _stored_page(file: BinaryIO, path: Path) -> Picture:
    """Fiji shows a mask black on white, but stores 0 outside it all the same."""
    with naming(path), decoding("a TIFF"), _tiff.open_file(file) as tiff:
        page = tiff.pages.first
        if len(tiff.pages) > 1 or page.samplesperpixel not in (1, 3, 4):
            raise ValueError("it is a stack, but regions need one picture.")
        return _tiff.read_page(tiff, grey=page.photometric == 0)


def _values(picture: Picture) -> np.ndarray:
    """A palette's indices are labels, unless a program has moved black from its first place."""
    samples, palette = picture.samples, picture.palette
    if palette is not None:
        black = [index for index in np.unique(samples) if not palette[index].any()]
        # Index 255 is black in the inverted palette of Fiji's masks.
        if black and black[0] not in (0, 255):
            return palette[samples[..., 0]]
    return np.nan_to_num(samples, posinf=0).clip(min=0)


def _opaque(file: BinaryIO) -> np.ndarray | None:
    """Where a picture is painted, if other parts of it are transparent."""
    from PIL import Image, ImageOps

    with Image.open(file) as image:
        if not image.has_transparency_data:
            return None
        alpha = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))[..., 3]
    return alpha > alpha.max() // 2 if alpha.min() <= alpha.max() // 2 > 0 else None


def _has_soft_edges(labels: np.ndarray) -> bool:
    """Whether at least half of several values fill no square of two by two pixels."""
    corner = labels[:-1, :-1]
    filled = (corner == labels[1:, :-1]) & (corner == labels[:-1, 1:]) & (corner == labels[1:, 1:])
    values, solid = (np.count_nonzero(np.unique(some)) for some in (labels, corner[filled]))
    return bool(values > 1 and (2 * solid <= values or filled.mean() < 0.5))


def _sharpened(samples: np.ndarray) -> np.ndarray:
    """The mask of which a picture is a blurred copy."""
    from scipy import ndimage

    values = samples.astype(np.float32)
    brightness = values.sum(2)
    if not (bright := brightness > brightness.max() / 2).any():
        return bright
    paint = np.median(values[bright], 0)
    inside = brightness > paint.sum() / 2
    strays = np.abs(values - inside[..., None] * paint).max(2) > paint.max() / 4
    width = 2 * _BLUR + 1
    outline = ndimage.maximum_filter(inside, width) & ~ndimage.minimum_filter(inside, width)
    if (strays & ~outline).any() or strays.mean() > 0.25:
        raise ValueError(
            "it is neither a mask of one colour on black, nor labels with exact values. Save it "
            "as a PNG or a TIFF, without smoothed edges."
        )
    return inside
