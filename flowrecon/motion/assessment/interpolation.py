"""Reads a picture between its pixels, with an error that is far below that of any flow.

Bilinear and bicubic interpolation displace fine texture by hundredths of a pixel, which is more
than the error of a good fit. The fits' own splines would flatter the fits. So this is a third kind,
a sinc under a Kaiser window.
"""

import functools

import torch
from torch import Tensor
from torch.nn import functional

_TAPS, _KAISER_BETA = 8, 5.0
# The weights are tabulated for this many fractions of a pixel.
_FRACTIONS = 1024


def pixel_places(height: int, width: int) -> Tensor:
    """The x and the y of each pixel, as ``(2, H, W)``."""
    columns, rows = torch.arange(width), torch.arange(height)
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy")).float()


def warped(image: Tensor, flow: Tensor) -> Tensor:
    """A finite ``(1, C, H, W)`` at the ends of a flow's vectors, with its border repeated."""
    _, channels, height, width = image.shape
    x, y = (pixel_places(height, width) + flow[0]).flatten(1)
    (left, across), (top, down) = _located(x, width), _located(y, height)
    padded = functional.pad(image[0], (_TAPS // 2 - 1, _TAPS // 2) * 2, "replicate")
    starts, result = top * padded.shape[2] + left, image.new_zeros(channels, height * width)
    for plane, sums in zip(padded, result, strict=True):
        runs = plane.flatten().unfold(0, _TAPS, 1)
        for row in range(_TAPS):
            samples = runs.index_select(0, starts + row * padded.shape[2])
            sums.addcmul_(samples.mul_(across).sum(1), down[:, row])
    return result.view(image.shape)


def _located(places: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The pixel before each place, and the weights of the pixels around it."""
    steps = (places.clamp(0, side - 1) * _FRACTIONS).round().long()
    return steps // _FRACTIONS, _weights()[steps % _FRACTIONS]


@functools.cache
def _weights() -> Tensor:
    fractions = torch.arange(_FRACTIONS, dtype=torch.float32)[:, None] / _FRACTIONS
    distances = torch.arange(_TAPS) - (_TAPS // 2 - 1) - fractions
    window = torch.special.i0(_KAISER_BETA * (1 - (distances / (_TAPS / 2)) ** 2).sqrt())
    weights = torch.sinc(distances) * window
    return weights / weights.sum(1, keepdim=True)
