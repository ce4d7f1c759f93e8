"""Labels for a run's pairs: the flow of `fit_flow`, and how far to trust each vector."""

import torch
from torch import Tensor

from flowrecon.fit.pairs import fit_pairs
from flowrecon.fit.uncertainty import are_unrelated
from flowrecon.ops.blur import local_mean
from flowrecon.ops.unknown import filled, known_pixels
from flowrecon.training.crops import FramePair, as_floats
from flowrecon.training.pairs import Pairs

LABEL_BYTES = 12  # of one pixel
# A short recording's pairs come again and again, so this much of their labels is kept.
_KEPT_BYTES = 2**28
# A fit carries an edge's motion up to this many pixels into the blank ground beside it.
_SPREAD = 12
# A pixel is blank if its variance is below this share of that within the spread. It lies near a
# boundary of the motion if its vector is this many pixels from their mean.
_BLANK, _BOUNDARY = 0.05, 0.25


class Labeller:
    """Fits whole pairs, since a crop would hide large motion and the background from the fit."""

    def __init__(self, pairs: Pairs) -> None:
        self.pairs = pairs
        self._kept: dict[int, Tensor] = {}
        self._room = _KEPT_BYTES

    def read(self, index: int, cursor: int = 0) -> FramePair:
        """The two frames of `Pairs.read` with any gaps filled, and then their `label_of`."""
        frames = self.pairs.read(index, cursor)
        if (label := self._kept.get(index)) is None:
            label = label_of(*frames)
            if label.nbytes <= self._room:
                self._kept[index], self._room = label, self._room - label.nbytes
        return *map(_without_gaps, frames), label


def label_of(first: Tensor, second: Tensor) -> Tensor:
    """``(3, H, W)``: u, v and their weight, which is 0 for unknown pixels and across a cut."""
    first, second = as_floats(first[None]), as_floats(second[None])
    flow, uncertainty, _ = fit_pairs(first, second, "auto", uncertainty=True)
    assert uncertainty is not None
    # Boundaries are the least sure, yet hold most of a network's error, so the weight falls slowly.
    weight = (1 + uncertainty / uncertainty.nanmedian()).rsqrt().nan_to_num(0)
    flow = filled(flow, known_pixels(flow))
    is_doubtful = _is_spread(_without_gaps(first[0])[None], flow) | are_unrelated(uncertainty)
    return torch.cat((flow, weight.masked_fill(is_doubtful, 0)), 1)[0]


def _is_spread(frame: Tensor, flow: Tensor) -> Tensor:
    """Where a blank pixel may have taken the motion of an edge nearby, as the floor by an animal.

    These get no label. Pasted objects teach what belongs there.
    """
    grey = frame.mean(1, keepdim=True)
    near, far = (local_mean(grey * grey, r) - local_mean(grey, r) ** 2 for r in (1, _SPREAD))
    difference = (flow - local_mean(flow, _SPREAD)).square().sum(1, keepdim=True)
    return (near < _BLANK * far) & (difference > _BOUNDARY**2)


def _without_gaps(frame: Tensor) -> Tensor:
    if not (frame.is_floating_point() and frame.isnan().any()):
        return frame
    return filled(frame[None], known_pixels(frame[None]))[0]
