"""Large motion: match small frames, drop the matches that do not return, and fill in planes."""

import torch
from torch import Tensor

from flowrecon.fit._descriptors import DescriptorCost, describe
from flowrecon.fit._matching import match
from flowrecon.fit._planes import Planes
from flowrecon.fit._search import Search, comparable
from flowrecon.fit.filters import box_mean
from flowrecon.ops.warp import in_frame, resample2d

# Matching compares every pixel with every other.
_MOST_MATCHED = 10_000
# Where all vectors match about as well, the smooth ones should win. A match from anywhere in the
# frame is the likeliest to be chance.
_PLANE_MARGIN, _NEAR_MARGIN, _MATCH_MARGIN = -0.01, 0.005, 0.02
# The distances of the neighbours whose vectors each round of the search tries.
_ROUNDS = ((8, 2), (16, 4), (4, 1))
# A match is half trusted if its round trip misses by this many squared pixels, or if this share
# of the round trips around it close.
_MISS, _SUPPORT = 0.6, 0.5
# How fast a match's weight in the planes falls with its cost.
_COSTLY = 4.0


def fit_coarse(
    pair: Tensor, finer: Tensor, flow: Tensor, usable: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Improve both flows of ``pair``. ``finer`` holds the same frames at twice the size.

    Returns:
        The planes' flow, and the same with the trusted matches put back, which has more detail.
    """
    descriptors = describe(finer, (pair.shape[2], pair.shape[3]))
    score, planes = DescriptorCost(pair, descriptors, usable), Planes(pair)
    search = Search(score, flow)
    search.offer(score.nudge(flow), 0)
    if pair[0, 0].numel() <= _MOST_MATCHED:
        search.offer(match(score.descriptors), _MATCH_MARGIN)
    for index, distances in enumerate(_ROUNDS):
        if index:
            search.offer(flow, _PLANE_MARGIN)
        search.offer_neighbours(distances, _NEAR_MARGIN)
        search.offer(score.nudge(search.flow), 0)
        trust = _trust(search.flow, usable)
        flow = planes(search.flow, trust * (search.cost * -_COSTLY).exp())
    return flow, torch.where(trust > 0.5, search.flow, flow)


def _trust(flow: Tensor, usable: Tensor | None) -> Tensor:
    """Near 1 where a round trip closes, both here and at most pixels around."""
    miss = (flow + resample2d(flow.flip(0), flow)).square_().sum(1, keepdim=True)
    closes = (1.5 - miss / _MISS).clamp_(0, 1).mul_(in_frame(flow))
    if usable is None:
        support = box_mean(closes, 2)
    else:
        closes *= comparable(flow, usable)
        support = box_mean(closes, 2) / box_mean(usable, 2).clamp_min_(1e-3)
    return closes * (support - _SUPPORT).mul_(5).add_(0.5).clamp_(0, 1)
