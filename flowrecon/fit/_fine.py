"""Detail: search nearby, fill what is hidden, and descend on the losses, at one level."""

import torch
from torch import Tensor

from flowrecon._core.grey import grey
from flowrecon.fit._descent import descend
from flowrecon.fit._search import CensusCost, Search, comparable
from flowrecon.fit.filters import blur, box_mean, fill, median, weighted_median
from flowrecon.ops.occlusion import visibility
from flowrecon.ops.pyramid import resize_flow

# A coarse pixel's motion differs more from its neighbour's, so each level up is smoothed less.
_SMOOTHNESS_RATIO = 0.8
# The census transform takes faint differences for noise. Shrinking averages noise away, so the
# levels above the first can see further into the shadows.
_CONTRASTS = (0.3, 0.8, 1.2)
# The last level starts near the answer, and nothing mends what its steps overshoot.
_RATE, _LAST_RATE = 0.3, 0.15
# Where all vectors match about as well, those of the level above should win, even if they leave
# the frame.
_HEAD_START, _OUTSIDE_KEPT, _MARGIN = 0.9, 2.0, 0.1
_DISTANCES = ((16, 4, 8, 2), (32, 16, 4, 8, 2), (16, 4, 8, 2))
_TOLERANCE = (0.01, 2.0)
# What gets hidden is mostly background, which mostly moves slower than what hides it. So a
# vector's weight in filling falls with this power of its speed, up to a speed of _FASTEST.
_SLOW_POWER, _FASTEST = 6, 256


def fit_fine(
    pair: Tensor,
    flow: Tensor,
    given: Tensor | None,
    level: int,
    steps: int,
    smoothness: float,
    usable: Tensor | None,
) -> Tensor:
    """Bring both flows to the size of ``pair``, and improve them; at level 0, the forward one.

    Hidden pixels take the flows that are ``given``, or else those of their visible neighbours.
    Pixels that are not ``usable``, or that move onto such a pixel, count as hidden.
    """
    count, size = 2 if level else 1, (pair.shape[2], pair.shape[3])
    guide, coarser = pair[:count], flow
    given = None if given is None else resize_flow(given[:count], size)
    flow, cost = _search(pair, resize_flow(coarser[:count], size), given, level, usable)
    flow = weighted_median(flow, guide, None if usable is None else usable[:count])
    visible = _visible(flow, flow.flip(0) if level else resize_flow(coarser[1:], size))
    if usable is not None:
        visible &= comparable(flow, usable) > 0
    if given is None:
        flow = fill(flow, visible, guide, _trust(flow, cost))
    else:
        flow = torch.where(visible, flow, given)

    frames = _prepared(grey(pair), level)
    rate, weight = _RATE if level else _LAST_RATE, smoothness * _SMOOTHNESS_RATIO**level
    flow = descend(*frames, guide, flow, visible, steps, rate, weight)
    flow = median(weighted_median(flow, guide, visible))
    if given is None:
        return flow
    # Descent and filters drag hidden pixels along, although no frame says anything about them.
    return given.lerp(flow, box_mean(visible.float(), 3).mul_(1.5).clamp_max_(1))


def _prepared(pair: Tensor, level: int) -> tuple[Tensor, Tensor]:
    """The frames that the flows start in, and those that they end in."""
    contrast = _CONTRASTS[min(level, 2)]
    if level:
        return pair * contrast, pair.flip(0).mul_(contrast)
    # Without a slight blur, interpolation hides noise best half-way between pixels.
    first, second = (blur(frame, 0.25).mul_(contrast) for frame in pair.split(1))
    return first, second


def _search(
    pair: Tensor, flow: Tensor, given: Tensor | None, level: int, usable: Tensor | None
) -> tuple[Tensor, Tensor]:
    score = CensusCost(*_prepared(pair, level), _CONTRASTS[min(level, 2)], usable)
    search = Search(score, flow, score(flow, _OUTSIDE_KEPT).mul_(_HEAD_START))
    del flow
    if given is not None:
        search.offer(given, 0)
    search.offer_neighbours(_DISTANCES[min(level, 2)], _MARGIN)
    return search.flow, search.cost


def _visible(flow: Tensor, backward: Tensor) -> Tensor:
    return visibility(flow, backward, method="consistency", tolerance=_TOLERANCE)


def _trust(flow: Tensor, cost: Tensor) -> Tensor:
    squared_speed = flow.square().sum(1, keepdim=True).add_(1).div_(_FASTEST**2).clamp_max_(1)
    return squared_speed.log_().mul_(-_SLOW_POWER / 2).sub_(cost).exp_()
