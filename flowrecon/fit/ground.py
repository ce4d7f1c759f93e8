"""Keeps a plate from carrying the motion of a large thing over the blank ground around it.

Too little on such ground contradicts the plate for it to tear. It is still the more precise model
of the thing itself, whether that is an animal or an island of tissue. But dim tissue around bright
cells is no such ground, and `ground_follows` tells the two apart.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon import backend
from flowrecon._kernels.uncertainty.background import BACKGROUND
from flowrecon._kernels.uncertainty.evidence import EVIDENCE
from flowrecon._kernels.uncertainty.residuals import (
    CELL,
    FLOW,
    RESIDUALS,
    ROUNDING,
    at_pixels,
    window,
)
from flowrecon.fit.frames import Frames
from flowrecon.ops.blur import local_mean

# Texture is a window's shared squared gradient as a part of its clash. Noise has about 0, and its
# mean over wide ground stays below the last of these.
_TEXTURED, _STRONG, _CHANCE = 0.3, 0.6, 0.035
# The shares of the frame that open ground covers, and that clearly moves.
_LEAST_GROUND, _LEAST_MOVING = 0.1, 0.05
# The things lie in at most this share of the rows and of the columns, unlike a landscape under a
# blank sky, or a specimen between its grips.
_MOST_SPAN = 0.85
# Faintly textured ground rests if its drift has less than this share of the plate's squared speed.
_MOST_DRIFT = 0.1
# Things move as one if their mean vector has this share of their mean squared speed.
_AS_ONE = 0.8
# The frame is cut into about this many blocks, and those of the ground vote on its motion. They are
# few, so that a shadow cannot win the vote, which needs a lead of that many standard deviations.
_BLOCKS, _LEAD = 200, 3.5


class _Cells(NamedTuple):
    """What the frames say of each cell of 4x4 pixels.

    Attributes:
        sums: Those of `RESIDUALS` under the flow, and at rest.
        drift: The faint motion that many cells show together.
        moves: Whether the flow explains it clearly better than rest does.
        things: 1 if it moves or has texture, or lies between cells that do.
    """

    sums: list[Tensor]
    drift: Tensor
    moves: Tensor
    things: Tensor


def has_open_ground(greys: Frames, flow: Tensor) -> bool:
    """Whether what moves in one pair has an outline, beyond which nothing speaks for its flow."""
    sums, drift, moves, things = _cells(greys, flow)
    moved, still = map(window, sums)
    texture, at_rest = ((seen.xx + seen.yy) / (moved.clash + ROUNDING) for seen in (moved, still))
    edges = (torch.minimum(texture, at_rest) > _STRONG).float()
    # Open ground is far from both, unlike the gaps between particles.
    ground = moved.share * (1 - _widened(torch.maximum(things, edges), 2))
    # Tissue that fades into the dark has texture here, where no window reaches a thing's outline.
    surround = (_widened(things, 2) - _widened(things, 1)) * (1 - edges)
    speed, own_speed = (x.square().sum(1, keepdim=True) for x in (sums[0][:, FLOW], drift))
    on_ground = _mean(texture, ground)
    rests = (on_ground < _mean(at_rest, ground) + _CHANCE) & (
        _mean(own_speed, ground) < _MOST_DRIFT * _mean(speed, ground)
    )
    return bool(
        (ground.mean() > _LEAST_GROUND)
        & (moves.float().mean() > _LEAST_MOVING)
        # Tissue that is noisy all over also has blank windows, around the part that moves most.
        & (_mean(texture.clamp_max(1), moves) > _TEXTURED)
        & (torch.maximum(things.amax(2).mean(), things.amax(3).mean()) < _MOST_SPAN)
        & (_mean(texture, surround) < on_ground + 2 * _CHANCE)
        & ((on_ground < _CHANCE) | rests)
    )


def ground_follows(greys: Frames, flow: Tensor) -> bool:
    """Whether the things of one pair move as one, and the ground around them goes their way.

    It finds texture that is far too faint to show in any one place, since all the ground votes on
    one direction. Unlike the plate's flow there, that direction owes nothing to the ground's noise.
    """
    sums, _, moves, things = _cells(greys, flow)
    vectors, ground = sums[0][:, FLOW], 1 - _widened(things, 2)
    u, v = (_mean(part, moves).item() for part in vectors.split(1, 1))
    squared_speed = _mean(vectors.square().sum(1, keepdim=True), moves)
    if u * u + v * v <= _AS_ONE * squared_speed or ground.mean() < _LEAST_GROUND:
        return False
    # At half the size, a band of sizes holds little noise and no slope of the light.
    halves = functional.avg_pool2d(greys.images, 2, ceil_mode=True)
    first, second = (local_mean(halves, 1) - local_mean(halves, 4)).chunk(2)
    scale = max(0.5, 1 / math.hypot(u, v))
    down, right, both = round(scale * v), round(scale * u), first + second
    rise = both.roll((down, right), (2, 3)) - both.roll((-down, -right), (2, 3))
    # This is as often negative as positive on ground that is blank or at rest.
    pulls = functional.avg_pool2d((second - first) * rise, CELL // 2, ceil_mode=True)
    side = max(round(math.sqrt(ground.numel() / _BLOCKS)), 3)
    blocks = functional.avg_pool2d(torch.cat((pulls * ground, ground)), side, ceil_mode=True)
    pulls = blocks[0][blocks[1] > 0.5]
    return bool((pulls / (pulls.abs() + ROUNDING)).sum() > _LEAD * math.sqrt(len(pulls)))


def with_ground_at_rest(greys: Frames, flow: Tensor) -> Tensor:
    """The flows, with zero outside the things."""
    return flow.where(at_pixels(_cells(greys, flow).things, flow.shape) > 0.5, 0)


def _cells(greys: Frames, flow: Tensor) -> _Cells:
    greys, size = greys.without_thin_gaps(), (flow.shape[2], flow.shape[3])
    rest = flow.new_zeros(len(flow), 6, 1, 1)
    sums = [backend.run(RESIDUALS, *greys, motion, None) for motion in (flow, rest)]
    _, noise = backend.run(BACKGROUND, sums[0], size)
    evidence = backend.run(EVIDENCE, *sums, rest, noise, size)
    moves, moved = evidence[:, :1] > 0.5, window(sums[0])
    # Texture counts too, since its motion may be too faint to show in any one place. It is measured
    # in its weakest direction, or the plate would slide along an arena's wall.
    weakest = moved.xx + moved.yy - torch.hypot(moved.xx - moved.yy, 2 * moved.xy)
    marks = moves | (weakest > _TEXTURED * (moved.clash + ROUNDING))
    return _Cells(sums, evidence[:, 2:], moves, (marks | _enclosed(marks)).float())


def _enclosed(marks: Tensor) -> Tensor:
    """The cells that have marks on all four sides."""
    inside = torch.ones_like(marks)
    for dim in (2, 3):
        before = marks.cumsum(dim)
        inside &= (before > 0) & (before < marks.sum(dim, keepdim=True))
    return inside


def _widened(mask: Tensor, cells: int) -> Tensor:
    return functional.max_pool2d(mask, 2 * cells + 1, 1, cells)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / (weights.sum() + ROUNDING)
