"""Chooses the pilot, which is the method that a replica learns its motion from.

It is a fit. But a fit may miss whole things that another method finds, so the other methods' flows
are refined too. The pilot is the one that best explains the real frames where the flows differ.
"""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from flowrecon.fit.pairs import Model, fit_pairs, settled
from flowrecon.motion.following.warping import without_gaps
from flowrecon.ops.blur import local_mean
from flowrecon.ops.warp import in_frame, resample2d

Pilot = Callable[[Tensor, Tensor], Tensor]  # from two frames (1, C, H, W) to their flow

# Flows that differ by fewer pixels than this have found the same thing.
_SAME = 1.0
# Patterns are compared in windows of this radius.
_RADIUS = 2
# A window with less than this share of the mean variance is blank, and its noise counts little.
_BLANK = 0.01


def chosen_pilot(
    first: Tensor, second: Tensor, model: Model, others: Mapping[Pilot, Tensor]
) -> tuple[Pilot, Tensor]:
    """The pilot for two real frames ``(1, C, H, W)``, and its flow between them, which is finite.

    Args:
        model: The model of motion that suits them.
        others: The methods that are no fits, each with its flow between them.
    """
    starts = [None, *others]
    flows = [_fitted(first, second, model, initial) for initial in (None, *others.values())]
    best = 0
    if others:
        mismatches = _mismatches(without_gaps(first), without_gaps(second), torch.cat(flows))
        best = mismatches.index(min(mismatches))
    return partial(_refined, model, starts[best]), flows[best]


def _refined(model: Model, start: Pilot | None, first: Tensor, second: Tensor) -> Tensor:
    return _fitted(first, second, model, None if start is None else start(first, second))


def _fitted(first: Tensor, second: Tensor, model: Model, initial: Tensor | None) -> Tensor:
    initial = None if initial is None else without_gaps(initial)
    flow = fit_pairs(first, second, model, initial=initial).flow
    if initial is not None and model.motion == "objects":
        # Refining leaves out the fall back, and the motion that it finds in noise would be copied.
        flow = settled(first, second, flow, uncertainty=False).flow
    return without_gaps(flow)


def _mismatches(first: Tensor, second: Tensor, flows: Tensor) -> list[float]:
    """How badly each flow explains the pixels on which they differ. It is 0 if there are none.

    Plain differences would favour a flow that follows shadows, or that hides from an occlusion in
    some place of the same colour. So it compares the fine patterns, at equal contrast.
    """
    spread = torch.hypot(*(flows - flows[:1]).unbind(1)).amax(0)
    weights, pattern = (spread - _SAME).clamp_min(0) * in_frame(flows).all(0), _pattern(first)
    warped = (resample2d(second, flow) for flow in flows.split(1))
    return [_mean((_pattern(image) - pattern).abs() * weights) for image in warped]


def _pattern(image: Tensor) -> Tensor:
    detail = image - local_mean(image, _RADIUS)
    variance = local_mean(detail * detail, _RADIUS)
    return detail / (variance + _BLANK * _mean(variance)).clamp_min(1e-30).sqrt()


def _mean(values: Tensor) -> float:
    """Along the rows first, so that it does not depend on the number of threads."""
    return values.mean(-1).mean().item()
