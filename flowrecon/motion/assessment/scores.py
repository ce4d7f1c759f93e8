"""Predicts a method's figures from its flows on replicas and on the real pairs.

A replica lacks some of what misleads a method, such as a shadow that moves apart from its ground,
or aliasing. Its error there is too low. But the method then also departs from the pilot by more on
the real pair than on the replica, and that needs no truth to be seen. So the difference is added,
as statisticians do with a control variate. Only what misleads the pilot too goes unnoticed.
"""

import torch
from torch import Tensor

from flowrecon.motion.assessment.crops import Crop

# The correction leaves at least this share of the error. Were it to take more, it would be the
# pilot that has failed on a replica, and not the method.
_LEAST = 0.5


class Score:
    """Weighted means of how flows differ from those that they are held against."""

    def __init__(self) -> None:
        self._sums = torch.zeros(4, dtype=torch.float64)

    def add(self, flow: Tensor, standard: Tensor, crop: Crop) -> None:
        """Count the pixels of a crop's tile at which both flows ``(1, 2, h, w)`` are finite."""
        flow, standard = flow[0, :, *crop.tile], standard[0, :, *crop.tile]
        distance, speed, known = (torch.hypot(*x) for x in (flow - standard, flow, standard))
        maps = torch.stack((torch.ones_like(distance), distance, speed - known, known))
        self._sums += crop.weight * maps.where(distance.isfinite(), 0).double().sum(2).sum(1)

    def means(self) -> Tensor:
        """The distance, the excess of speed, and the standard's speed. NaN without any pixel."""
        return self._sums[1:] / self._sums[0]


def predicted(from_truth: Score, from_pilot: Score, from_real_pilot: Score) -> list[float]:
    """The error, the bias and the speed. The first two scores are those on the replicas."""
    plain = from_truth.means()
    error, bias, speed = plain + from_real_pilot.means() - from_pilot.means()
    return [error.maximum(_LEAST * plain[0]).item(), bias.item(), speed.clamp_min(0).item()]
