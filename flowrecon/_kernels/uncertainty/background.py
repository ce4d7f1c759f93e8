"""The background's motion, as the affine flow that most of the frame's texture follows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from flowrecon._kernels.stages import launch_stages, totals
from flowrecon._kernels.uncertainty.residuals import (
    CELL,
    FLOW,
    ROUNDING,
    affine_motion,
    check_sums,
    coordinates,
    picked,
    ramp,
    window,
)
from flowrecon._native import Call, Kernels, Op

# The cells that vote lie on a grid of this many rows and columns.
_GRID = 16
# In each round of least squares, a vector that misses by this many pixels has a quarter of a vote.
_TOLERANCES = 32, 16, 8, 4, 2, 1, 1
# A background has this share of all votes, and this share of the whole frame's variance of places.
# Otherwise it is an animal on a blank floor, and the floor is at rest.
_LEAST_VOTES, _LEAST_SPREAD = 0.15, 0.45
# A slower motion is left to the test for drift, which noise cannot bias as it does a fitted flow.
_LEAST_SPEED = 0.5
# It has this many times the votes of rest, or it is a compromise between still and moving things.
_LEAD = 1.5


class Background(Call):
    """Gives the six numbers of `affine_motion`, and the frame's typical squared residual."""

    sums: Tensor
    size: Sequence[int]  # of the frames

    returns, learnable = "Tensor[]", 0

    def check(self) -> None:
        check_sums("sums", self.sums, self.size)

    def twin(self) -> list[Tensor]:
        height, width = self.sums.shape[2:]
        x, y = coordinates(self.sums, (_GRID, _GRID))
        x, y = (((at + 0.5) * side / _GRID).floor() for at, side in ((x, width), (y, height)))
        sums = picked(self.sums, x, y)
        flow, seen = sums[:, FLOW], window(sums)
        x, y = CELL * x + 1.5, CELL * y + 1.5
        across, down = (x + 0.5) * (2 / self.size[1]) - 1, (y + 0.5) * (2 / self.size[0]) - 1
        textured = ramp((seen.xx + seen.yy) / (seen.clash + ROUNDING), 0.15, 0.3)
        affine = sums.new_zeros(len(sums), 6, 1, 1)
        for tolerance in _TOLERANCES:
            miss = flow - affine_motion(affine, x, y, self.size)
            votes = textured / (1 + miss.square().sum(1, keepdim=True) / tolerance**2) ** 2
            step, spread = _plane(miss, across, down, votes)
            affine = affine + step
        speed = affine[:, 0::3] ** 2 + (affine[:, 1::3] ** 2 + affine[:, 2::3] ** 2) / 3
        found = (totals(votes) > _LEAST_VOTES * _GRID**2) & (spread > _LEAST_SPREAD * 2 / 3)
        found &= speed.sum(1, keepdim=True) > _LEAST_SPEED**2
        at_rest = textured / (1 + flow.square().sum(1, keepdim=True)) ** 2
        found &= totals(votes) > _LEAD * totals(at_rest)
        # A mean of fourth roots heeds neither a few large residuals nor a few zeros.
        roots = seen.share * (seen.square / (seen.share + 1e-6)) ** 0.25
        return [torch.where(found, affine, 0), (totals(roots) / (totals(seen.share) + 1e-6)) ** 4]

    def forward(self, kernels: Kernels) -> list[Tensor]:
        outputs = [self.sums.new_empty((len(self.sums), count, 1, 1)) for count in (6, 1)]
        launch_stages(kernels, "background", (self.sums,), outputs, self.size)
        return outputs


def _plane(flow: Tensor, x: Tensor, y: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
    """The affine flow of least weighted squares, and the variance of the places that voted."""
    weights = votes / (totals(votes) + 1e-6)
    mean_x, mean_y, mean = (totals(weights * values) for values in (x, y, flow))
    x, y = x - mean_x, y - mean_y
    xx, xy, yy, along_x, along_y = (
        totals(weights * a * b) for a, b in ((x, x), (x, y), (y, y), (x, flow), (y, flow))
    )
    xx, yy = xx + 1e-3, yy + 1e-3
    slope_x = (yy * along_x - xy * along_y) / (xx * yy - xy * xy)
    slope_y = (xx * along_y - xy * along_x) / (xx * yy - xy * xy)
    centre = mean - slope_x * mean_x - slope_y * mean_y
    return torch.stack((centre, slope_x, slope_y), 2).flatten(1, 2), xx + yy


BACKGROUND = Op("_background", Background)
