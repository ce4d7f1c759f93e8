"""What a flow leaves unexplained, summed in windows of 12x12 pixels around each cell of 4x4.

Both frames are read at the centres of the blocks of 2x2 pixels, the second one where the flow
leads. They are read as cubic B-splines with the pixels for coefficients. That blurs them a little,
has nearly no pull to whole pixels, and passes nearly the same noise at any fraction of a pixel.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op

CELL = 4
SUMS = 11
"""The first channels: the count, r, the gradient g (2), r², the tensor (3), r g (2), the clash."""
CELL_SQUARE, FLOW, CHANNELS = 11, slice(12, 14), 14
"""The other channels are the cell's own r² and its own mean flow."""
ROUNDING = 1e-7
"""A squared difference of levels in [0, 1] that is below this is rounding."""
WHITE = 0.28
"""The squared residual of white noise, as a share of its clash. A picture has more."""


class Window(NamedTuple):
    """The sums of a window about its own means, so that a change of brightness counts for nothing.

    Each is divided by the number of samples in a whole window.

    Attributes:
        share: The samples that both frames have.
        square: The squared residual r, which is the warped second frame less the first.
        xx, xy, yy: The structure tensor. It multiplies one frame's gradient by the other's, so
            noise adds nothing to it, and neither does texture that the flow fails to match.
        pull_x, pull_y: The residual times the mean gradient, as in Lucas and Kanade's method.
        clash: The squared difference of the two frames' gradients.
    """

    share: Tensor
    square: Tensor
    xx: Tensor
    xy: Tensor
    yy: Tensor
    pull_x: Tensor
    pull_y: Tensor
    clash: Tensor


def window(sums: Tensor) -> Window:
    share, residual, x, y, square, xx, xy, yy, pull_x, pull_y, clash = sums[:, :SUMS].split(1, 1)
    inverse = 1 / (share + 1e-6)
    mean = residual * inverse
    tensor = xx - x * x * inverse, xy - x * y * inverse, yy - y * y * inverse
    square = (square - residual * mean).clamp_min(0)
    return Window(share, square, *tensor, pull_x - x * mean, pull_y - y * mean, clash)


