"""Detail: search nearby, fill what is hidden, and descend on the losses, at one level."""

import torch
from torch import Tensor

from flowrecon._core.grey import grey
from flowrecon.fit._descent import descend
from flowrecon.fit._filters import blur, box_mean, fill, median, weighted_median
from flowrecon.fit._search import CensusCost, Search
from flowrecon.ops.occlusion import visibility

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
    pair: Tensor, flow: Tensor, given: Tensor | None, level: int, steps: int, smoothness: float
) -> Tensor:
    """Improve both flows of ``pair``. At level 0, return the forward one alone.

    Hidden pixels take the flows that are ``given``, or else those of their visible neighbours.
    """
    # Without a slight blur, interpolation hides noise best half-way between pixels.
    images = pair if level else blur(pair, 0.25)
    count = 2 if level else 1
    guide, targets, sources = pair[:count], images[:count], images.flip(0)[:count]
    contrast = _CONTRASTS[min(level, 2)]

    score = CensusCost(targets, sources, contrast)
    search = Search(score, flow[:count], score(flow[:count], _OUTSIDE_KEPT) * _HEAD_START)
    if given is not None:
        search.offer(given[:count], 0)
    search.offer_neighbours(_DISTANCES[min(level, 2)], _MARGIN)
    found = weighted_median(search.flow, guide)
    backward = found.flip(0) if level else flow[1:]
    visible = visibility(found, backward, method="consistency", tolerance=_TOLERANCE)
    if given is None:
        speed = found.square().sum(1, keepdim=True).add_(1).div_(_FASTEST**2).clamp_max_(1)
        trust = speed.log_().mul_(-_SLOW_POWER / 2).sub_(search.cost).exp_()
        flow = fill(found, visible, guide, trust)
    else:
        flow = torch.where(visible, found, given[:count])

    target, source = (grey(frames) * contrast for frames in (targets, sources))
    rate, weight = _RATE if level else _LAST_RATE, smoothness * _SMOOTHNESS_RATIO**level
    flow = descend(target, source, guide, flow, visible, steps, rate, weight)
    flow = median(weighted_median(flow, guide, visible))
    if given is None:
        return flow
    # Descent and filters drag hidden pixels along, although no frame says anything about them.
    return given[:count].lerp(flow, box_mean(visible.float(), 3).mul_(1.5).clamp_max_(1))
