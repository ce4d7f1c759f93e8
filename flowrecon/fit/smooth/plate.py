"""A flow as a thin plate: a spline on a grid whose knots lie about one length apart.

The penalty on bending damps waves that are shorter than 2π lengths, so such a grid loses nothing.
It also keeps the equations well conditioned, and makes a stiff plate cheap.
"""

import math
from typing import NamedTuple

from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.shrink import SHRINK
from flowrecon._kernels.smooth.bends import BENDS
from flowrecon._kernels.smooth.misfit import MISFIT
from flowrecon._kernels.smooth.spline import SPLINE
from flowrecon._kernels.smooth.sums import CELL
from flowrecon._kernels.smooth.thin_plate import THIN_PLATE

_STEPS, _FEWEST_KNOTS = 32, 3
# Without any stiffness, a cell with a single edge would have no solution.
_LEAST_LENGTH = 0.5


class Linearised(NamedTuple):
    """The cells' equations, their totals, and the flow at which they were set up, at the cells."""

    equations: Tensor
    totals: Tensor
    flow: Tensor

    def misfit(self, grid: Tensor, holds_out: bool = False) -> Tensor:
        return backend.run(MISFIT, *self, grid, holds_out)


class Plate:
    """The plate of one length, in pixels, over frames of one size."""

    def __init__(self, size: tuple[int, int], length: float) -> None:
        self.size = size
        self.length = min(max(length, _LEAST_LENGTH), longest_length(size))
        self.cells = rows, columns = -(-size[0] // CELL), -(-size[1] // CELL)
        self.knots = self._knots(rows), self._knots(columns)
        knot_area = CELL**2 * rows * columns / math.prod(self.knots)
        self.stiffness = (self.length**2 / knot_area) ** 2

    def stiffer(self) -> list["Plate"]:
        """Plates that lead from the longest length down to this one, by factors of about 4."""
        longest = longest_length(self.size)
        ratio = longest / max(self.length, CELL)
        count = max(math.floor(math.log(ratio, 4) + 0.4), 1)
        return [Plate(self.size, longest / ratio ** (k / count)) for k in range(count)]

    def flow(self, grid: Tensor) -> Tensor:
        """The plate's vectors at every pixel."""
        return backend.run(SPLINE, grid, self.size, (CELL * self.cells[0], CELL * self.cells[1]))

    def at_cells(self, grid: Tensor) -> Tensor:
        """The plate's vectors at the centres of the cells."""
        return backend.run(SPLINE, grid, self.cells, self.cells)

    def grid_from(self, other: Tensor) -> Tensor:
        """A grid that is near one of any size."""
        if other.shape[2] < self.knots[0] or other.shape[3] < self.knots[1]:
            return backend.run(SPLINE, other, self.knots, self.knots)
        return shrunk(other, self.knots)

    def corrected(self, grid: Tensor, misfit: Tensor, totals: Tensor) -> Tensor:
        """The grid after solving for its `Linearised.misfit`."""
        return self._solved(grid, misfit, totals, None, False)

    def stepped(self, grid: Tensor, equations: Tensor, totals: Tensor, adapts: bool) -> Tensor:
        """The grid after solving the cells' equations, which were set up at its own flow.

        A plate that ``adapts`` is softer where it already bends much, and stiffer elsewhere. So the
        core of a vortex stays sharp while the noise around it is smoothed.
        """
        bends = backend.run(BENDS, grid) if adapts else None
        return self._solved(grid, equations, totals, bends, True)

    def _solved(
        self, grid: Tensor, cells: Tensor, totals: Tensor, bends: Tensor | None, calibrates: bool
    ) -> Tensor:
        tensors = shrunk(cells, self.knots), totals, grid, bends
        return backend.run(THIN_PLATE, *tensors, self.stiffness, _STEPS, calibrates)

    def _knots(self, cells: int) -> int:
        return min(max(math.ceil(cells * CELL / self.length), _FEWEST_KNOTS), cells)


def longest_length(size: tuple[int, int]) -> float:
    """The length at which a plate of this size hardly bends any more."""
    return max(min(size) / 2, 2 * CELL)


def shrunk(field: Tensor, size: tuple[int, ...]) -> Tensor:
    return field if field.shape[2:] == size else backend.run(SHRINK, field, size, True)
