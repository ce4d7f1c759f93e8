"""Moves a picture along a flow, so that the flow is the truth between it and the result."""

import torch
from torch import Tensor

from flowrecon.motion.assessment.interpolation import pixel_places, warped
from flowrecon.ops.blur import local_mean
from flowrecon.ops.unknown import filled
from flowrecon.ops.warp import in_frame, resample2d

# Two vectors that differ by more pixels than this belong to different things.
_APART = 1.5
# Each round shrinks the error of the inverse flow by a factor, which is the flow's gradient.
_ROUNDS, _SETTLED = 8, 0.1
# Ranks are compared to this many parts of their unit.
_PARTS = 2**16
# The radii of the window that tells the front from the back, and of the one that finds detail.
_AROUND, _DETAIL = 8, 4


def moved(image: Tensor, flow: Tensor) -> Tensor:
    """A finite ``(1, C, H, W)`` after each of its pixels has followed its vector.

    Where two things meet, the one that strays further from the scene's usual motion is in front.
    """
    usual = flow.flatten(2).median(2).values[..., None, None]
    nearness = _length(flow - usual)
    rough, is_covered = _way_back(flow, nearness)
    back = _refined(rough, flow)
    result = warped(image, back)
    if is_covered.all():
        return result
    return result.where(is_covered, _uncovered(result, is_covered, resample2d(nearness, back)))


def stays_visible(flow: Tensor, mismatch: Tensor) -> Tensor:
    """The pixels that stay in the frame, and whose place no better match from elsewhere takes."""
    back, _ = _way_back(flow, mismatch.max() - mismatch)
    round_trip = flow + resample2d(back, flow, mode="nearest")
    return in_frame(flow) & (_length(round_trip) < _APART)


def _way_back(flow: Tensor, ranks: Tensor) -> tuple[Tensor, Tensor]:
    """For each pixel, the vector back to the highest that lands beside it, and whether any does."""
    height, width = flow.shape[2:]
    count = height * width
    ends = pixel_places(height, width) + flow
    # One integer holds a pixel's rank and its index, so that a maximum finds both.
    keys = (ranks.flatten() * _PARTS).long() * count + torch.arange(count)
    winners = torch.full((count + 1,), -1)  # the last is for all that land nowhere
    for corner in pixel_places(2, 2).flatten(1).T:
        places = ends.floor() + corner[:, None, None]
        # A pixel covers the four around its end, but not beyond the edge of its thing.
        beside = resample2d(flow, places - ends, mode="nearest")
        x, y = places[0].long()
        lands = (_length(beside - flow) < _APART) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
        winners.scatter_reduce_(0, (y * width + x).where(lands, count).flatten(), keys, "amax")
    winners = winners[:count]
    return -flow.flatten(2)[..., winners % count].view(flow.shape), (winners >= 0).view(ranks.shape)


def _refined(rough: Tensor, flow: Tensor) -> Tensor:
    """The exact inverse of the flow, but for the edges of things, where it has none."""
    back = last = rough
    for _ in range(_ROUNDS):
        back, last = -resample2d(flow, back), back
    return back.where((_length(back - last) < _SETTLED) & (_length(back - rough) < _APART), rough)


def _uncovered(image: Tensor, is_covered: Tensor, nearness: Tensor) -> Tensor:
    """What comes into view: the colour of what lies further back, with detail from elsewhere."""
    covered = is_covered.float()
    mean = local_mean(nearness * covered, _AROUND) / local_mean(covered, _AROUND)
    whole = filled(image, covered * (nearness < mean + _APART / 4))
    detail = (image - local_mean(image, _DETAIL)) * covered
    return whole + detail.roll((image.shape[2] // 2, image.shape[3] // 2), (2, 3)).flip(2, 3)


def _length(flow: Tensor) -> Tensor:
    return torch.hypot(*flow.split(1, 1))
