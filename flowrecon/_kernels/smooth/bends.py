"""The squared second differences of a grid, averaged over the 5x5 knots around each."""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._kernels.smooth.band_pass import filtered
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op

# For each second difference, its order down and across, and how often it counts.
DIFFERENCES = (2, 0, 1), (0, 2, 1), (1, 1, 2)


class Bends(Call):
    grid: Tensor

    learnable = 0

    def check(self) -> None:
        check_planes("grid", self.grid, (None,) * 4)

    def twin(self) -> Tensor:
        squares = torch.zeros_like(self.grid)
        for down, across, share in DIFFERENCES:
            if self.grid.shape[2] > down and self.grid.shape[3] > across:
                rim = across // 2, across - across // 2, down // 2, down - down // 2
                second = self.grid.diff(down, 2).diff(across, 3)
                squares = squares + share * functional.pad(second.square(), rim)
        return filtered(squares.sum(1, keepdim=True), (0.2, 0.2, 0.2))

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.grid.new_empty((len(self.grid), 1, *self.grid.shape[2:]))
        launch_stages(kernels, "bends", (self.grid,), (out,), scratch=2)
        return out


BENDS = Op("_bends", Bends)