def definite(xx: Tensor, xy: Tensor, yy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A structure tensor, with no negative eigenvalue left."""
    xx, yy = xx.clamp_min(0), yy.clamp_min(0)
    most = (xx * yy).sqrt()
    return xx, xy.clamp(-most, most), yy


def ramp(value: Tensor, low: float, high: float) -> Tensor:
    """0 up to ``low``, and 1 from ``high`` on."""
    return ((value - low) / (high - low)).clamp(0, 1)


def around(planes: Tensor, step: int, mode: str = "constant") -> list[Tensor]:
    """The 3x3 cells that lie ``step`` apart, row by row. Beyond the frame they are padding."""
    (height, width), padded = planes.shape[2:], functional.pad(planes, (step,) * 4, mode)
    starts = 0, step, 2 * step
    return [padded[..., y : y + height, x : x + width] for y in starts for x in starts]


def pooled(planes: Tensor, step: int, mode: str = "constant") -> Tensor:
    """The mean of those nine cells."""
    first, *others = around(planes, step, mode)
    return sum(others, first) / 9


def cells_of(size: Sequence[int]) -> tuple[int, int]:
    """The rows and columns of the cells that cover a shape which ends in ``(H, W)``."""
    return -(-size[-2] // CELL), -(-size[-1] // CELL)


def check_sums(name: str, sums: Tensor, size: Sequence[int]) -> None:
    check_planes(name, sums, (None, CHANNELS, *cells_of(checks.check_size("size", size))))


def at_pixels(cells: Tensor, size: Sequence[int]) -> Tensor:
    """The cells' values at each pixel, bilinearly."""
    pixels = functional.interpolate(cells, scale_factor=CELL, mode="bilinear")
    return pixels[..., : size[-2], : size[-1]]


def affine_motion(affine: Tensor, x: Tensor, y: Tensor, size: Sequence[int]) -> Tensor:
    """The vectors at the pixel coordinates ``x`` and ``y`` of a frame of this size.

    ``affine`` is ``(N, 6, 1, 1)``. For u and then for v, it holds the value at the centre, and what
    is added at the right and at the lower edge.
    """
    across, down = (x + 0.5) * (2 / size[-1]) - 1, (y + 0.5) * (2 / size[-2]) - 1
    return affine[:, 0::3] + affine[:, 1::3] * across + affine[:, 2::3] * down


def coordinates(like: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The columns ``(W,)`` and the rows ``(H, 1)``, in the dtype and on the device of ``like``."""
    y, x = (torch.arange(side, dtype=like.dtype, device=like.device) for side in size[-2:])
    return x, y[:, None]


def picked(planes: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The pixels at whole coordinates that broadcast to ``(N, 1, h, w)``, or else at the border."""
    height, width = planes.shape[2:]
    places = y.clamp(0, height - 1).long() * width + x.clamp(0, width - 1).long()
    places = places.expand(*planes.shape[:2], *places.shape[-2:])
    return planes.flatten(2).gather(2, places.flatten(2)).view(places.shape)


class Residuals(Call):
    greys: Tensor  # all first frames, and then all second ones
    known: Tensor | None
    motion: Tensor  # a flow, or the six numbers of `affine_motion`
    light: Tensor | None  # a factor on each second frame

    learnable = 0

    def check(self) -> None:
        check_planes("greys", self.greys, (None, 1, None, None))
        count, _, height, width = self.greys.shape
        check_planes("known", self.known, (count, 1, height, width), self.greys)
        shape = (6, 1, 1) if self.motion.shape[1:2] == (6,) else (2, height, width)
        check_planes("motion", self.motion, (count // 2, *shape), self.greys)
        check_planes("light", self.light, (count // 2, 1, 1, 1), self.greys)
        if count % 2:
            raise ValueError(f"greys must hold pairs, but has {count} frames.")

    def twin(self) -> Tensor:
        left, top = (
            2 * x for x in coordinates(self.greys, [2 * n for n in cells_of(self.greys.shape)])
        )
        if self.motion.shape[1] == 6:
            flow = affine_motion(self.motion, left + 0.5, top + 0.5, self.greys.shape)
        else:
            corners = [picked(self.motion, left + x, top + y) for y in (0, 1) for x in (0, 1)]
            flow = ((corners[0] + corners[1]) + (corners[2] + corners[3])) / 4
        planes = self.greys if self.known is None else torch.cat((self.greys, self.known), 1)
        first, second = planes.chunk(2)
        a, ax, ay, a_weight = _sampled(first, left, top, torch.full_like(flow, 0.5))
        b, bx, by, b_weight = _sampled(second, left, top, flow + 0.5)
        if self.light is not None:
            b, bx, by = (self.light * each for each in (b, bx, by))
        residual, x, y = b - a, (ax + bx) / 2, (ay + by) / 2
        terms = (
            *(torch.ones_like(a), residual, x, y, residual**2),
            *(ax * bx, (ax * by + ay * bx) / 2, ay * by),
            *(residual * x, residual * y, (bx - ax) ** 2 + (by - ay) ** 2),
        )
        cells = functional.avg_pool2d(torch.cat(terms, 1) * a_weight * b_weight, 2)
        return torch.cat((pooled(cells, 1), cells[:, 4:5], functional.avg_pool2d(flow, 2)), 1)

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.greys.new_empty((len(self.motion), CHANNELS, *cells_of(self.greys.shape)))
        inputs = self.greys, self.known, self.motion, self.light
        launch_stages(kernels, "residuals", inputs, (out,), scratch=SUMS + 2)
        return out


def _sampled(frame: Tensor, left: Tensor, top: Tensor, shift: Tensor) -> list[Tensor]:
    """The value, its two derivatives and its weight. A second channel says what is known."""
    (u, v), (height, width) = shift.split(1, 1), frame.shape[2:]
    (across, across_slopes), (down, down_slopes) = _spline(u - u.floor()), _spline(v - v.floor())
    value = x = y = torch.zeros_like(u)
    for j in range(4):
        taps = [picked(frame, left + u.floor() + k - 1, top + v.floor() + j - 1) for k in range(4)]
        level, rise = (
            sum(w * tap for w, tap in zip(weights, taps, strict=True))
            for weights in (across, across_slopes)
        )
        value, x, y = value + down[j] * level, x + down[j] * rise, y + down_slopes[j] * level
    to_side, to_end = (
        torch.minimum(at, side - 1 - at) for at, side in ((left + u, width), (top + v, height))
    )
    weight = ramp(torch.minimum(to_side, to_end), 0, 0.5)
    if frame.shape[1] == 2:
        weight = weight * ramp(value[:, 1:], 0.9, 1)
    return [value[:, :1], x[:, :1], y[:, :1], weight]


def _spline(t: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """The cubic B-spline's weights of four neighbouring pixels, and their derivatives."""
    s = 1 - t
    weights = [s**3 / 6, 2 / 3 + t * t * (t / 2 - 1), 2 / 3 + s * s * (s / 2 - 1), t**3 / 6]
    return weights, [-s * s / 2, t * (1.5 * t - 2), s * (2 - 1.5 * s), t * t / 2]


RESIDUALS = Op("_residuals", Residuals)
