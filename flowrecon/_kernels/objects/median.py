"""Removes stray vectors with medians along the columns and along the rows."""

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._kernels.objects import pixels
from flowrecon._kernels.objects.pixels import near
from flowrecon._kernels.stages import launch_stages
from flowrecon._native import Call, Kernels, Op

_HIDDEN_WEIGHT = 0.1
# A vector this far from the plain median stays, since it may be that of a small thing.
_FARTHEST = 1.0
_DOWN_THEN_ACROSS = (1, 0), (0, 1)


class Median(Call):
    """The median of seven pixels that are ``step`` apart, and then, if ``plain``, that of five.

    Of the seven, a pixel weighs less if it is hidden, and by ``falloff`` if its colour differs.
    """

    images: Tensor
    flow: Tensor
    visible: Tensor | None
    step: int
    plain: bool
    falloff: float

    learnable = 0

    def check(self) -> None:
        pixels.check_pairs("images", self.images)
        pixels.check_flow(self.flow, self.images)
        pixels.check_like(self.flow, 1, visible=self.visible)
        checks.check_integer("step", self.step, 1, pixels.LONGEST_STEP)

    def twin(self) -> Tensor:
        flow, images = self.flow, self.images[: len(self.flow)]
        visible = torch.ones_like(flow[:, :1]) if self.visible is None else self.visible
        for dy, dx in _DOWN_THEN_ACROSS:
            line = [(k * self.step * dy, k * self.step * dx) for k in range(-3, 4)]
            values = torch.stack([near(flow, *at) for at in line])
            # The median is the value with the least weighted distance to all others.
            costs = torch.zeros_like(values)
            for at, value in zip(line, values, strict=True):
                weight = pixels.likeness(self.falloff * pixels.contrast(images, *at))
                costs += (
                    weight * near(visible, *at).clamp_min(_HIDDEN_WEIGHT) * (values - value).abs()
                )
            flow = values.gather(0, costs.min(0, keepdim=True).indices)[0]
        for dy, dx in _DOWN_THEN_ACROSS if self.plain else ():
            five = torch.stack([near(flow, k * dy, k * dx) for k in range(-2, 3)])
            median = five.sort(0).values[2]
            flow = median.where((median - flow).abs() < _FARTHEST, flow)
        return flow.contiguous()

    def forward(self, kernels: Kernels) -> Tensor:
        inputs, out = (self.images, self.flow, self.visible), pixels.new(self.flow, 2)
        numbers = (self.step, self.plain), (self.falloff, _HIDDEN_WEIGHT, _FARTHEST)
        launch_stages(kernels, "fit_median", inputs, (out,), *numbers, 4)
        return out


MEDIAN = Op("_fit_median", Median)
