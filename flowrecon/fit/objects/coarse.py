"""Large motion: match small frames, drop the matches that do not return, and fill in planes."""

import math

from torch import Tensor

from flowrecon._kernels.objects.align import ALIGN
from flowrecon._kernels.objects.describe import DESCRIBE, EDGES
from flowrecon._kernels.objects.match import MATCH
from flowrecon._kernels.objects.planes import MAX_SIDE, PLANES
from flowrecon._kernels.objects.search import SEARCH
from flowrecon._kernels.objects.trust import TRUST
from flowrecon.backend import run
from flowrecon.fit.frames import grey_of
from flowrecon.fit.objects.effort import Coarse
from flowrecon.fit.objects.level import Level, halved
from flowrecon.ops.pyramid import resize_flow

# Matching may compare as many pixels as for a frame of this size, however small or large it is.
_BUDGET_PIXELS = 200_000, 640_000
# A level of so few pixels is matched whole, and needs no smaller one.
_FEW_PIXELS = 400
# The weight of colour and its limit, beside a cost of 1 for a chance match of descriptors.
_WEIGHTS, _MATCH_COLOUR = (1.5, 0.6, 0.0), 2.0
# The cost of a vector that leaves the frame, and so cannot be checked.
_OUTSIDE = 0.4
_NEAREST, _MOST_STRIDE = 0.5, 3
# Where all vectors match about as well, the smooth ones should win. A match from anywhere in the
# frame is the likeliest to be chance.
_PLANE_MARGIN, _NEAR_MARGIN, _MATCH_MARGIN = -0.01, 0.005, 0.02
_REACH, _EDGE = 16.0, 450.0


def coarse_levels(height: int, width: int, effort: Coarse) -> range:
    """The indices of the levels that are matched."""

    def size(level: int) -> tuple[int, int]:
        return -(-height >> level), -(-width >> level)

    first = effort.finest
    while math.prod(size(first)) > effort.pixels or max(size(first)) > MAX_SIDE:
        first += 1
    last = first
    while last < first + effort.levels - 1 and math.prod(size(last)) > _FEW_PIXELS:
        last += 1
    return range(first, last + 1)


def large_motion(levels: list[Level], finest: int, effort: Coarse) -> Tensor:
    """Both flows at level ``finest``, from that level and those after it."""
    source = finest - effort.finer_edges
    edges = [run(EDGES, grey_of(levels[source].images))]
    while source + len(edges) < len(levels) - 1:
        edges.append(halved(edges[-1]))
    images = levels[0].images
    flow = images.new_zeros(images.shape[0], 2, *levels[-1].size)
    pixels = min(max(math.prod(levels[0].size), _BUDGET_PIXELS[0]), _BUDGET_PIXELS[1])
    for level in reversed(levels[finest:]):
        features = run(DESCRIBE, edges.pop())
        matches = _matches(level, features, effort.comparisons * pixels)
        found, trust, flow = _fit(level, features, resize_flow(flow, level.size), matches, effort)
    # The planes lose detail, so the trusted matches are put back.
    return found.where(trust > 0.5, flow)


def _matches(level: Level, features: Tensor, budget: int) -> Tensor | None:
    """Of as many pixels as the budget lets be compared with all others, unless that is too few."""
    stride = math.ceil(level.size[0] * level.size[1] / math.sqrt(budget))
    if stride > _MOST_STRIDE:
        return None
    return run(MATCH, level.images, features, level.usable, stride, _MATCH_COLOUR)


def _fit(
    level: Level, features: Tensor, flow: Tensor, other: Tensor | None, effort: Coarse
) -> tuple[Tensor, Tensor, Tensor]:
    """The best vectors, the trust in them, and the planes through those that are trusted."""
    (images, usable), margin = level, _MATCH_MARGIN
    if other is not None and effort.aligns_first:
        # Or a far twin, which happens to lie on the grid, would match better than the thing itself.
        flow = run(ALIGN, features, usable, flow)
    for distances in effort.rounds:
        distances = distances if other is None else (0, *distances)
        rules = _NEAREST, 0.0, _OUTSIDE, _OUTSIDE, _NEAR_MARGIN, margin
        flow = run(SEARCH, images, features, usable, flow, other, _WEIGHTS, distances, *rules)
        flow = run(ALIGN, features, usable, flow)
        trust, weight = run(TRUST, images, features, usable, flow, _WEIGHTS, _OUTSIDE)
        other, margin = None, _PLANE_MARGIN
        for _ in range(effort.fits):
            other = run(PLANES, images, flow, weight, other, effort.longest, _REACH, _EDGE)
    assert other is not None
    return flow, trust, other
