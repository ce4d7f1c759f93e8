"""What holds a new network's flow where comparing the frames does not."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core.grey import grey
from flowrecon._core.precision import widen
from flowrecon.losses.reduction import WeightedSum
from flowrecon.network import best
from flowrecon.objective import LossReport, UnsupervisedLoss
from flowrecon.objective.schedule import TrainingStep, progress, waits
from flowrecon.ops import in_frame, resample2d, resize_flow

_BIAS_WEIGHT, _BLANK_WEIGHT = 0.5, 1.0
# The share of their weight that blank pixels lose in the other terms.
_IGNORED = 0.98
# Frames are averaged over blocks of this side, and then judged in windows of this many blocks.
_BLOCK, _WINDOW = 4, 5
# Standard deviations within a window. Above the first there is texture, whether or not the flow
# matches it yet. Below the second there is only the rounding to 8 bits.
_TEXTURE, _ROUNDING = 0.015, 0.001


class LossWithPriors(UnsupervisedLoss):
    """The loss of pairs of frames, with the further terms ``bias`` and ``blank``.

    Blank pixels also count for little in the comparison of the frames. There it could only fit
    their noise, which would drown the gradient from a small animal.

    The two are not `Term` modules, since they need both directions and set the others' mask.

    Attributes:
        blank_ramp: The steps between which blank pixels come to be treated so.
    """

    blank_ramp: tuple[int, int] | None = None

    def forward(  # type: ignore[override]
        self,
        clip: Tensor,
        flows: Sequence[Tensor],
        backward_flows: Sequence[Tensor],
        step: TrainingStep = None,
        *,
        mask: Tensor | None = None,
        **options: Any,
    ) -> LossReport:
        with torch.autocast(clip.device.type, enabled=False):
            # Each is (2*N, 2, h, w): the forward flows, and then the backward ones.
            levels = [widen(torch.cat(both)) for both in zip(flows, backward_flows, strict=True)]
            flow = best(levels).detach()
            allowed = None if mask is None else torch.cat(mask.unbind(2))
            nothing = _each_clip(flow.new_zeros(len(clip)))
            priors = {"bias": _BIAS_WEIGHT * bias(levels, allowed), "blank": nothing}
            if not waits(step, self.blank_ramp):
                blank = progress(step, self.blank_ramp) * blankness(widen(clip), flow)
                priors["blank"] = _BLANK_WEIGHT * magnitude(levels, _within(blank, allowed))
                weights = 1 - _IGNORED * functional.interpolate(blank, clip.shape[3:])
                mask = torch.stack(_within(weights, allowed).chunk(2), 2)
        report = super().forward(clip, flows, backward_flows, step, mask=mask, **options)
        # A blank floor must not look like a run whose flows have left the frame.
        inside = _both_ways(_within(in_frame(flow).float(), allowed).mean((1, 2, 3)))
        return LossReport(report.terms | priors, WeightedSum(inside, torch.ones_like(inside)))


def bias(levels: Sequence[Tensor], allowed: Tensor | None = None) -> WeightedSum:
    """A penalty on the sum of the two directions' mean vectors.

    A constant vector is what a network's output gains most easily, and no other term pulls it
    back: smoothness cannot see it, a blank floor looks alike wherever it is sampled, and the mask
    drops the pixels that it carries out of the frame. True motion changes its sign with the order
    of the frames, and such a bias does not. So this term needs no texture. It leaves out only the
    pixels that are not ``allowed`` in one of the directions.

    It is quadratic below a pixel, since a zoom leaves such a sum too, and a steep penalty would
    hold a new network at zero flow.
    """
    if allowed is not None:
        both = allowed * allowed.roll(len(allowed) // 2, 0)
        both = both / both.mean((2, 3), keepdim=True).clamp_min(1e-6)
        levels = [_within(flow, both) for flow in levels]
    means = torch.stack([flow.mean((2, 3)) for flow in levels], 1)
    shared = means.unflatten(0, (2, -1)).sum(0)
    return _each_clip(((shared.square() + 1).sqrt() - 1).mean(2).sum(1))


def magnitude(levels: Sequence[Tensor], mask: Tensor) -> WeightedSum:
    """The size of the flow under a mask, added up over the levels.

    Any flow fits a blank floor, so smoothness alone would spread an animal's motion over all of it.
    """
    sizes = [_within(flow.abs(), mask).mean((1, 2, 3)) for flow in levels]
    return _each_clip(_both_ways(torch.stack(sizes).sum(0)))


def blankness(clip: Tensor, flow: Tensor) -> Tensor:
    """1 for each block around which a frame is faint, and its reconstruction does not match it."""
    first, second = grey(clip).unbind(2)
    frames, others = torch.cat((first, second)), torch.cat((second, first))
    warped = resample2d(others, resize_flow(flow, (clip.shape[3], clip.shape[4])))
    blocks, misses = (functional.avg_pool2d(x, _BLOCK) for x in (frames, frames - warped))
    moments = torch.cat((blocks, blocks.square(), misses.square()), 1)
    mean, square, missed = functional.avg_pool2d(
        moments, _WINDOW, 1, _WINDOW // 2, count_include_pad=False
    ).split(1, 1)
    limit = (missed + _ROUNDING**2).clamp(max=_TEXTURE**2)
    return (square - mean.square() < limit).to(flow.dtype)


def _within(values: Tensor, mask: Tensor | None) -> Tensor:
    """The values times a mask of any size."""
    if mask is None:
        return values
    return values * functional.interpolate(mask, values.shape[2:], mode="area")


def _each_clip(values: Tensor) -> WeightedSum:
    """One column, as a report's terms have."""
    return WeightedSum(values[:, None], torch.ones_like(values)[:, None])


def _both_ways(values: Tensor) -> Tensor:
    """For each clip, the mean of its two directions."""
    return values.unflatten(0, (2, -1)).mean(0)
