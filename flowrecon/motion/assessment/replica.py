"""Frames that are like a recording's own, but whose true flow is known."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flowrecon.fit.pairs import Model, fit_pairs
from flowrecon.motion.assessment.deformation import moved
from flowrecon.motion.assessment.exposures import Exposures
from flowrecon.ops.unknown import filled, known_pixels


class Replica(NamedTuple):
    """A pair with its true flow.

    Attributes:
        images: Each ``(C, H, W)``. The last two are the pair, and a third is the frame before it.
        truth: ``(2, H, W)``, with NaN where the pair's first frame is unknown.
    """

    images: list[Tensor]
    truth: Tensor


def replica(images: Sequence[Tensor], model: Model, generator: torch.Generator) -> Replica:
    """Replicate two or three consecutive frames ``(C, H, W)``, which a fit of ``model`` suits.

    The second frame moves on as it has moved since the first. So things hide each other in other
    places than those where the fit of that motion had to guess.

    A fit loses detail, and would find its own flow too easy. So it is tried on a first replica,
    and what it loses there is added to the motion, which thus gets back about what the first fit
    lost. This is the "twicing" of statistics.
    """
    earlier, frame, *later = (image[None] for image in images)
    back = _fitted(frame, earlier, model)
    exposures, truth = Exposures(frame, earlier, back), -back
    first, second = exposures.drawn(generator)
    trial = _like(first, frame), _like(moved(second, truth), earlier)
    truth = 2 * truth - _fitted(*trial, model)

    first, second = exposures.drawn(generator)
    # The frame before mirrors the motion to the real frame after, so the speed is not constant.
    before = [_like(moved(second, -_fitted(frame, other, model)), other) for other in later]
    made = *before, _like(first, frame), _like(moved(second, truth), earlier)
    return Replica([image[0] for image in made], truth.where(known_pixels(frame) > 0, torch.nan)[0])


def _fitted(first: Tensor, second: Tensor, model: Model) -> Tensor:
    flow = fit_pairs(first, second, model).flow
    return filled(flow, known_pixels(flow))


def _like(image: Tensor, real: Tensor) -> Tensor:
    """A picture with the unknown pixels of a real one, and within the range of [0, 1] and that."""
    low, high = real.nan_to_num(0).aminmax()
    return image.clamp(low.clamp_max(0), high.clamp_min(1)).masked_fill(real.isnan(), torch.nan)
