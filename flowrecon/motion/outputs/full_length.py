"""Chooses a drawing's scale: the length of flow that gets the full colour, or a long arrow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from flowrecon.motion.step import Step

# What a still scene leaves of noise stays below half of this, in pixels.
LEAST = 0.1
# A vector shows motion if it is this many times as long as its expected error.
_SURE = 3
# The scale is at least this many times the mean expected error, so that noise stays pale.
_NOISE = 5
# The longest vectors are left out as strays: this share of all, but of a small thing's only that.
_STRAYS_OF_ALL, _STRAYS_OF_SURE = 0.001, 0.1
# A jolt is this many times as fast as that share of the pairs that move. It would bleach them.
_JOLT, _USUAL = 2, 0.9


class Need(NamedTuple):
    """The lengths that one pair's motion and its noise ask for, in pixels."""

    motion: float
    noise: float


def need_of(step: Step) -> Need:
    lengths, errors = torch.hypot(*step.flow).numpy(), step.uncertainty[0].numpy()
    if not (known := np.isfinite(lengths + errors)).any():
        return Need(0, 0)
    noise = _NOISE * float(errors[known].mean())
    sure = lengths[lengths > _SURE * errors]
    if not sure.size or step.unrelated:
        return Need(0, noise)
    rank = math.ceil(min(_STRAYS_OF_ALL * lengths.size, _STRAYS_OF_SURE * sure.size))
    return Need(float(np.sort(sure)[-rank]), noise)


def full_length(needs: Sequence[Need]) -> float:
    """The length for all of these pairs, to two digits. Pairs at rest do not lower it."""
    moving = [need.motion for need in needs if need.motion > max(need.noise, LEAST)]
    usual = np.quantile(moving or [0], _USUAL, method="higher")
    motion = max((length for length in moving if length <= _JOLT * usual), default=0)
    noise = np.quantile([need.noise for need in needs], 0.5, method="lower").item()
    return float(f"{max(motion, noise, LEAST):.2g}")
