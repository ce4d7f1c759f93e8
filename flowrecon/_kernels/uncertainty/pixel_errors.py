"""Brings the cells' expected errors to the pixels, and marks the pairs of unrelated frames."""

from collections.abc import Sequence

from torch import Tensor

from flowrecon._core import checks
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._kernels.uncertainty.residuals import at_pixels, cells_of, ramp
from flowrecon._native import Call, Kernels, Op


def guess_error(size: Sequence[int]) -> float:
    """About the mean distance between two random pixels of a shape that ends in ``(H, W)``."""
    return (size[-2] + size[-1]) / 4


class PixelErrors(Call):
    cells: Tensor  # of `CellErrors`
    totals: Tensor  # their sums over the frame
    size: Sequence[int]

    learnable = 0

    def check(self) -> None:
        check_planes(
            "cells", self.cells, (None, 3, *cells_of(checks.check_size("size", self.size)))
        )
        check_planes("totals", self.totals, (len(self.cells), 3, 1, 1), self.cells)

    def twin(self) -> Tensor:
        unrelated = ramp(self.totals[:, 1:2] / (self.totals[:, 2:] + 1e-6), 0.58, 0.62)
        return at_pixels(self.cells[:, :1], self.size) + guess_error(self.size) * unrelated

    def forward(self, kernels: Kernels) -> Tensor:
        out = self.cells.new_empty((len(self.cells), 1, *self.size))
        inputs, reals = (self.cells, self.totals), (guess_error(self.size),)
        launch_stages(kernels, "pixel_errors", inputs, (out,), (), reals)
        return out


PIXEL_ERRORS = Op("_pixel_errors", PixelErrors)
