"""Chebyshev's iteration for a flow that meets its normal equations and bends little.

With the matrix J and the vector b of each cell, it tends to the w that solves
``scale * (J (w - start) - b) + stiffness * bending(w) = 0``. Unlike conjugate gradients it takes no
sum over the grid, so nothing waits for one, and the number of threads cannot change the result.
"""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op

_MOST_STEPS = 1000


class ThinPlate(Call):
    equations: Tensor  # J's xx, xy and yy, then b. Further channels are ignored.
    scale: Tensor  # (N, 1, 1, 1)
    start: Tensor
    stiffness: float
    steps: int

    learnable = 0

    def check(self) -> None:
        check_planes("start", self.start, (None, 2, None, None))
        batch, _, height, width = self.start.shape
        check_planes("equations", self.equations, (batch, None, height, width), self.start)
        check_planes("scale", self.scale, (batch, 1, 1, 1), self.start)
        checks.check_integer("the channels of equations", self.equations.shape[1], 5)
        checks.check_integer("steps", self.steps, 1, _MOST_STEPS)

    def twin(self) -> Tensor:
        xx, xy, yy, *wanted = (self.scale * self.equations[:, :5]).split(1, 1)
        most = 64 * self.stiffness  # the largest eigenvalue of the bending term
        determinant = (xx * yy - xy * xy).clamp_min(0) + most * (xx + yy + most)
        centre, radius = (1 + self._least()) / 2, (1 - self._least()) / 2
        previous = current = self.start
        rate = 1 / centre
        for step in range(self.steps):
            if step:
                rate = 1 / (centre - radius**2 * rate / (2 if step == 1 else 4))
            du, dv = (current - self.start).split(1, 1)
            misfit = torch.cat((wanted[0] - xx * du - xy * dv, wanted[1] - xy * du - yy * dv), 1)
            ru, rv = (misfit - self.stiffness * _bending(current)).split(1, 1)
            change = torch.cat(((yy + most) * ru - xy * rv, (xx + most) * rv - xy * ru), 1)
            change = (rate * centre - 1) * (current - previous) + rate / determinant * change
            previous, current = current, current + change
        return current

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.start.new_empty(self.start.shape)
        inputs, reals = (self.equations, self.scale, self.start), (self.stiffness, self._least())
        launch_stages(kernels, "thin_plate", inputs, (out,), (self.steps,), reals, scratch=4)
        return out

    def _least(self) -> float:
        """The least preconditioned eigenvalue whose error these steps cut to a twentieth."""
        return min((1.85 / self.steps) ** 2, 0.5)


def _bending(flow: Tensor) -> Tensor:
    """Half the gradient of the sum of squared second differences that lie within the grid."""
    total = torch.zeros_like(flow)
    for down, across, share in ((2, 0, 1), (0, 2, 1), (1, 1, 2)):
        if flow.shape[2] > down and flow.shape[3] > across:
            second = flow.diff(down, 2).diff(across, 3)
            padded = functional.pad(second, (across, across, down, down))
            total = total + share * padded.diff(down, 2).diff(across, 3)
    return total


THIN_PLATE = Op("_thin_plate", ThinPlate)
