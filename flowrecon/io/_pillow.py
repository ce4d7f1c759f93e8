"""Pictures through Pillow, with all 16 bits of colour."""

import warnings
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from flowrecon.io._guards import check_frame_size, decoding

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

# Not all that Pillow knows: some of its readers run other programs.
_FORMATS = ("PNG", "JPEG", "TIFF", "PPM", "BMP", "WEBP")
_BITS_PER_SAMPLE, _PHOTOMETRIC, _PLANAR_CONFIGURATION, _SAMPLE_FORMAT = 258, 262, 284, 339
_SIGNED = 2


def read(file: BinaryIO, *, upright: bool = True) -> np.ndarray:
    """Return ``(H, W, 1)`` or ``(H, W, 3)`` without alpha: uint8, uint16 or float32."""
    with decoding("a picture"), warnings.catch_warnings():
        # They concern damaged metadata, or sizes that we refuse anyway.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        image = _open(file)
        if image.format == "TIFF":
            _check_strips(image)
        if image.mode in ("RGB", "RGBA") and _is_deep(image):
            return _read_deep(file, upright)
        if image.mode == "I" or _SIGNED in _tags(image).get(_SAMPLE_FORMAT, ()):
            raise ValueError("its samples must be unsigned and of at most 16 bits, or floats.")
        if image.mode.startswith("I;16"):
            return _read_deep_grey(image, upright)
        grey = image.mode in ("1", "L", "LA")
        mode = "F" if image.mode == "F" else "L" if grey else "RGB"
        return np.atleast_3d(_pixels(image, upright, mode))


def _open(file: BinaryIO) -> "ImageFile":
    from PIL import Image, UnidentifiedImageError

    file.seek(0)
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(
            "its header is damaged, or is not that of a supported PNG, JPEG, TIFF, PPM, BMP or "
            "WebP."
        ) from None
    check_frame_size(image.height, image.width)
    return image


def _check_strips(image: "ImageFile") -> None:
    """Pillow would paint black what a TIFF's strips leave out."""
    boxes = [tile.extents for tile in image.tile if tile.extents]
    area = sum((right - left) * (bottom - top) for left, top, right, bottom in boxes)
    if area < image.height * image.width:
        raise ValueError("the file is cut short: its strips do not cover the picture.")


def _pixels(image: "ImageFile", upright: bool, mode: str | None = None) -> np.ndarray:
    from PIL import ImageOps

    image.load()
    if upright:
        ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image if mode in (None, image.mode) else image.convert(mode))


def _tags(image: "ImageFile") -> Any:
    return getattr(image, "tag_v2", {})


def _is_deep(image: "ImageFile") -> bool:
    if image.format == "PNG":
        return ";16" in str(image.tile[0].args)
    return 16 in _tags(image).get(_BITS_PER_SAMPLE, ())


def _read_deep_grey(image: "ImageFile", upright: bool) -> np.ndarray:
    tags = _tags(image)
    samples = _pixels(image, upright).astype(np.uint16)[..., None]
    if 12 in tags.get(_BITS_PER_SAMPLE, ()):
        return samples / np.float32(4095)
    # Pillow undoes a TIFF's "white is zero" at 8 bits only.
    return ~samples if tags.get(_PHOTOMETRIC) == 0 else samples


def _read_deep(file: BinaryIO, upright: bool) -> np.ndarray:
    """Pillow keeps a colour sample's high byte. Told the wrong byte order, it keeps the low one."""
    image = _open(file)
    if image.tile[0].args == "LA;16B":
        # The four bytes of grey and alpha pass unchanged as four 8-bit channels.
        image.tile = [image.tile[0]._replace(args="RGBA")]
        return np.ascontiguousarray(_pixels(image, upright)).view(">u2")[..., :1].astype(np.uint16)
    tags = _tags(image)
    if image.tile[0].codec_name == "libtiff":
        if tags.get(_PLANAR_CONFIGURATION) == 2:
            raise ValueError(
                "a compressed 16-bit TIFF with separate colour planes would lose 8 bits. "
                "Save it uncompressed or interleaved."
            )
        little_endian = np.little_endian
    else:
        little_endian = image.format == "TIFF" and tags.prefix == b"II"
    first, second = (_read_bytes(file, order, upright) for order in ("B", "L"))
    high, low = (second, first) if little_endian else (first, second)
    return high.astype(np.uint16) << 8 | low


def _read_bytes(file: BinaryIO, order: str, upright: bool) -> np.ndarray:
    def reorder(args: Any) -> Any:
        if isinstance(args, tuple):
            return (reorder(args[0]), *args[1:])
        # With "a", Pillow would divide each byte by alpha's.
        return f"{args.partition(';')[0].upper()};16{order}"

    image = _open(file)
    image.tile = [tile._replace(args=reorder(tile.args)) for tile in image.tile]
    return _pixels(image, upright)[..., :3]
