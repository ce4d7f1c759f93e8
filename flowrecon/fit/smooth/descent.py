"""Gauss-Newton steps on a thin plate."""

from torch import Tensor

from flowrecon.fit.smooth.comparison import Comparison, mean_square, totals
from flowrecon.fit.smooth.plate import Plate, calibrated, scale_of, shrunk, textured


class Descent:
    """Starts from the plate that best meets the cells' equations at the flow ``start``."""

    def __init__(
        self, comparison: Comparison, plate: Plate, start: Tensor, equations: Tensor
    ) -> None:
        self.comparison, self.plate = comparison, plate
        sums, start = totals(equations), shrunk(start, plate.cells)
        self._noise, scale = mean_square(sums), scale_of(sums)
        equations = textured(calibrated(equations, sums), scale)
        # A step carries the flow only a few knots far, so stiffer plates span the blank regions.
        self._grid = start
        for each in (*plate.stiffer(), plate):
            self._grid = each.refit(self._grid, equations, start, scale)

    def flow(self) -> Tensor:
        return self.plate.flow(self._grid)

    def at_cells(self) -> Tensor:
        return self.plate.at_cells(self._grid)

    def equations(self) -> Tensor:
        """The cells' equations at the present flow."""
        return self.comparison.equations(self.flow(), self._noise)

    def step(self) -> Tensor:
        """Move on, and return the equations of the flow before."""
        equations = self.equations()
        sums, pooled = totals(equations), shrunk(equations, self.plate.knots)
        self._grid = self.plate.step(self._grid, calibrated(pooled, pooled), scale_of(sums))
        self._noise = mean_square(sums)
        return equations
