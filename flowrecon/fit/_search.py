"""Discrete moves, which reach the motions that a gradient cannot."""

import torch
from torch import Tensor

from flowrecon.fit._filters import box_mean, keep_lower, neighbours
from flowrecon.fit._matching import match
from flowrecon.fit._planes import MAX_SIDE, fit_planes
from flowrecon.losses.census import census_distance
from flowrecon.losses.penalties import L1
from flowrecon.losses.photometric import photometric_loss
from flowrecon.ops.occlusion import visibility
from flowrecon.ops.warp import resample2d

# Costs are on the scale of the 3x3 census distance, 0 to 8.
_COLOUR_WEIGHT = 40.0
_COLOUR_LIMIT = 4.0
# A vector that leaves the frame cannot be checked. It is easier to keep one than to take one.
_OUTSIDE_KEPT, _OUTSIDE_OFFERED = 2.0, 3.0
# Where all vectors match about as well, the smooth ones should win: those of the level above, and
# the planes. A match from anywhere in the frame is the likeliest to be chance.
_HEAD_START = 0.9
_PLANE_MARGIN, _NEAR_MARGIN, _MATCH_MARGIN = -0.2, 0.1, 0.4


class Search:
    """Keeps, for each pixel, the best-matching flow of all that it tries.

    Args:
        pair: The two images, ``(2, C, H, W)``.
        flow: The forward and the backward flow to start from, ``(2, 2, H, W)``.
        contrast: A factor on the images before the census transform.
    """

    def __init__(self, pair: Tensor, flow: Tensor, contrast: float) -> None:
        self.pair = pair
        self.targets = pair * contrast
        self.sources = self.targets.flip(0)
        self.colour_weight = _COLOUR_WEIGHT / contrast / pair.shape[1]
        self.ones = torch.ones_like(flow[:, :1])
        self.flow = flow.clone()
        self.cost = self._cost(flow, _OUTSIDE_KEPT) * _HEAD_START

    def try_matches(self) -> None:
        self._try(match(self.pair), _MATCH_MARGIN)

    def try_steps(self) -> None:
        """Two pixels in eight directions, then one."""
        directions = [(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]
        for length in (2, 1):
            start = self.flow.clone()
            for step in start.new_tensor(directions) * length:
                self._try(start + step.view(2, 1, 1), _NEAR_MARGIN)

    def try_neighbours(self) -> None:
        for distance in (16, 4, 8, 2):
            for flow in list(neighbours(self.flow, distance)):
                self._try(flow, _NEAR_MARGIN)

    def try_planes(self) -> None:
        """Continue the slope of the flow that is matched well."""
        if max(self.flow.shape[2:]) > MAX_SIDE:
            return
        for reach in (8, 3):
            agreed = visibility(self.flow, self.flow.flip(0), method="consistency")
            self._try(fit_planes(self.flow, agreed * (-2 * self.cost).exp(), reach), _PLANE_MARGIN)

    def _try(self, flow: Tensor, margin: float) -> None:
        keep_lower(self.flow, self.cost, flow, self._cost(flow, _OUTSIDE_OFFERED).add_(margin))

    def _cost(self, flow: Tensor, outside: float) -> Tensor:
        warped = resample2d(self.sources, flow)
        colour = photometric_loss(self.targets, warped, penalty=L1(), reduction="none")
        colour = colour.sum(1, keepdim=True).mul_(self.colour_weight).clamp_max_(_COLOUR_LIMIT)
        cost = census_distance(self.targets, warped, window=3).add_(colour)
        inside = resample2d(self.ones, flow, padding="zeros")
        return box_mean(cost.sub_(outside).mul_(inside).add_(outside), radius=2)
