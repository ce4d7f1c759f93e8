"""Frames that are like a recording's own, but whose true flow is known.

The motion is learnt from the real frames by a *pilot* estimate, and the replica must not favour
the pilot's method. Two things see to that.

- The second real frame moves on as it has moved since the first. So things hide each other in
  other places than those where the pilot had to guess.
- A pilot loses detail, and would find its own flow too easy. So it is tried on a first replica,
  and what it loses there is added to the motion, which thus gets back about what it lost in the
  real frames. Statisticians call that twicing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon.motion.assessment.deformation import moved
from flowrecon.motion.assessment.exposures import Exposures
from flowrecon.motion.assessment.pilot import Pilot
from flowrecon.ops.unknown import known_pixels
from flowrecon.ops.warp import resample2d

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


def replicate(images: Sequence[Tensor], pilot: Pilot, generator: torch.Generator) -> Replica:
    """Replicate a pair of frames ``(1, C, H, W)``, which may come after the frame before it."""
    *before, earlier, frame = images
    back = pilot(frame, earlier)
    exposures = Exposures(frame, earlier, back)

    def pair(motion: Tensor) -> list[Tensor]:
        first, second = exposures.drawn(generator)
        return [_like(first, frame), _like(moved(second, motion), earlier)]

    lost = -back - pilot(*pair(-back))
    lengths = torch.hypot(*lost[0])
    if lengths.mean(1).mean() > _MUCH:
        lost = lost * (_DETAIL / lengths).clamp_max(1)
    truth = lost - back
    made = pair(truth)
    for other in before:
        # Each thing takes the step that it took a frame sooner, so its speed changes as it did.
        step = resample2d(pilot(earlier, other), back, mode="nearest")
        made.insert(0, _like(moved(exposures.drawn(generator)[1], step), other))
    return Replica(made, truth.where(known_pixels(frame) > 0, torch.nan))


def _like(image: Tensor, real: Tensor) -> Tensor:
    """A picture with the unknown pixels of a real one, and no level beyond both that and [0, 1]."""
    low, high = real.nan_to_num(0).aminmax()
    return image.clamp(low.clamp_max(0), high.clamp_min(1)).masked_fill(real.isnan(), torch.nan)
