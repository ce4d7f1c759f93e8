"""Detail: search nearby, fill what is hidden, and refine, at one level."""

import math

from torch import Tensor

from flowrecon._kernels.objects.fill import FILL
from flowrecon._kernels.objects.median import MEDIAN
from flowrecon._kernels.objects.nearby import NEARBY
from flowrecon._kernels.objects.refine import REFINE
from flowrecon._kernels.objects.search import SEARCH
from flowrecon.backend import run
from flowrecon.fit.frames import grey_of
from flowrecon.fit.objects.effort import Effort
from flowrecon.fit.objects.level import Level
from flowrecon.ops.pyramid import resize_flow

# The weight of colour and its limit, on the scale of the census distance, which is 0 to 8.
_COLOUR = 90.0, 5.0
_CENSUS_FAINT = 1.6
# An offer within this many pixels of a pixel's own vector, and this share of its distance, is left
# to the refinement.
_NEAREST = 0.6, 0.02
# The costs of an offer that leaves the frame, and of a pixel's own vector that does.
_OUTSIDE = 4.0, 2.0
# A small thing leaves at least this error, and its match at most this share of it.
_UNEXPLAINED, _LEFT, _NEARBY_MARGIN = 0.15, 0.6, 0.3
# How far a round trip may miss: as a share of its squared length, and in squared pixels.
_TOLERANCE = 0.025, 2.0
_MEDIAN_STEP, _FALLOFF = 2, 30.0
_EDGE, _EPSILONS = 20.0, (0.1, 0.015)
# A step is two sweeps of the solver, and five steps have one warp.
_SWEEPS, _STEPS = 2, 5
# One plain sweep removes about this share of a wide error, and less if the flow is smoother.
_SLOWEST = 0.01
_MOST_STIFFNESS = 36


def fit_fine(
    level: Level,
    index: int,
    effort: Effort,
    flow: Tensor,
    backward: Tensor | None,
    given: Tensor | None,
    steps: int,
    smoothness: float,
) -> tuple[Tensor, Tensor | None]:
    """Bring a coarser flow to this level and improve it. Also return where it is visible.

    ``backward`` has any size, and is None if the flow has both directions. Hidden pixels take the
    flows that are ``given``, or else those of their visible neighbours.
    """
    (images, usable), work = level, effort.at(index)
    grey, flow = grey_of(images, work.blur), resize_flow(flow, level.size)
    weights, other, margin = (*_COLOUR, _CENSUS_FAINT * work.faint), given, 0.0
    if given is None and work.nearby:
        other, margin = run(NEARBY, grey, flow, work.nearby, _UNEXPLAINED, _LEFT), _NEARBY_MARGIN
    rules = *_NEAREST, *_OUTSIDE, work.margin, margin
    if other is not None:  # on its own, so that no more than three flows are held at a time
        flow = run(SEARCH, images, grey, usable, flow, other, weights, (0,), *rules)
    del other
    flow = run(SEARCH, images, grey, usable, flow, None, weights, work.distances, *rules)
    if work.median_first:
        flow = run(MEDIAN, images, flow, None, _MEDIAN_STEP, False, _FALLOFF)
    visible = None
    if work.fill or given is not None:
        rest = backward, given, weights, work.fill or 1, *_TOLERANCE
        flow, visible = run(FILL, images, grey, usable, flow, *rest)

    # A smoother flow needs more sweeps, or it would stay near where it starts.
    stiffness, steps = min(max(smoothness, 1), _MOST_STIFFNESS), math.ceil(work.steps * steps)
    warps = math.ceil(steps / _STEPS)
    sweeps = math.ceil(_SWEEPS * steps / warps * math.sqrt(stiffness))
    prior = work.smoothness * smoothness, _EDGE, *_EPSILONS
    numbers = *prior, work.faint, work.brightness, 1 - _SLOWEST / stiffness, effort.longest
    flow = run(REFINE, images, grey, usable, flow, visible, warps, sweeps, *numbers)
    return run(MEDIAN, images, flow, visible, _MEDIAN_STEP, work.plain, _FALLOFF), visible
