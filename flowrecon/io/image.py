"""Picture files."""

from io import BytesIO

import numpy as np
from torch import Tensor

from flowrecon._core.checks import check_floating
from flowrecon.io import _netpbm, _pillow, _tiff
from flowrecon.io._guards import check_frame_size, known_suffix, naming
from flowrecon.io.atomic import atomic_path
from flowrecon.io.paths import IMAGE_SUFFIXES, StrPath, as_path
from flowrecon.io.picture import Picture

_OPTIONS: dict[str, dict] = {"JPEG": {"quality": 95, "subsampling": 0}, "WEBP": {"lossless": True}}
_PALETTE_FORMATS = ("PNG", "TIFF", "BMP")


def read_image(path: StrPath) -> Tensor:
    """Read a picture, upright as its EXIF tag says, with all of its 8 or 16 bits.

    Of several pages it reads the first. `Recording` reads them all, with any channels and values.

    Args:
        path: A PNG, JPEG, PPM, PGM, TIFF, BMP or WebP file. The content decides, not the name.

    Returns:
        ``(C, H, W)``, float32 in [0, 1]. C is 1 for grey and 3 for colour or a palette. Alpha is
        dropped.

    Raises:
        ValueError: The file is damaged, is no such picture, has more than 2**26 pixels, or is a
            TIFF with negative samples or floats above 1.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "grey.pgm")
        ...     _ = path.write_bytes(b"P2 3 1 4 0 1 4")
        ...     read_image(path)
        tensor([[[0.0000, 0.2500, 1.0000]]])
    """
    return read_picture(path).tensor(as_path("path", path), bounded=True)


def read_picture(path: StrPath) -> Picture:
    """A picture's own samples. Their ``tensor(path)`` is `read_image` for any finite range."""
    path = as_path("path", path)
    with path.open("rb") as file, naming(path):
        start = file.read(4)
        file.seek(0)
        if start[:2] in (b"PF", b"Pf"):
            raise ValueError("a PFM file is read as a flow or a disparity, not as a picture.")
        if start in _tiff.SIGNATURES:
            return _tiff.read(file)
        return (_netpbm if start[:2] in _netpbm.CHANNELS else _pillow).read(file)


def write_image(path: StrPath, image: Tensor) -> None:
    """Write an 8-bit picture, whole or not at all. An existing file is replaced.

    Args:
        path: Its extension chooses the format, among those of `read_image`.
        image: ``(1, H, W)`` or ``(3, H, W)`` in [0, 1], on any device. Other values are clamped,
            and NaN is black.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "white.png")
        ...     write_image(path, torch.ones(1, 1, 2))
        ...     read_image(path)
        tensor([[[1., 1.]]])
    """
    write_picture(path, Picture(to_samples("image", image)))


def write_picture(path: StrPath, picture: Picture) -> None:
    """Write samples that fill their type's range, in that type and with their palette."""
    from PIL import Image

    path = as_path("path", path)
    kind = Image.registered_extensions()[known_suffix(path, IMAGE_SUFFIXES)]
    samples = picture.samples
    height, width, channels = samples.shape
    plain = np.ascontiguousarray(samples[..., 0] if channels == 1 else samples)
    # Pillow would take a write that fell short for a whole one, so it encodes into memory.
    encoded = BytesIO()
    with naming(path):
        check_frame_size(height, width)
        if samples.dtype == np.uint8 and (picture.palette is None or kind in _PALETTE_FORMATS):
            image = Image.fromarray(plain)
            if picture.palette is not None:
                image.putpalette(picture.palette.tobytes())
            image.save(encoded, kind, **_OPTIONS.get(kind, {}))
        elif kind == "TIFF":
            from tifffile import imwrite

            imwrite(encoded, plain, photometric="rgb" if channels == 3 else "minisblack")
        elif samples.dtype == np.uint16 and kind == "PNG":
            from imagecodecs import png_encode

            encoded.write(png_encode(plain))
        elif samples.dtype == np.uint16 and kind == "PPM":
            header = b"P%d\n%d %d\n65535\n" % (5 if channels == 1 else 6, width, height)
            encoded.write(header + plain.astype(">u2").tobytes())
        else:
            content = f"{samples.dtype} samples" if picture.palette is None else "a palette"
            raise ValueError(f"{kind} cannot hold {content}. Write a .tif file.")
    with atomic_path(path) as temporary:
        temporary.write_bytes(encoded.getbuffer())


def to_samples(name: str, image: Tensor) -> np.ndarray:
    """Turn a grey or RGB ``(C, H, W)`` in [0, 1] into uint8 ``(H, W, C)``."""
    check_floating(name, image)
    if image.ndim != 3 or image.shape[0] not in (1, 3):
        raise ValueError(
            f"{name} must have shape (1, H, W) or (3, H, W), but got {tuple(image.shape)}."
        )
    levels = image.detach().cpu().float().nan_to_num().clamp_(0, 1).mul_(255).round_()
    return levels.byte().permute(1, 2, 0).contiguous().numpy()
