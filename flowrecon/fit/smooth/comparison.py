"""Compares pairs of frames under a flow, to a small fraction of a pixel."""

import functools
import math

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.smooth.band_pass import BAND_PASS, REACH
from flowrecon._kernels.smooth.equations import NORMAL_EQUATIONS
from flowrecon._kernels.stages import totals
from flowrecon.fit.frames import Frames
from flowrecon.fit.smooth.plate import Linearised, shrunk

# A squared residual below this is rounding.
ROUNDING = 1e-7
# Contrast is measured under this blur, which keeps most of the noise out of it.
_CONTRAST_BLUR = 1.0
# A blank frame has no contrast to match, and a larger gain would make a picture of its rounding.
_MOST_GAIN = 32.0
# The poles of the filter that turns samples into the coefficients of their quintic B-spline.
_POLES = -0.4305753470999738, -0.04309628820326465


class Comparison:
    """N pairs, prepared for Gauss-Newton steps.

    The residual is never blurred, so the noise of one cell says nothing about its neighbour's.
    All the blur is in the guide, a copy of the first frame whose gradient weighs the residual.
    Since that gradient does not depend on the flow, noise cannot pull vectors to any fraction of
    a pixel. If it ``equalises``, the second frames are scaled to the contrast of the first.
    """

    def __init__(self, frames: Frames, blur: float, equalises: bool = True) -> None:
        self._first, second = frames.images.chunk(2)
        self._known = frames.known
        self.size = self._first.shape[2], self._first.shape[3]
        gain = _gain(frames) if equalises else 1.0
        self._coefficients = backend.run(BAND_PASS, second, _spline_taps(), False).mul_(gain)
        self.set_blur(blur)

    def let_go_of_frames(self) -> None:
        """Keep a copy of the first frames, so that they no longer hold the second ones' memory."""
        self._first = self._first.clone()

    def set_blur(self, blur: float) -> None:
        """Make the guide with a Gaussian of this many pixels."""
        self._guide = None  # frees the old one first
        self._guide = backend.run(BAND_PASS, self._first, _gaussian_taps(blur), True)

    def equations(self, flow: Tensor, before: Tensor | None = None) -> Tensor:
        """The cells' sums. With the totals of the step ``before``, outliers get less weight."""
        images = self._first, self._coefficients, self._guide
        return backend.run(NORMAL_EQUATIONS, *images, flow, self._known, before)

    def linearised(self, flow: Tensor) -> Linearised:
        """The equations of any dense flow."""
        equations = self.equations(flow)
        return Linearised(equations, totals(equations), shrunk(flow, equations.shape[2:]))


def _gain(frames: Frames) -> Tensor:
    """The factor on each channel of a second frame that gives it the contrast of the first.

    The mend for flicker leaves a channel that bleaches alone, and light that slopes along the rows.
    """
    # A quarter of the pixels are enough, and take less memory.
    images, known = frames.select(lambda planes: planes[..., ::2, ::2])
    contrast = backend.run(BAND_PASS, images, _gaussian_taps(_CONTRAST_BLUR), True)[:, ::2].abs()
    if known is not None:
        contrast.unflatten(0, (2, -1)).mul_(torch.mul(*known.chunk(2)))
    return torch.div(*totals(contrast).add_(1e-6).chunk(2)).clamp_max_(_MOST_GAIN)


@functools.lru_cache(16)
def _gaussian_taps(sigma: float) -> tuple[float, ...]:
    return _normalised([math.exp(-0.5 * (k / max(sigma, 0.1)) ** 2) for k in range(REACH + 1)])


@functools.cache
def _spline_taps() -> tuple[float, ...]:
    larger, smaller = (
        [pole ** (k + 1) / (1 - pole**2) for k in range(REACH + 1)] for pole in _POLES
    )
    taps = [a - b for a, b in zip(larger, smaller, strict=True)]
    # The last tap stands for the whole tail.
    taps[-1] /= 1 - _POLES[0]
    return _normalised(taps)


def _normalised(taps: list[float]) -> tuple[float, ...]:
    total = 2 * sum(taps) - taps[0]
    return tuple(tap / total for tap in taps)
