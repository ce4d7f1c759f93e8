"""The quadratic B-spline whose coefficients are a grid, read at the centres of pixels.

Past the rim it goes on in a straight line, so the spline of an affine grid is affine.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op


class Spline(Call):
    grid: Tensor
    size: Sequence[int]
    extent: Sequence[int]  # the height and width that the grid covers, in pixels of the result

    learnable = 0

    def check(self) -> None:
        check_planes("grid", self.grid, (None,) * 4)
        checks.check_size("size", self.size)
        checks.check_size("extent", self.extent)

    def twin(self) -> Tensor:
        values = self.grid
        for dim in (3, 2):
            count = values.shape[dim]
            pixels = torch.arange(self.size[dim - 2], device=values.device, dtype=values.dtype)
            place = (pixels + 0.5) * (count / self.extent[dim - 2])
            knot = place.floor().clamp_max(count - 1)
            t = (place - knot).view(-1, *[1] * (3 - dim))
            steps = values.diff(dim=dim) if count > 1 else torch.zeros_like(values)
            before, after = (
                steps.index_select(dim, (knot.long() - k).clamp(0, steps.shape[dim] - 1))
                for k in (1, 0)
            )
            own = values.index_select(dim, knot.long())
            values = own + 0.5 * (t**2 * after - (1 - t) ** 2 * before)
        return values

    def forward(self, kernels: Kernels) -> Tensor:
        batch, channels, height, width = self.grid.shape
        out = self.grid.new_empty((batch, channels, *self.size))
        rows = self.grid.new_empty((batch, channels, height, self.size[1]))
        reals = height / self.extent[0], width / self.extent[1]
        launch_stages(kernels, "spline", (self.grid,), (out, rows), (), reals)
        return out


SPLINE = Op("_spline", Spline)
