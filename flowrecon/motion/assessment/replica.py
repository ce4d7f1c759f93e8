"""Frames that are like a recording's own, but whose true flow is known.

The motion is learnt from the real frames by a *pilot* estimate, and the replica must not favour
the pilot's method. Three things see to that.

- The second real frame moves on as it has moved since the first. So things hide each other in
  other places than those where the pilot had to guess.
- A pilot loses detail, and would find its own flow too easy. So it is tried on a first replica,
  and what it loses there is added to the motion, which thus gets back about what it lost in the
  real frames. Statisticians call that twicing.
- If the pilot loses much, it may have missed whole things that another method finds. The other
  methods' flows are then refined too, and the one that explains the real frames best is the pilot.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon.fit.pairs import Model, fit_pairs
from flowrecon.motion.assessment.deformation import moved
from flowrecon.motion.assessment.exposures import Exposures
from flowrecon.ops.unknown import filled, known_pixels
from flowrecon.ops.warp import in_frame, resample2d

Pilot = Callable[[Tensor, Tensor], Tensor]  # from two frames (1, C, H, W) to their flow

# A mean loss of this many pixels is one of whole things, and not of detail.
_MUCH = 1.0
# Twicing then adds at most this many pixels, since doubling wild vectors would shred the picture.
_DETAIL = 3.0


class Replica(NamedTuple):
    """A pair with its true flow.

    Attributes:
        images: Each ``(1, C, H, W)``. The last two are the pair, and a third is the frame before.
        truth: ``(1, 2, H, W)``, with NaN where the pair's first frame is unknown.
    """

    images: list[Tensor]
    truth: Tensor


def replicate(
    images: Sequence[Tensor], model: Model, others: Sequence[Pilot], generator: torch.Generator
) -> Replica:
    """Replicate two or three consecutive frames ``(1, C, H, W)``.

    Args:
        model: The model of motion that suits them.
        others: The methods that are no fits.
    """
    earlier, frame, *later = images

    def pair(exposures: Exposures, motion: Tensor) -> list[Tensor]:
        first, second = exposures.drawn(generator)
        return [_like(first, frame), _like(moved(second, motion), earlier)]

    def tried(pilot: Pilot, back: Tensor) -> tuple[Exposures, Tensor]:
        """The exposures for a pilot's flow to the earlier frame, and what it loses of that."""
        exposures = Exposures(frame, earlier, back)
        return exposures, -back - pilot(*pair(exposures, -back))

    pilots: list[Pilot] = [partial(_fitted, model, start) for start in (None, *others)]
    pilot, *rivals = pilots
    back = pilot(frame, earlier)
    exposures, lost = tried(pilot, back)
    if _mean(torch.hypot(*lost[0])) > _MUCH:
        flows = {pilot: back} | {rival: rival(frame, earlier) for rival in rivals}
        if (best := _best(flows, frame, earlier)) is not pilot:
            pilot, back = best, flows[best]
            exposures, lost = tried(pilot, back)
        lost = lost * (_DETAIL / torch.hypot(*lost[0])).clamp_max(1)
    truth = lost - back
    made = pair(exposures, truth)
    for other in later:
        # The frame before mirrors the motion to the real frame after, so the speed is not constant.
        before = moved(exposures.drawn(generator)[1], -pilot(frame, other))
        made.insert(0, _like(before, other))
    return Replica(made, truth.where(known_pixels(frame) > 0, torch.nan))


def _best(flows: Mapping[Pilot, Tensor], first: Tensor, second: Tensor) -> Pilot:
    """The pilot that best explains the pixels which all of the flows keep in the frame."""
    stays = in_frame(torch.cat(list(flows.values()))).all(0)

    def mismatch(pilot: Pilot) -> float:
        return _mean((resample2d(second, flows[pilot]) - first).abs().where(stays, torch.nan))

    return min(flows, key=mismatch)


def _fitted(model: Model, start: Pilot | None, first: Tensor, second: Tensor) -> Tensor:
    """A finite flow from a fit, which may refine another method's."""
    initial = None if start is None else _finite(start(first, second))
    return _finite(fit_pairs(first, second, model, initial=initial).flow)


def _finite(flow: Tensor) -> Tensor:
    return filled(flow, known_pixels(flow))


def _mean(values: Tensor) -> float:
    """Along the rows first, so that it does not depend on the number of threads."""
    return values.nanmean(-1).nanmean().item()


def _like(image: Tensor, real: Tensor) -> Tensor:
    """A picture with the unknown pixels of a real one, and no level beyond both that and [0, 1]."""
    low, high = real.nan_to_num(0).aminmax()
    return image.clamp(low.clamp_max(0), high.clamp_min(1)).masked_fill(real.isnan(), torch.nan)
