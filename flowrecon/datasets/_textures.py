"""The pictures from which the layers of a rendered scene are cut."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon.io import read_image
from flowrecon.io.paths import StrPath, as_path, is_listed
from flowrecon.io.picture import Picture
from flowrecon.io.sources import list_files

Pictures = StrPath | Tensor | Iterable[StrPath | Tensor]

# The standard deviation of the lens's blur, in pixels of a frame. It keeps frames from aliasing.
BLUR = 0.75
# A pixel of a frame spans this many of a texture, which is then smooth between its own.
_SHRINK = 2
# These come with scikit-image itself, so none is downloaded.
_PHOTOGRAPHS = "astronaut", "brick", "cat", "coffee", "grass", "gravel", "immunohistochemistry"


def load_textures(pictures: Pictures | None) -> list[Tensor]:
    """Blurred ``(C, h, w)`` images, with C of 1 or 3."""
    if pictures is None:
        return _photographs()
    is_one = isinstance(pictures, Tensor) or not is_listed(pictures)
    listed: Any = [pictures] if is_one else pictures
    textures = []
    for each in listed:
        if isinstance(each, Tensor):
            textures.append(_blurred(_checked(each)))
        else:
            paths = list_files(as_path("a texture", each))
            textures += [_blurred(read_image(path)) for path in paths]
    if not textures:
        raise ValueError("textures holds no picture. Leave it out for the built-in photographs.")
    return textures


def read_texture(texture: Tensor, places: np.ndarray) -> np.ndarray:
    """``(C, H, W)`` values at complex places ``(H, W)``, which count pixels of a frame.

    The texture is mirrored at its edges, so it has no end.
    """
    height, width = texture.shape[1:]
    # Whole periods are dropped before rounding to float32, so that far places lose no precision.
    x, y = (
        (_SHRINK * (at - at[0, 0]) + _SHRINK * at[0, 0] % (2 * side)).astype(np.float32)
        for at, side in ((places.real, width), (places.imag, height))
    )
    # Bilinear sampling blurs most between pixels. Two samples half a pixel apart even that out.
    apart = np.array([-0.25, 0.25], np.float32)[:, None, None]
    grid = np.stack(((x + apart) * (2 / width) - 1, (y + apart) * (2 / height) - 1), -1)
    samples = functional.grid_sample(
        texture.expand(2, -1, -1, -1), torch.from_numpy(grid), "bilinear", "reflection", False
    )
    return samples.numpy().mean(0)


@functools.cache
def _photographs() -> list[Tensor]:
    from skimage import data

    photographs = [*(getattr(data, name)() for name in _PHOTOGRAPHS), data.stereo_motorcycle()[0]]
    return [_blurred(Picture(np.atleast_3d(samples)).tensor()) for samples in photographs]


def _checked(image: Tensor) -> Tensor:
    checks.check_floating("texture", image)
    if image.dim() != 3 or len(image) not in (1, 3) or not image.numel():
        raise ValueError(
            f"A texture must have shape (1, H, W) or (3, H, W), but got {tuple(image.shape)}."
        )
    if not ((image >= 0) & (image <= 1)).all():
        raise ValueError(
            f"A texture must lie in [0, 1], but runs from {image.min():g} to {image.max():g}."
        )
    return image.detach().cpu().float()


def _blurred(image: Tensor) -> Tensor:
    from scipy.ndimage import gaussian_filter

    return torch.from_numpy(gaussian_filter(image.numpy(), _SHRINK * BLUR, axes=(1, 2)))
