"""Compares pairs of frames under a flow, to a small fraction of a pixel."""

import functools
import math

from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.smooth.band_pass import BAND_PASS, REACH
from flowrecon._kernels.smooth.equations import NORMAL_EQUATIONS
from flowrecon._kernels.smooth.sums import totals
from flowrecon.fit.frames import Frames
from flowrecon.fit.smooth.plate import Linearised, shrunk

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
        self._first, second = frames.images.chunk(2)
        self._known = frames.known
        self.size = self._first.shape[2], self._first.shape[3]
        self._coefficients = backend.run(BAND_PASS, second, _spline_taps(), 0.0)
        self.set_blur(blur)

    def set_blur(self, blur: float) -> None:
        """Make the guide with a Gaussian of this many pixels."""
        self._guide = None  # frees the old one first
        self._guide = backend.run(BAND_PASS, self._first, _gaussian_taps(blur), 1.0)

    def equations(self, flow: Tensor, before: Tensor | None = None) -> Tensor:
        """The cells' sums. With the totals of the step ``before``, outliers get less weight."""
        images = self._first, self._coefficients, self._guide
        return backend.run(NORMAL_EQUATIONS, *images, flow, self._known, before)

    def linearised(self, flow: Tensor) -> Linearised:
        """The equations of any dense flow."""
        equations = self.equations(flow)
        return Linearised(equations, totals(equations), shrunk(flow, equations.shape[2:]))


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
