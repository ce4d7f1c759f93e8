"""The factor that gives the second frame the first one's contrast, where the light flickers."""

import torch
from torch import Tensor

from flowrecon._kernels.stages import check_planes, launch_stages, totals
from flowrecon._kernels.uncertainty.residuals import coordinates, picked, ramp
from flowrecon._native import Call, Kernels, Op

# The pixels that are compared lie on a grid of this many rows and columns.
_GRID = 24


class Light(Call):
    """Compares the spreads of pixels that the flow pairs up. Gives ``(N, 1, 1, 1)``.

    The factor is 1 unless they are well correlated and their spreads differ clearly.
    """

    greys: Tensor  # all first frames, and then all second ones
    flow: Tensor

    learnable = 0

    def check(self) -> None:
        check_planes("flow", self.flow, (None, 2, None, None))
        check_planes("greys", self.greys, (2 * len(self.flow), 1, *self.flow.shape[2:]), self.flow)

    def twin(self) -> Tensor:
        (height, width), (first, second) = self.flow.shape[2:], self.greys.chunk(2)
        x, y = coordinates(self.flow, (_GRID, _GRID))
        x, y = ((2 * at.long() + 1) * n // (2 * _GRID) for at, n in ((x, width), (y, height)))
        a, (u, v) = picked(first, x, y), (picked(self.flow, x, y) + 0.5).floor().split(1, 1)
        x, y = x + u, y + v
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        weights = inside / (totals(inside) + 1e-6)
        b = picked(second, x, y)
        shift = totals(weights * (a - b)).abs()
        a, b = (each - totals(weights * each) for each in (a, b))
        aa, bb = (totals(weights * each**2) + 1e-5 for each in (a, b))
        sure = ramp(totals(weights * a * b) / (aa * bb).sqrt(), 0.5, 0.7)
        # Light moves the mean as well, and a small thing in only one frame's samples hardly does.
        sure = sure * ramp(shift / ((aa.sqrt() - bb.sqrt()).abs() + 1e-6), 0.3, 0.5)
        factor = (aa / bb).sqrt()
        return 1 + (factor - 1) * sure * ramp(torch.maximum(factor, 1 / factor), 1.08, 1.12)

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.flow.new_empty((len(self.flow), 1, 1, 1))
        launch_stages(kernels, "light", (self.greys, self.flow), (out,))
        return out


LIGHT = Op("_light", Light)
