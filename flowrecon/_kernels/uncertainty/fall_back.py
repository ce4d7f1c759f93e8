"""Gives the background's motion to each pixel whose own flow the frames do not speak for."""

import torch
from torch import Tensor

from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._kernels.uncertainty.residuals import (
    affine_motion,
    at_pixels,
    cells_of,
    coordinates,
    ramp,
)
from flowrecon._native import Call, Kernels, Op

# A scene has no background if this share of it moves otherwise. Before a moving camera, less is
# enough, since depth then makes the flow of plain regions differ from any affine one.
_MOST, _MOST_IF_MOVING = (0.35, 0.55), (0.1, 0.2)


class FallBack(Call):
    flow: Tensor
    cells: Tensor  # of `Evidence`
    totals: Tensor  # their sums over the frame
    affine: Tensor

    learnable = 0

    def check(self) -> None:
        check_planes("flow", self.flow, (None, 2, None, None))
        count = len(self.flow)
        check_planes("cells", self.cells, (count, 4, *cells_of(self.flow.shape)), self.flow)
        check_planes("totals", self.totals, (count, 4, 1, 1), self.flow)
        check_planes("affine", self.affine, (count, 6, 1, 1), self.flow)

    def twin(self) -> Tensor:
        size, share = self.flow.shape, self.totals[:, :1] / (self.totals[:, 1:2] + 1e-6)
        moving = (self.affine != 0).any(1, keepdim=True)
        most = torch.where(moving, ramp(share, *_MOST_IF_MOVING), ramp(share, *_MOST))
        cells = at_pixels(self.cells, size)
        # A cell that keeps its flow does so up to its corners.
        kept = torch.maximum(ramp(cells[:, :1], 0.3, 0.55), most)
        background = affine_motion(self.affine, *coordinates(self.flow, size), size) + cells[:, 2:]
        return kept * self.flow + (1 - kept) * background

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.flow.new_empty(self.flow.shape)
        inputs = self.flow, self.cells, self.totals, self.affine
        launch_stages(kernels, "fall_back", inputs, (out,))
        return out


FALL_BACK = Op("_fall_back", FallBack)
