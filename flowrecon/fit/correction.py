"""What the frames alone say about a flow's error, with no smoothness to bias it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._kernels.smooth.sums import CELL, SLOPE, SQUARES, X, Y, trace
from flowrecon.fit.frames import Frames
from flowrecon.fit.smooth import strength
from flowrecon.fit.smooth.comparison import ROUNDING, Comparison

# More blur than suits a fit keeps the noise of the guide's own gradient out of the step.
_MORE_BLUR, _MOST_BLUR = 1.5, 3.0
# The texture is averaged over this many cells each way, but a cell's residual is not.
_WINDOW = 5
# Between these shares of its squared gradient, what both frames show goes from chance to texture.
_CHANCE, _TEXTURE = 0.2, 0.4
# This share of the mean texture is added everywhere, so that the step along an edge is finite.
_RIDGE = 0.1
# A flow refutes another where it leaves this many times less of the squared residual.
_REFUTING = 2.5


class Correction(NamedTuple):
    """One Lucas-Kanade step from a flow, for each cell of 4x4 pixels, repeated at its pixels.

    Attributes:
        step: ``(1, 2, H, W)``. It is very noisy, but its mean is the way to the true flow, if that
            is less than about a pixel away. It is 0 where the frames say nothing.
        texture: ``(1, 1, H, W)``, from 0 where the frames say nothing to 1.
    """

    step: Tensor
    texture: Tensor


def blur_for(greys: Frames, flow: Tensor) -> float:
    """The blur that `correction` should have on one pair."""
    probe = Comparison(greys, strength.PROBING_BLUR).linearised(flow)
    return min(_MORE_BLUR * strength.suitable_blur(probe), _MOST_BLUR)


def correction(greys: Frames, flow: Tensor, blur: float) -> Correction:
    """The correction of one pair's finite flow."""
    comparison = Comparison(greys, blur)
    cells = comparison.equations(flow, comparison.linearised(flow).totals)
    window = _pooled(cells, _WINDOW)
    gradients = trace(window) + ROUNDING
    shared = window[:, SLOPE, None] / gradients
    texture = ((shared - _CHANCE) / (_TEXTURE - _CHANCE)).clamp(0, 1)
    ridge = _RIDGE * (gradients * texture).sum() / texture.sum().clamp_min(1) + ROUNDING
    xx, xy, yy = window[:, :3].split(1, 1)
    xx, yy, x, y = xx + ridge, yy + ridge, cells[:, X, None], cells[:, Y, None]
    step = torch.cat((yy * x - xy * y, xx * y - xy * x), 1) / (xx * yy - xy * xy)
    step *= texture / shared.clamp_min(_TEXTURE)
    return Correction(_at_pixels(step, flow), _at_pixels(texture, flow))


def refuted(greys: Frames, flow: Tensor, rival: Tensor) -> tuple[Tensor, Tensor]:
    """Where each of one pair's two flows explains the frames far worse than the other does."""
    comparison = Comparison(greys, 0)
    sums = torch.cat([_pooled(comparison.equations(f)[:, SQUARES:], 3) for f in (flow, rival)])
    squares, counts = sums.split(1, 1)
    left = squares / counts.clamp_min(1)
    left += left.median() + ROUNDING
    # A vector that leaves the frame has no residual, which proves nothing.
    compared = counts.amin(0, keepdim=True) > CELL**2 / 2
    ours, theirs = _at_pixels(compared & (left > _REFUTING * left.flip(0)), flow).chunk(2)
    return ours, theirs


def _pooled(cells: Tensor, side: int) -> Tensor:
    return functional.avg_pool2d(cells, side, 1, side // 2, count_include_pad=False)


def _at_pixels(cells: Tensor, like: Tensor) -> Tensor:
    pixels = cells.repeat_interleave(CELL, 2).repeat_interleave(CELL, 3)
    return pixels[..., : like.shape[2], : like.shape[3]]
