"""Moves the cells' equations from the flow at which they were set up to the spline of a grid.

The first five channels of the result are the moved equations. Blank cells lose their weight, since
they hold only noise and so vouch for any flow at which they were set up, however wrong.

If cells are held out, each sample keeps one colour of a checkerboard, and the next one the other.
The sixth channel says how much the move raises the squared residuals of the cells that it lacks.
The equations of a lone pair may serve two grids, and so both colours.
"""

import torch
from torch import Tensor

from flowrecon._kernels.smooth import sums
from flowrecon._kernels.smooth.spline import Spline
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op

# A cell has half its weight at this share of the mean texture.
_BLANK = 0.03


class Misfit(Call):
    equations: Tensor
    totals: Tensor
    flow: Tensor  # at the centres of the cells
    grid: Tensor
    holds_out: bool

    learnable = 0

    def check(self) -> None:
        check_planes("equations", self.equations, (None, sums.SUMS, None, None))
        batch, _, height, width = self.equations.shape
        check_planes("totals", self.totals, (batch, sums.SUMS, 1, 1), self.equations)
        check_planes("flow", self.flow, (batch, 2, height, width), self.equations)
        check_planes("grid", self.grid, (None, 2, None, None), self.equations)
        if (batch, self.grid.shape[0]) not in ((batch, batch), (1, 2)):
            raise ValueError("grid must have the batch of the equations, or 2 if that is 1.")

    def twin(self) -> Tensor:
        batch, (height, width) = len(self.grid), self.equations.shape[2:]
        change = Spline(self.grid, (height, width), (height, width)).twin() - self.flow
        texture = (sums.trace(self.equations) * sums.scale(self.totals) / (2 * _BLANK)) ** 2
        matrix, wanted = (self.equations[:, :5] * (texture / (texture + 1))).split((3, 2), 1)
        matrix = matrix * sums.calibration(self.totals)
        moved = wanted - matrix[:, :2] * change[:, :1] - matrix[:, 1:] * change[:, 1:]
        rise = -(change * (wanted + moved)).sum(1, keepdim=True)
        seen = torch.ones_like(rise)
        if self.holds_out:
            n, y, x = (torch.arange(count, device=rise.device) for count in (batch, height, width))
            seen = seen * ((n[:, None, None, None] + y[:, None] + x) % 2)
        return torch.cat((seen * matrix, seen * moved, (1 - seen) * rise), 1)

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.grid.new_empty((self.grid.shape[0], 6, *self.equations.shape[2:]))
        inputs = self.equations, self.totals, self.flow, self.grid
        launch_stages(kernels, "misfit", inputs, (out,), (self.holds_out,), (_BLANK,))
        return out


MISFIT = Op("_misfit", Misfit)
