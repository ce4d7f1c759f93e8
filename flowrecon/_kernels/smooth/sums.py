"""The channels that `NORMAL_EQUATIONS` gives each cell, and what follows from their totals."""

from torch import Tensor

CELL = 4
XX, XY, YY, X, Y, SLOPE, SQUARES, COUNT = range(SUMS := 8)


def trace(sums: Tensor) -> Tensor:
    """The guide's squared gradient, which measures the texture."""
    return sums[:, XX, None] + sums[:, YY, None]


def mean_square(sums: Tensor) -> Tensor:
    """The mean squared residual of a cell or a frame."""
    return sums[:, SQUARES, None] / sums[:, COUNT, None].clamp_min(1)


def scale(sums: Tensor) -> Tensor:
    """The factor that gives a cell of average texture a weight of 1, from the `totals`."""
    return 2 / CELL**2 * sums[:, COUNT, None] / (trace(sums) + 1e-10)


def calibration(sums: Tensor) -> Tensor:
    """The factor that brings the equations' matrix to their slope.

    Noise adds to the guide's squared gradient, which would slow the steps down. Its blur takes
    from it, which would make them overshoot. A slope of less than half is chance, or means that the
    flow is too far off to trust a longer step.
    """
    return (sums[:, SLOPE, None] / (trace(sums) + 1e-20)).clamp_min(0.5)
