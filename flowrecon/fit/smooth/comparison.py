"""Compares pairs of frames under a flow, to a small fraction of a pixel."""

import functools
import math

from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.smooth.band_pass import BAND_PASS, REACH
from flowrecon._kernels.smooth.equations import NORMAL_EQUATIONS
from flowrecon.fit.frames import Frames

# A pixel has half its weight when its squared residual is this many times the frame's mean one,
# plus that which a squared error of this many px² in the flow would cause.
_NOISES, _SQUARED_ERROR = 2, 0.3
# A squared residual below this is rounding.
ROUNDING = 1e-7
# The poles of the filter that turns samples into the coefficients of their quintic B-spline.
_POLES = -0.4305753470999738, -0.04309628820326465


class Comparison:
    """N pairs, prepared for Gauss-Newton steps.

    The residual is never blurred, so the noise of one cell says nothing about its neighbour's.
    All the blur is in the guide, a copy of the first frame whose gradient weighs the residual.
    Since that gradient does not depend on the flow, noise cannot pull vectors to any fraction of
    a pixel.
    """

    def __init__(self, frames: Frames, blur: float) -> None:
        self.first, second = frames.images.chunk(2)
        self.known = frames.known
        self.size = self.first.shape[2], self.first.shape[3]
        self._coefficients = backend.run(BAND_PASS, second, _spline_taps(), 0.0)
        self.set_blur(blur)

    def set_blur(self, blur: float) -> None:
        """Make the guide with a Gaussian of this many pixels."""
        self._guide = None  # frees the old one first
        self._guide = backend.run(BAND_PASS, self.first, gaussian_taps(blur), 1.0)

    def equations(self, flow: Tensor, noise: Tensor | None = None) -> Tensor:
        """The sums of `NORMAL_EQUATIONS`. With the `mean_square`, outliers get less weight."""
        allowed = None if noise is None else _NOISES * noise
        images = self.first, self._coefficients, self._guide
        return backend.run(NORMAL_EQUATIONS, *images, flow, self.known, allowed, _SQUARED_ERROR)


def totals(cells: Tensor) -> Tensor:
    """The sum of each plane. Summing rows first makes it the same for any number of threads."""
    return cells.sum(3, keepdim=True).sum(2, keepdim=True)


def mean_square(sums: Tensor) -> Tensor:
    """The mean squared residual ``(N, 1, 1, 1)``, from the `totals` of the equations."""
    return sums[:, 6:7] / sums[:, 7:].clamp_min(1)


@functools.lru_cache(16)
def gaussian_taps(sigma: float) -> tuple[float, ...]:
    return _normalised([math.exp(-0.5 * (k / max(sigma, 0.1)) ** 2) for k in range(REACH + 1)])


@functools.cache
def _spline_taps() -> tuple[float, ...]:
    terms = [(pole, pole / (1 - pole**2)) for pole in _POLES]
    taps = [
        terms[0][1] * terms[0][0] ** k - terms[1][1] * terms[1][0] ** k for k in range(REACH + 1)
    ]
    # The last tap stands for the whole tail.
    taps[-1] /= 1 - _POLES[0]
    return _normalised(taps)


def _normalised(taps: list[float]) -> tuple[float, ...]:
    total = 2 * sum(taps) - taps[0]
    return tuple(tap / total for tap in taps)
