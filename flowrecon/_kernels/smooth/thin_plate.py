"""Chebyshev's iteration for a flow that meets its normal equations and bends little.

With the matrix J and the vector b of each knot, it tends to the w that solves
``scale * (J (w - start) - b) + bending(w) = 0``. Unlike conjugate gradients it takes no sum over
the grid, so nothing waits for one, and the number of threads cannot change the result.
"""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._kernels.smooth import sums
from flowrecon._kernels.smooth.bends import DIFFERENCES
from flowrecon._kernels.stages import check_planes, launch_stages, totals
from flowrecon._native import Call, Kernels, Op

_MOST_STEPS, _SCRATCH = 1000, 15
# This share of the mean bend is added to each, so a straight part is at most 5 times as stiff.
_FLOOR = 0.25


class ThinPlate(Call):
    equations: Tensor  # J's xx, xy and yy, then b, and then the slope if it is used
    totals: Tensor  # of the cells' equations, which give the scale
    start: Tensor
    bends: Tensor | None  # makes the stiffness inversely proportional to these
    stiffness: float
    steps: int
    calibrates: bool  # scales each J to its slope

    learnable = 0

    def check(self) -> None:
        check_planes("start", self.start, (None, 2, None, None))
        batch, _, height, width = self.start.shape
        check_planes("equations", self.equations, (batch, None, height, width), self.start)
        check_planes("totals", self.totals, (batch, sums.SUMS, 1, 1), self.start)
        check_planes("bends", self.bends, (batch, 1, height, width), self.start)
        checks.check_integer("the channels of equations", self.equations.shape[1], sums.SLOPE + 1)
        checks.check_integer("steps", self.steps, 1, _MOST_STEPS)

    def twin(self) -> Tensor:
        matrix, wanted = (sums.scale(self.totals) * self.equations[:, :5]).split((3, 2), 1)
        if self.calibrates:
            matrix = matrix * sums.calibration(self.equations)
        xx, xy, yy = matrix.split(1, 1)
        stiffness = torch.full_like(xx, self.stiffness)
        if self.bends is not None:
            mean = totals(self.bends) / self.bends[0].numel()
            stiffness = stiffness * (1 + _FLOOR) / ((self.bends + 1e-12) / (mean + 1e-12) + _FLOOR)
        most = 64 * functional.max_pool2d(stiffness, 3, 1, 1)  # bounds the bending term
        determinant = (xx * yy - xy * xy).clamp_min(0) + most * (xx + yy + most)
        centre, radius = (1 + self._least()) / 2, (1 - self._least()) / 2
        previous = current = self.start
        rate = 1 / centre
        for step in range(self.steps):
            if step:
                rate = 1 / (centre - radius**2 * rate / (2 if step == 1 else 4))
            du, dv = (current - self.start).split(1, 1)
            misfit = wanted - matrix[:, :2] * du - matrix[:, 1:] * dv
            ru, rv = (misfit - _bending(current, stiffness)).split(1, 1)
            change = torch.cat(((yy + most) * ru - xy * rv, (xx + most) * rv - xy * ru), 1)
            change = (rate * centre - 1) * (current - previous) + rate / determinant * change
            previous, current = current, current + change
        return current

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.start.new_empty(self.start.shape)
        total_bends = None if self.bends is None else totals(self.bends)
        launch_stages(
            kernels,
            "thin_plate",
            (self.equations, self.totals, self.start, self.bends, total_bends),
            (out,),
            (self.steps, self.calibrates),
            (self.stiffness, self._least(), _FLOOR),
            _SCRATCH,
        )
        return out

    def _least(self) -> float:
        """The least preconditioned eigenvalue whose error these steps cut to a twentieth."""
        return min((1.85 / self.steps) ** 2, 0.5)


def _bending(flow: Tensor, stiffness: Tensor) -> Tensor:
    """Half the gradient of the weighted squares of the second differences within the grid."""
    total, (height, width) = torch.zeros_like(flow), flow.shape[2:]
    for down, across, share in DIFFERENCES:
        if height > down and width > across:
            inner = stiffness[
                ..., down // 2 : height - down // 2, across // 2 : width - across // 2
            ]
            weights = functional.avg_pool2d(inner, 2, 1) if down == across else inner
            second = share * weights * flow.diff(down, 2).diff(across, 3)
            padded = functional.pad(second, (across, across, down, down))
            total = total + padded.diff(down, 2).diff(across, 3)
    return total


THIN_PLATE = Op("_thin_plate", ThinPlate)
