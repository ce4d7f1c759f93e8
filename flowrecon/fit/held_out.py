"""The held-out score: how well a flow explains pixels that its estimator never saw.

A flow that is scored on the pixels that it was fitted to is rewarded for fitting their noise, so a
noisy flow warps better than the true one. Hidden pixels give no such reward, provided that two
traps are avoided. No blur may carry their noise to the estimator, so they are hidden before any
filter runs. And the warp must not lower the noise between pixels, as bilinear interpolation does,
or vectors of half a pixel would score best.

`held_out_score` serves any estimator. The smooth model hides cells of its equations instead, in
`smooth.strength`, which scores many strengths with a single warp.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.smooth.band_pass import BAND_PASS, REACH
from flowrecon._kernels.stages import totals
from flowrecon.fit.frames import Frames, prepared
from flowrecon.fit.smooth.comparison import Comparison
from flowrecon.ops.unknown import filled, known_pixels

# Squares of this side are hidden, one in each period.
_SIDE, _PERIOD = 6, 14
# Taps from the centre outward. They remove the finest noise, which no interpolation keeps whole.
_BLUR = (0.5, 0.25, *[0.0] * (REACH - 1))


def held_out_score(
    estimate: Callable[[Tensor, Tensor], Tensor], first: Tensor, second: Tensor
) -> Tensor:
    """The mean squared residual ``(N,)``, over the channels of pixels hidden from an estimator.

    Scores compare estimators on the same pair, and lower is better. A pair with no pixel to score
    gets NaN.

    Args:
        estimate: Gives the flows ``(N, 2, H, W)`` of two frames. The first is NaN where it is
            hidden. Vectors that are NaN are filled from those around them.
        first: ``(N, C, H, W)``, with NaN for unknown pixels.
        second: The same shape.
    """
    flow = estimate(first.masked_fill(_squares(first, 0), torch.nan), second).detach().float()
    images, known = prepared(first, second)
    known = torch.ones_like(images[:, :1]) if known is None else known
    # The blur reaches one pixel, so each pixel that is scored draws on hidden ones alone.
    known[: len(first)] *= _squares(first, 1)
    comparison = Comparison(
        Frames(backend.run(BAND_PASS, images, _BLUR, False), known), 0, equalises=False
    )
    *_, squares, count = totals(comparison.equations(filled(flow, known_pixels(flow)))).unbind(1)
    return (squares / (count * images.shape[1])).flatten()


def _squares(like: Tensor, rim: int) -> Tensor:
    """Where the hidden squares lie, without a rim of this width."""
    start = (_PERIOD - _SIDE) // 2
    down, across = (torch.arange(side, device=like.device) % _PERIOD for side in like.shape[2:])
    down, across = ((p >= start + rim) & (p < start + _SIDE - rim) for p in (down, across))
    return down[:, None] & across
