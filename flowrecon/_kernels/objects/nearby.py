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
    """Where a flow's cost is above ``unexplained``, try every whole step within ``radius``.

    The cost is the mean absolute difference over 3 by 3 pixels. The best step is taken if it leaves
    less than ``share`` of it.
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
        flow, (height, width), reach = self.flow, self.flow.shape[2:], self.radius + 1
        warped = pixels.Landing(flow).sample(pixels.opposite(self.grey, len(flow)))
        warped = torch.nn.functional.pad(warped, (reach,) * 4, "replicate")
        patch = torch.cat([near(self.grey[: len(flow)], *at) for at in SQUARE], 1)
        others = torch.cat([near(warped, *at) for at in SQUARE], 1)

        def cost(dy: int, dx: int) -> Tensor:
            moved = others.narrow(2, reach + dy, height).narrow(3, reach + dx, width)
            return (patch - moved).abs().mean(1, keepdim=True)

        own, steps = cost(0, 0), range(-self.radius, self.radius + 1)
        least = (self.share * own).where(own > self.unexplained, 0)
        across = down = torch.zeros_like(own, dtype=torch.long)
        for dy in steps:
            found, place = torch.cat([cost(dy, dx) for dx in steps], 1).min(1, keepdim=True)
            across, down = (
                across.where(found >= least, place - self.radius),
                down.where(found >= least, dy),
            )
            least = least.minimum(found)
        x, y = pixels.coordinates(flow)
        return torch.cat((across, down), 1) + pixels.taken(flow, x + across, y + down)

    def forward(self, kernels: Kernels) -> Tensor:
        out, numbers = pixels.new(self.flow, 2), ((self.radius,), (self.unexplained, self.share))
        launch_stages(kernels, "fit_nearby", (self.grey, self.flow), (out,), *numbers, 1)
        return out


NEARBY = Op("_fit_nearby", Nearby)
