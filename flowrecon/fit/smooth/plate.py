"""A flow as a thin plate: a spline on a grid whose knots lie about one length apart.

The penalty on bending damps waves that are shorter than 2π lengths, so such a grid loses nothing.
It also keeps the equations well conditioned, and a stiff plate is cheap.
"""

import math

import torch
from torch import Tensor

from flowrecon import backend
from flowrecon._kernels.shrink import SHRINK
from flowrecon._kernels.smooth.equations import CELL
from flowrecon._kernels.smooth.spline import SPLINE
from flowrecon._kernels.smooth.thin_plate import THIN_PLATE

_STEPS, _FEWEST_KNOTS = 32, 3
# Without any stiffness, a cell with a single edge would have no solution.
_LEAST_LENGTH = 0.5
# A smaller slope is chance, or means that the flow is too far off to trust a longer step.
_LEAST_SLOPE = 0.5
# A cell is blank if it has less than this share of the mean texture.
_BLANK = 0.03


class Plate:
    """The plate of one length, in pixels, over frames of one size."""

    def __init__(self, size: tuple[int, int], length: float) -> None:
        self.size = size
        self.cells = tuple(-(-side // CELL) for side in size)
        self.length = min(max(length, _LEAST_LENGTH), longest_length(size))
        length = self.length / CELL
        self.knots = tuple(min(max(math.ceil(n / length), _FEWEST_KNOTS), n) for n in self.cells)
        self.stiffness = (length**2 * math.prod(self.knots) / math.prod(self.cells)) ** 2

    def stiffer(self) -> list["Plate"]:
        """Plates that lead from the longest length down to this one, in steps of up to 4 times."""
        ratio = longest_length(self.size) / max(self.length, CELL)
        count = max(math.ceil(math.log(ratio, 4)), 1)
        return [
            Plate(self.size, longest_length(self.size) / ratio ** (k / count)) for k in range(count)
        ]

    def flow(self, grid: Tensor) -> Tensor:
        """The plate's vectors at every pixel."""
        return backend.run(SPLINE, grid, self.size, [CELL * n for n in self.cells])

    def at_cells(self, grid: Tensor) -> Tensor:
        """The plate's vectors at the centres of the cells."""
        return backend.run(SPLINE, grid, self.cells, self.cells)

    def refit(self, guess: Tensor, equations: Tensor, flow: Tensor, scale: Tensor) -> Tensor:
        """The grid that meets the cells' equations, which were set up at the cells' ``flow``.

        ``guess`` is a grid of any size from which to start.
        """
        if guess.shape[2] < self.knots[0] or guess.shape[3] < self.knots[1]:
            guess = backend.run(SPLINE, guess, self.knots, self.knots)
        grid = shrunk(guess, self.knots)
        rest = moved(equations, self.at_cells(grid).sub_(flow))
        return self.step(grid, shrunk(rest, self.knots), scale)

    def step(self, grid: Tensor, equations: Tensor, scale: Tensor) -> Tensor:
        """Solve the knots' equations, which were set up at this grid's flow."""
        return backend.run(THIN_PLATE, equations, scale, grid, self.stiffness, _STEPS)


def longest_length(size: tuple[int, int]) -> float:
    """The length at which a plate of this size hardly bends any more."""
    return max(min(size) / 2, 2 * CELL)


def scale_of(sums: Tensor) -> Tensor:
    """The factor that gives a cell of average texture a weight of 1, from the `totals`."""
    return 2 / CELL**2 * sums[:, 7:] / (sums[:, :1] + sums[:, 2:3] + 1e-10)


def calibrated(equations: Tensor, sums: Tensor) -> Tensor:
    """The five equations, with their matrices scaled to the slope in ``sums``.

    Noise adds to the guide's squared gradient, which would slow the steps down. Its blur takes
    away from it, which would make them overshoot.
    """
    gain = (sums[:, 5:6] / (sums[:, :1] + sums[:, 2:3] + 1e-20)).clamp_min_(_LEAST_SLOPE)
    return torch.cat((equations[:, :3] * gain, equations[:, 3:5]), 1)


def textured(equations: Tensor, scale: Tensor) -> Tensor:
    """The equations without those of blank cells.

    These hold only noise, so they vouch for whatever flow they were set up at. Their weight is
    tiny, but that flow may be many pixels off.
    """
    texture = (equations[:, :1] + equations[:, 2:3]).mul_(scale / (2 * _BLANK)).square_()
    return equations * (texture / (texture + 1))


def moved(equations: Tensor, change: Tensor) -> Tensor:
    """The five equations, as they would be if they had been set up at a flow changed by this."""
    wanted = equations[:, 3:5].addcmul(equations[:, :2], change[:, :1], value=-1)
    wanted.addcmul_(equations[:, 1:3], change[:, 1:], value=-1)
    return torch.cat((equations[:, :3], wanted), 1)


def shrunk(field: Tensor, size: tuple[int, ...]) -> Tensor:
    return field if field.shape[2:] == size else backend.run(SHRINK, field, size, True)
