"""Gauss-Newton steps on a thin plate."""

from torch import Tensor

from flowrecon._kernels.stages import totals
from flowrecon.fit.smooth.comparison import Comparison
from flowrecon.fit.smooth.plate import Linearised, Plate


class Descent:
    """Starts from the plate that best meets the equations of another flow.

    Args:
        guess: The grid of a plate of about this length, if one has been fitted already.

    Attributes:
        steps: How many steps it has taken.
    """

    def __init__(
        self, comparison: Comparison, length: float, start: Linearised, guess: Tensor | None = None
    ) -> None:
        self._comparison, self._plate = comparison, Plate(comparison.size, length)
        self._totals, self.steps = start.totals, 0
        # One solution carries the flow only a few knots far, so stiffer plates span blank regions.
        plates = [*self._plate.stiffer(), self._plate] if guess is None else [self._plate]
        self._grid = start.flow if guess is None else guess
        for plate in plates:
            grid = plate.grid_from(self._grid)
            self._grid = plate.corrected(grid, start.misfit(grid), start.totals)

    def flow(self) -> Tensor:
        return self._plate.flow(self._grid)

    def linearised(self) -> Linearised:
        """The cells' equations at the present flow."""
        equations = self._comparison.equations(self.flow(), self._totals)
        return Linearised(equations, totals(equations), self._plate.at_cells(self._grid))

    def step(self, present: Linearised | None = None, adapts: bool = False) -> None:
        """Move on. Whoever has called `linearised` at this flow can hand in its result."""
        if present is None:
            equations = self._comparison.equations(self.flow(), self._totals)
            self._totals = totals(equations)
        else:
            equations, self._totals, _ = present
        self._grid = self._plate.stepped(self._grid, equations, self._totals, adapts)
        self.steps += 1
