"""What the sum of a term's map is divided by."""

from typing import NamedTuple

import torch

from flowrecon.losses.reduction import WeightedSum

DIVISORS = ("mask", "pixels", "sample", "sample-if-uncropped")


class Divisor(NamedTuple):
    """The mask's sum if ``masked``, plus ``extra`` times the number of the map's elements."""

    masked: bool = False
    extra: float = 1
    per_sample: bool = False  # divide at once, and leave a weight of 1

    def apply(self, sums: WeightedSum, elements: int) -> WeightedSum:
        """Take the sums of a map that has ``elements`` in each row."""
        total, weight = sums
        if not self.masked:
            weight = torch.full_like(weight, self.extra * elements)
        elif self.extra:
            weight = weight + self.extra * elements
        if self.per_sample:
            return WeightedSum(total / weight.masked_fill(weight == 0, 1), torch.ones_like(weight))
        return WeightedSum(total, weight)
