"""Compares the pixels of small frames by the directions of the edges around them."""

import math

import torch
from torch import Tensor

from flowrecon._core.grey import grey
from flowrecon.fit.filters import blur, box_mean, taps
from flowrecon.ops.lookup import CorrelationPyramid
from flowrecon.ops.pyramid import resize
from flowrecon.ops.warp import resample2d

_DIRECTIONS = 8
# Edges fainter than this, in levels for each pixel, hardly count.
_FAINT = 1e-3
_COLOUR_WEIGHT, _COLOUR_LIMIT = 4.0, 0.6
# The cost of a vector that leaves the frame, and so cannot be checked.
_OUTSIDE = 0.4
_SHARPNESS = 15.0


def describe(finer: Tensor, size: tuple[int, int]) -> Tensor:
    """A unit vector for each pixel of ``size``: how strong each direction is in 3x3 cells."""
    image = grey(finer)
    (left, _, right), (above, _, below) = taps(image, 3, 1), taps(image, 2, 1)
    angles = torch.arange(_DIRECTIONS, device=image.device, dtype=image.dtype).view(-1, 1, 1)
    angles = angles * (2 * math.pi / _DIRECTIONS)
    edges = ((right - left) * (angles.cos() / 2)).addcmul_(below - above, angles.sin() / 2).relu_()
    cells = blur(resize(edges, size, antialias=True), 0.25).add_(_FAINT).sqrt_()
    vectors = torch.stack([cell for row in taps(cells, 2, 1) for cell in taps(row, 3, 1)], 1)
    vectors = vectors.flatten(1, 2)
    vectors -= vectors.mean(1, keepdim=True)
    return vectors.mul_(vectors.square().sum(1, keepdim=True).add_(1e-6).rsqrt_())


class DescriptorCost:
    """The cost of both flows of ``pair``, from 0 for a perfect match to about 1 for chance.

    A vector that starts or ends on a pixel that is not ``usable`` costs as if it left the frame.
    """

    def __init__(self, pair: Tensor, descriptors: Tensor, usable: Tensor | None) -> None:
        steps = descriptors[:, :, ::4].diff(dim=3)
        self.roughness = steps.square().sum() / max(steps[:, 0].numel(), 1)
        self.sources = torch.cat((pair.flip(0), torch.ones_like(pair[:, :1])), 1)
        if usable is not None:
            self.sources, descriptors = self.sources * usable.flip(0), descriptors * usable
        self.pair, self.descriptors, self.usable = pair, descriptors, usable
        scaled, others = descriptors * descriptors.shape[1] ** 0.5, descriptors.flip(0)
        self.at, self.around = (
            CorrelationPyramid(scaled, others, levels=1, radius=radius) for radius in (0, 1)
        )

    def __call__(self, flow: Tensor) -> Tensor:
        # A blend of unit vectors is shorter than 1, which would favour whole pixels.
        part = flow - flow.floor()
        blend = part.addcmul_(part, part, value=-1).sum(1, keepdim=True)
        length = blend.mul_(-self.roughness).add_(1).clamp_min_(0.25).sqrt_()
        warped = resample2d(self.sources, flow, padding="zeros")
        inside = warped[:, -1:]
        colour = warped[:, :-1].addcmul_(self.pair, inside, value=-1).abs_().mean(1, keepdim=True)
        colour = colour.mul_(_COLOUR_WEIGHT).clamp_max_(_COLOUR_LIMIT)
        cost = colour.addcdiv_(self.at(flow), length, value=-1).add_(inside, alpha=1 - _OUTSIDE)
        cost = cost if self.usable is None else cost.mul_(self.usable)
        return box_mean(cost.add_(_OUTSIDE), 1)

    def nudge(self, flow: Tensor) -> Tensor:
        """Move each vector by up to a pixel towards its better matches."""
        odds = (self.around(flow) * _SHARPNESS).softmax(1).unflatten(1, (3, 3))
        by_x, by_y = odds.sum(2), odds.sum(1)
        return flow + torch.stack((by_x[:, 2] - by_x[:, 0], by_y[:, 2] - by_y[:, 0]), 1)
