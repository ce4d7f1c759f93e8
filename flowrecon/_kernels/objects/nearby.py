"""Finds small things that move further than their own size, which the smaller levels cannot see."""

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._kernels.objects import pixels
from flowrecon._kernels.objects.pixels import SQUARE, near
from flowrecon._kernels.stages import launch_stages
from flowrecon._native import Call, Kernels, Op

_MOST_RADIUS = 32


class Nearby(Call):
    """Tries every whole step within ``radius``, from an unexplained pixel to another one.

    A pixel is unexplained if its error is above ``unexplained``. It tries only if it differs by as
    much from the ground on three sides. The best step is taken if it leaves less than ``share`` of
    the absolute differences over 3 by 3 pixels.
    """

    grey: Tensor
    flow: Tensor
    radius: int
    unexplained: float
    share: float

    learnable = 0

    def check(self) -> None:
        pixels.check_pairs("grey", self.grey, 1)
        pixels.check_flow(self.flow, self.grey)
        checks.check_integer("radius", self.radius, 1, _MOST_RADIUS)

    def twin(self) -> Tensor:
        flow, grey, radius = self.flow, self.grey[: len(self.flow)], self.radius
        warped = pixels.Landing(flow).sample(pixels.opposite(self.grey, len(flow)))
        unexplained = (warped - grey).abs() > self.unexplained
        tries = unexplained & pixels.stands_out(grey, self.unexplained)
        patch = torch.cat([near(grey, *at) for at in SQUARE], 1)
        others = torch.cat([near(warped, *at) for at in SQUARE], 1)
        least = self.share * (patch - others).abs().sum(1, keepdim=True)
        across = down = torch.zeros_like(least, dtype=torch.long)
        for dy in range(-radius, radius + 1):
            steps = [_along_rows(warped, dy + j, i, radius) for j, i in SQUARE]
            costs = pixels.total(
                [(a - b).abs() for a, b in zip(patch.split(1, 1), steps, strict=True)]
            )
            costs = costs.where(tries & _along_rows(unexplained, dy, 0, radius), torch.inf)
            found, place = costs.min(1, keepdim=True)
            wins, least = found < least, least.minimum(found)
            across, down = (place - radius).where(wins, across), down.masked_fill(wins, dy)
        x, y = pixels.coordinates(flow)
        return torch.cat((across, down), 1) + pixels.taken(flow, x + across, y + down)

    def forward(self, kernels: Kernels) -> Tensor:
        out, numbers = pixels.new(self.flow, 2), ((self.radius,), (self.unexplained, self.share))
        launch_stages(kernels, "fit_nearby", (self.grey, self.flow), (out,), *numbers, 2)
        return out


def _along_rows(plane: Tensor, dy: int, dx: int, radius: int) -> Tensor:
    """A channel for each step to the right, from ``dx - radius`` to ``dx + radius``."""
    width = plane.shape[3]
    columns = torch.arange(dx - radius, width + dx + radius, device=plane.device)
    rows = near(plane, dy, 0).index_select(3, columns.clamp(0, width - 1))
    return rows[:, 0].unfold(2, width, 1).transpose(1, 2)


NEARBY = Op("_fit_nearby", Nearby)
