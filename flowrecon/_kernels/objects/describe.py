"""Describes each pixel of a small frame by how strong the edges of eight directions are around it.

A descriptor is the features at 3 by 3 pixels.
"""

import math

import torch
from torch import Tensor

from flowrecon._kernels.objects.pixels import DIRECTIONS, blurred, box_sum, near, new, taken, total
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op

LEAST_LENGTH = 1e-3  # of a descriptor, squared
_FAINT, _BLUR, _LEAST_SPREAD = 3e-4, 0.25, 1e-5


class Edges(Call):
    """The rising slope in each direction, averaged over 2 by 2 pixels."""

    grey: Tensor

    learnable = 0

    def check(self) -> None:
        check_planes("grey", self.grey, (None, 1, None, None))

    def twin(self) -> Tensor:
        grey = self.grey
        angles = torch.arange(DIRECTIONS).to(grey).view(-1, 1, 1) * (2 * math.pi / DIRECTIONS)
        across, down = near(grey, 0, 1) - near(grey, 0, -1), near(grey, 1, 0) - near(grey, -1, 0)
        edges = (across * angles.cos() + down * angles.sin()).relu()
        y, x = (_first_under(side, grey.device) for side in grey.shape[2:])
        return total([taken(edges, x + i, y[:, None] + j) for j in (0, 1) for i in (0, 1)]) / 8

    def forward(self, kernels: Kernels) -> Tensor:
        count, _, height, width = self.grey.shape
        out = self.grey.new_empty((count, DIRECTIONS, (height + 1) // 2, (width + 1) // 2))
        launch_stages(kernels, "fit_edges", (self.grey,), (out,))
        return out


def _first_under(side: int, device: torch.device) -> Tensor:
    """Half of an odd side is rounded up, so its later pixels start one earlier."""
    half = torch.arange((side + 1) // 2, device=device)
    return 2 * half - (side % 2) * (2 * half > side // 2)


class Describe(Call):
    """Features with a mean of 0, and a last channel with one over their descriptor's length."""

    edges: Tensor

    learnable = 0

    def check(self) -> None:
        check_planes("edges", self.edges, (None, DIRECTIONS, None, None))

    def twin(self) -> Tensor:
        cells = (blurred(self.edges, _BLUR).relu() + _FAINT) ** 0.25
        sums, squares = (box_sum(x.sum(1, keepdim=True), 1) for x in (cells, cells**2))
        mean = sums / (9 * DIRECTIONS)
        features = (cells - mean) * ((squares - sums * mean).relu() + _LEAST_SPREAD).rsqrt()
        length = box_sum(features.square().sum(1, keepdim=True), 1) + LEAST_LENGTH
        return torch.cat((features, length.rsqrt()), 1)

    def forward(self, kernels: Kernels) -> Tensor:
        out, reals = new(self.edges, DIRECTIONS + 1), (_FAINT, _BLUR, _LEAST_SPREAD)
        launch_stages(kernels, "fit_describe", (self.edges,), (out,), (), reals, 2 * DIRECTIONS + 3)
        return out


EDGES = Op("_fit_edges", Edges)
DESCRIBE = Op("_fit_describe", Describe)
